"""What is measured on one T1w scan."""

from collections.abc import Mapping
from dataclasses import dataclass

from bids_app.imaging.quality import Quality
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume


@dataclass(frozen=True, eq=False)
class Anatomy:
    """The maps, warps and volumes of one T1w scan.

    `corrected` lies on the scan's own grid, and `modulated_gm` on the template's analysis grid. The other maps share
    one grid: the scan's voxels, reordered to RAS and cropped to the intracranial mask.
    `volume.placed_on(corrected.grid)` puts one back on the scan's grid.
    """

    corrected: Volume  # float32, in the scan's units
    icv_mask: Volume  # bool
    gm: Volume  # the share of each voxel, float32; the three sum to `icv_mask`
    wm: Volume
    csf: Volume
    labels: Volume  # int16, the numbers of `templates.structures`
    modulated_gm: Volume  # mL of the scan's grey matter for each mL of template
    scan_to_template: (
        Transform  # each displacement lies on an orthogonal 2 mm grid that covers the head's intracranial mask
    )
    template_to_scan: Transform
    volumes_ml: Mapping[str, float]  # by the rows of `volumes.ROWS`; NaN where the scan cannot be measured
    skull_stripped: bool  # if so, the intracranial volume is an estimate
    quality: Quality

    @property
    def brain(self) -> Volume:
        """The corrected image on the grid of the maps."""
        return self.corrected.part_on(self.gm.grid)
