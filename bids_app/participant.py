"""The participant level. The method itself is in `anatomy.pipeline` and `perfusion.pipeline`."""

import logging

from bids_app.dataset.folders import check_input_folder, prepare_output_folder
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers
from bids_app.settings import Settings
from bids_app.steps.atlases import prepare_atlases
from bids_app.steps.jobs import References, select_scans
from bids_app.steps.people import check_reference, score_and_report
from bids_app.steps.reports import write_citation
from bids_app.steps.scans import ScanRunner, warn_of_bad_sidecars
from bids_app.steps.spaces import prepare_parcellations, prepare_spaces

log = logging.getLogger(__name__)


def run_participant(settings: Settings) -> None:
    """Bring the results of the selected scans up to date. Raises at the end if any scan failed."""
    check_input_folder(settings.bids_dir)
    scans = select_scans(settings)
    t1w_scans, asl_scans = ([scan for scan in scans if scan.suffix == suffix] for suffix in ("T1w", "asl"))
    check_reference(settings)
    prepare_output_folder(settings.output_dir, settings.bids_dir)
    if len(t1w_scans) > 1:
        warn_of_bad_sidecars(asl_scans, settings)

    failures = Failures()
    with Workers(settings) as workers:
        references = References(
            prepare_spaces(settings), prepare_parcellations(settings), prepare_atlases(settings, workers)
        )
        runner = ScanRunner(settings, references, workers, failures)
        runner.measure_anatomy(t1w_scans)
        runner.measure_perfusion(asl_scans)
        score_and_report(scans, settings, workers, failures)

    write_citation(settings)
    failures.raise_if_any()
    log.info("Done. The results are in %s", settings.output_dir)
