"""All the regional tests of a cohort: which there are, and what is said of those that cannot be made."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bids_app.change.rates import Rates
from bids_app.classification.contrasts import Contrast
from bids_app.cohort.cohort import Cohort
from bids_app.errors import UsageError
from bids_app.figures.words import SOURCES, listed
from bids_app.statistics.model import FEW_EFFECTIVE_PEOPLE
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.regional import LEVEL, Outcome, RegionalTest, regional_test
from bids_app.statistics.results import Statistics
from bids_app.statistics.terms import Term, column_terms, contrast_term

MOST_NAMED = 8  # measures in a note


def choose_terms(cohort: Cohort, contrasts: Sequence[Contrast], options: StatisticsOptions) -> list[Term]:
    """Return the contrasts and the tested columns as terms. If `--test` named them, each must be estimable."""
    terms = [contrast_term(cohort, contrast) for contrast in contrasts if cohort.tests_groups]
    if options.test and cohort.tests_groups and not terms:
        raise UsageError("--test names the diagnosis, but there are no two groups to compare. Check --group-column.")
    terms += [term for column, values in cohort.tested.items() for term in column_terms(column, values)]
    for term in terms if options.test else ():
        tests = _tests(Outcome(LEVEL, cohort), [term], replace(options, permutations=0))
        if not any(test.effects for test in tests):
            cause = next((cause for test in tests for cause in test.skipped.values()), "nothing was measured")
            remedy = "Leave it out of --test" if term.column else "Choose other groups with --contrast"
            raise UsageError(f"--test cannot estimate {term.name}: {cause}. {remedy}, or change --covariates.")
    return terms


def regional_statistics(
    cohort: Cohort, rates: Rates | None, terms: Sequence[Term], options: StatisticsOptions
) -> Statistics:
    """Test each term in the levels of each source's measures, and in their `rates`."""
    tests = _tests(Outcome(LEVEL, cohort), terms, options)
    if rates and len(rates.cohort):
        places = {scan.key: row for row, scan in reversed(list(enumerate(cohort.scans)))}
        first_visits = np.array([places[scan.key] for scan in rates.cohort.scans])
        tests += _tests(Outcome.of_rates(rates), [term.take(first_visits) for term in terms], options)
    notes = tuple(note for test in tests for note in _remarks(test))
    return Statistics(tuple(test for test in tests if test.effects), notes=notes)


def _tests(outcome: Outcome, terms: Sequence[Term], options: StatisticsOptions) -> list[RegionalTest]:
    return [regional_test(outcome, source, term, options) for term in terms for source in outcome.cohort.sources]


def _remarks(test: RegionalTest) -> Iterator[str]:
    """Yield a note for each cause of a missing result, and one if the p values deserve less trust."""
    source = f" of {SOURCES[test.source]}" * (len(test.outcome.cohort.sources) > 1)
    what = f"{'measures' if test.outcome.name == LEVEL else 'rates'}{source}"
    if not test.effects:
        yield from (f"{test.term.name} is not tested in the {what}: {why}." for why in [*test.skipped.values()][:1])
        return
    for cause in dict.fromkeys(test.skipped.values()):
        names = [name for name, own in test.skipped.items() if own == cause]
        named = names if len(names) <= MOST_NAMED else [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
        yield f"{test.term.name} is not tested in some {what} ({listed(named)}): {cause}."
    if test.effective_people < FEW_EFFECTIVE_PEOPLE < test.ranked[0].df:
        yield (
            f"The standard errors of {test.term.name} in the {what} rest on about {test.effective_people:.0f} people, "
            "so p, p_fdr and the intervals are optimistic. Rely on p_fwe."
        )
