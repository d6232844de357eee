"""The statistics of the group level: check what was asked for, test it, and write the results."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bids_app.change.rates import Rates
from bids_app.classification.contrasts import Contrast, choose_contrasts
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.errors import UsageError
from bids_app.statistics.analysis import choose_terms, regional_statistics
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.outputs import write_statistics
from bids_app.statistics.results import Statistics
from bids_app.statistics.terms import Term

log = logging.getLogger(__name__)


def check_statistics(cohort: Cohort, options: StatisticsOptions) -> list[Term]:
    """Return the terms to test, or refuse one that `--test` asks for and that cannot be estimated."""
    return choose_terms(cohort, _contrasts(cohort, options), options)


def run_statistics(
    cohort: Cohort,
    rates: Rates | None,
    terms: Sequence[Term],
    options: StatisticsOptions,
    output_dir: Path | None = None,
    folder: Path | None = None,
) -> Statistics:
    """Test the terms by region and, given the participants' `output_dir`, by voxel. Results go into any `folder`."""
    found = regional_statistics(cohort, rates, terms, options)
    tested = {test.term.name for test in found.regional}
    if output_dir and OWN in cohort.sources and tested:
        from bids_app.statistics.run.voxels import voxel_tests

        notes, estimable = list(found.notes), [term for term in terms if term.name in tested]
        voxelwise = tuple(voxel_tests(cohort, estimable, options, output_dir, notes))
        found = Statistics(found.regional, voxelwise, tuple(notes))
    if folder and tested:
        write_statistics(folder, found, options)
        log.info("Tested %s: group/statistics.tsv", ", ".join(term.name for term in terms if term.name in tested))
    return found


def _contrasts(cohort: Cohort, options: StatisticsOptions) -> list[Contrast]:
    if not options.reference or not (options.contrast or options.conversion):
        return choose_contrasts(cohort, options.contrast, options.conversion)
    contrasts = []
    for named in [((text,), ()) for text in options.contrast] + [((), (text,)) for text in options.conversion]:
        with suppress(UsageError):  # it names a saved classifier, whose groups this cohort need not have
            contrasts.append(choose_contrasts(cohort, *named)[-1])
    return list(dict.fromkeys(contrasts))
