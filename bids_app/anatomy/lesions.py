"""Dark white matter around the ventricles, which is common in old age and looks like the caudate beside it.

Left alone, it pulls the template's caudate over itself. So the ventricles are fitted first, blind to the contrast
around them. Grey patches that then lie well within the template's white matter are painted white for all later steps.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from bids_app.anatomy.tissue import Tissues
from bids_app.imaging.arrays import dilated
from bids_app.imaging.filters import smooth
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, bounding_box
from bids_app.templates.builtin import DEEP_CORNERS, Template
from bids_app.templates.structures import both_sides, labels_of

VENTRICLE, CAUDATE, WHITE = map(both_sides, ("lateral_ventricle", "caudate", "cerebral_white_matter"))
FLUID_LEVEL, LESION_LEVEL = 0.5, 1.65  # lesions lie between these, on the scale of `Tissues.level`
BLIND_MM = (8.0, 12.0)  # from the ventricles: contrast is hidden up to the first, and whole from the second
CORE_SIGMA_MM, CORE_SHARE = 1.3, 0.85  # a lesion is a patch that this much blur leaves this solid
GROWTH_SIGMA_MM = 2.0
STIFF_SIGMA_MM = 10.0


def connected_ventricle(level: np.ndarray, warped: np.ndarray) -> np.ndarray:
    """Return a mask of the lateral ventricles, grown through all CSF that joins them within the
    `warped` white matter.
    """
    ventricle = np.isin(warped, VENTRICLE)
    fluid = (level < FLUID_LEVEL) & (ventricle | np.isin(warped, WHITE + CAUDATE))
    if not fluid.any():
        return fluid
    box = bounding_box(fluid)
    fluid[box] = ndimage.binary_propagation((fluid & ventricle)[box], mask=fluid[box])
    return fluid


def blind_around_ventricles(level: Volume, to_template: Transform, template: Template) -> Volume:
    """Return the normalised image with no grey-white contrast near the lateral ventricles, which
    hides lesions there.
    """
    warped = resample(template.labels, level.grid, to_template, order=0).data
    ventricle = connected_ventricle(level.data, warped) | np.isin(warped, VENTRICLE)  # a slit shows no CSF
    if not ventricle.any():
        return level
    box = bounding_box(ventricle, np.ceil(BLIND_MM[1] / level.grid.spacing))
    distance = ndimage.distance_transform_edt(~ventricle[box], level.grid.spacing)
    data = level.data.copy()
    data[box] += np.interp(distance, BLIND_MM, (1, 0)) * (np.clip(2 * data[box], 0, 2) - data[box])
    return level.with_data(data)


def without_lesions(tissues: Tissues, scan_to_template: Transform, template: Template) -> Tissues:
    """Return the tissue maps with periventricular lesions relabelled as white matter."""
    level = tissues.level
    box = level.grid.box_around(
        Transform(np.linalg.inv(scan_to_template.matrix))(Grid.around(DEEP_CORNERS, 1.0).corners)
    )
    part = level.crop(box)
    labels, territory = (
        resample(m, part.grid, scan_to_template, order=0).data for m in (template.labels, template.territories)
    )
    # The blind fit drags the caudate along as it closes a slit of a ventricle, or opens a wide one. Its trend does not.
    broad = resample(template.labels, part.grid, scan_to_template.smoothed(STIFF_SIGMA_MM), order=0).data
    white = np.where(np.isin(labels, CAUDATE), np.isin(broad, WHITE), np.isin(labels, WHITE) & ~np.isin(broad, CAUDATE))
    suspect = white & (part.data > FLUID_LEVEL) & (part.data < LESION_LEVEL)
    far_from_cortex = np.isin(territory, labels_of("white"))
    core = smooth(part.with_data(suspect & far_from_cortex), CORE_SIGMA_MM).data > CORE_SHARE
    lesion = suspect & (smooth(part.with_data(core), GROWTH_SIGMA_MM).data > 0.01)
    lesion = dilated(lesion, within=part.data >= LESION_LEVEL)  # its blurred edge
    gm, wm, painted = (volume.with_data(volume.data.copy()) for volume in (tissues.gm, tissues.wm, level))
    gm.data[box][lesion], wm.data[box][lesion], painted.data[box][lesion] = 0, 1, 2
    return replace(tissues, gm=gm, wm=wm, level=painted)
