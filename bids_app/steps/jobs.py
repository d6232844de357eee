"""What there is to do at the participant level, and what each result depends on."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bids_app.dataset.discovery import find_scans, sessions_without_t1w
from bids_app.dataset.folders import check_layout
from bids_app.dataset.pairing import nearest_t1w
from bids_app.dataset.records import Job, read_record
from bids_app.dataset.scan import Scan
from bids_app.errors import NothingSelectedError
from bids_app.settings import Settings
from bids_app.steps.atlases import AtlasSet
from bids_app.steps.spaces import Parcellation, Space

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class References:
    """The templates and atlases of a run, ready for every scan to use. The first space is the built-in one."""

    spaces: tuple[Space, ...]
    parcellations: tuple[Parcellation, ...] = ()
    atlases: AtlasSet | None = None

    def identity(self) -> dict[str, object]:
        """Differs whenever the outputs that come from them would."""
        return {
            "output_space": {space.entities: _entry(space) for space in self.spaces[1:]},
            "parcellation": {p.source: [p.digest, _entry(p.space)] for p in self.parcellations},
            "atlas_dir": self.atlases and self.atlases.digest,
        }


def select_scans(settings: Settings) -> list[Scan]:
    """The scans asked for. Whoever has none is named."""
    if not settings.skip_bids_validation:
        check_layout(settings.bids_dir)
    if unknown := [label for label in settings.participant_label if not (settings.bids_dir / f"sub-{label}").is_dir()]:
        raise NothingSelectedError(f"{settings.bids_dir} has no sub-{', sub-'.join(unknown)}. Check the labels.")
    scans = find_scans(settings)
    if not scans:
        raise NothingSelectedError(
            f"No scan of {settings.bids_dir} is selected. Check the labels and filters, and that the images are named "
            "like sub-01/[ses-1/]anat/sub-01[_ses-1]_T1w.nii.gz or perf/sub-01[_ses-1]_asl.nii.gz."
        )
    for label in sorted(set(settings.session_label) - {scan.session for scan in scans}):
        log.warning("No selected scan is in ses-%s.", label)
    for folder in sessions_without_t1w(settings, scans):
        log.warning("%s has no selected T1w scan.", folder)
    # A `.nii` beside its `.nii.gz` is one scan, whose task reports the clash.
    return list({scan.prefix(settings.output_dir): scan for scan in scans}.values())


def t1w_job(scan: Scan, settings: Settings, references: References) -> Job:
    return Job(scan, scan.prefix(settings.output_dir), scan.files, _t1w_parameters(settings), references.identity())


def asl_job(scan: Scan, t1ws: Sequence[Scan], settings: Settings, references: References) -> Job:
    """`t1ws` are the person's usable T1w scans."""
    t1w = nearest_t1w(scan, t1ws)
    parameters = {**_t1w_parameters(settings), "m0_scale": settings.m0_scale, "asl_constants": settings.asl_constants}
    inputs = scan.files + (t1w.files if t1w else ())
    return Job(scan, scan.prefix(settings.output_dir), inputs, parameters, references.identity(), t1w)


def usable_t1ws(scans: Sequence[Scan], settings: Settings) -> defaultdict[str, list[Scan]]:
    """Of these T1w scans, by person, those that did not fail QC."""
    usable = defaultdict(list)
    for scan in scans:
        record = read_record(scan.prefix(settings.output_dir))
        if record and record.status != "fail":
            usable[scan.participant].append(scan)
    return usable


def _t1w_parameters(settings: Settings) -> dict[str, object]:
    return {"registration": settings.registration, "bias": settings.bias}


def _entry(space: Space) -> str | None:
    return space.registration.stem if space.registration else None
