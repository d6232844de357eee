"""The participant level from top to bottom. The methods are in `anatomy.pipeline` and `perfusion.pipeline`."""

import logging

from bids_app.anatomy.inputs.options import ReferenceOptions
from bids_app.anatomy.inputs.references import prepare_references
from bids_app.dataset.discovery import Selection, sessions_without_t1w
from bids_app.dataset.layout import check_input_folder, check_layout
from bids_app.dataset.scan import Scan
from bids_app.derivatives.folders import prepare_output_folder
from bids_app.errors import NothingSelectedError
from bids_app.modalities import MODALITIES, find_scans
from bids_app.participant.people import score_and_report
from bids_app.participant.scans import ScanRunner, warn_of_bad_inputs
from bids_app.report.citation import write_citation
from bids_app.running.extras import check_ants
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers
from bids_app.settings import Settings

log = logging.getLogger(__name__)


def run_participant(settings: Settings) -> None:
    """Bring the results of the selected scans up to date. Raises at the end if any scan failed."""
    check_input_folder(settings.bids_dir)
    scans, kept_as_they_are = select_scans(settings), set()
    if settings.reference:
        from bids_app.participant.scoring import check_reference

        kept_as_they_are = check_reference(settings, scans)
    check_ants(settings.registration, settings.bias)
    prepare_output_folder(settings.output_dir, settings.bids_dir, settings.force)
    warn_of_bad_inputs(scans, settings)

    failures = Failures()
    with Workers(settings.limits) as workers:
        runner = ScanRunner(settings, prepare_references(settings.subset(ReferenceOptions), workers), workers, failures)
        for modality in MODALITIES:
            own = [scan for scan in scans if scan.suffix == modality.suffix]
            runner.measure(modality, own, any_method=modality.suffix in kept_as_they_are)
        score_and_report(scans, settings, workers, failures)
    write_citation(settings.output_dir)
    failures.raise_if_any()
    log.info("Done. The results are in %s", settings.output_dir)


def select_scans(settings: Settings) -> list[Scan]:
    """Find the scans that were asked for, and name each person or session that has none."""
    if not settings.skip_bids_validation:
        check_layout(settings.bids_dir)
    if unknown := [label for label in settings.participant_label if not (settings.bids_dir / f"sub-{label}").is_dir()]:
        raise NothingSelectedError(f"{settings.bids_dir} has no sub-{', sub-'.join(unknown)}. Check the labels.")
    selection = settings.subset(Selection)
    scans = find_scans(selection)
    if not scans:
        raise NothingSelectedError(
            f"No scan of {settings.bids_dir} is selected. Check the labels and filters, and that the images are named "
            "like sub-01/[ses-1/]anat/sub-01[_ses-1]_T1w.nii.gz or perf/sub-01[_ses-1]_asl.nii.gz."
        )
    for label in sorted(set(settings.session_label) - {scan.session for scan in scans}):
        log.warning("No selected scan is in ses-%s.", label)
    for folder in sessions_without_t1w(selection, scans):
        log.warning("%s has no selected T1w scan.", folder)
    # A `.nii` beside its `.nii.gz` is one scan, whose task reports the clash.
    return list({scan.prefix(settings.output_dir): scan for scan in scans}.values())
