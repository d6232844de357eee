"""What the statistics are called in a report, and their paragraph of the methods text."""

import math
from collections.abc import Iterable, Iterator, Sequence

from bids_app.classification.section.words import contrast_sides
from bids_app.figures.words import listed
from bids_app.statistics.design import AGE_SQUARED, DIAGNOSIS, HEAD_SIZE, PROTOCOL
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.regional import LEVEL, RATE, Effect, RegionalTest
from bids_app.statistics.results import Statistics, VoxelTest
from bids_app.statistics.terms import Term

COVARIATES = {
    HEAD_SIZE: "intracranial volume",
    PROTOCOL: "acquisition protocol",
    AGE_SQUARED: "the square of age",
    "field_strength": "field strength",
    DIAGNOSIS: "diagnosis",
}
ONLY_FOR = {HEAD_SIZE: "Models of volumes", PROTOCOL: "Models of blood flow"}
IMAGES = {"gm": "modulated grey matter", "cbf": "grey matter blood flow"}


def sides(term: Term) -> tuple[str, str]:
    """Name the positive and the negative side of a term that has them."""
    return term.sides if term.column and term.sides else contrast_sides(term.name)


def heading(term: Term) -> str:
    """Name a term, as "AD against CN", "sex M against F" or "MMSE"."""
    return " ".join(filter(None, [term.column, term.sides and " against ".join(sides(term))]))


def direction(term: Term, sign: float) -> str:
    """Say what an effect of this sign means, as "lower in AD" or "lower with higher age"."""
    where = f"in {sides(term)[0]}" if term.sides else f"with higher {term.column}"
    return f"{'higher' if sign > 0 else 'lower'} {where}"


def effect_name(term: Term) -> str:
    return "Cohen's d" if term.sides else "Partial correlation"


def with_interval(effect: Effect) -> str:
    """Write an estimate and its interval, to two significant digits of the interval's half width."""
    decimals = max(1 - math.floor(math.log10(effect.high - effect.estimate or 1)), 0)
    estimate, low, high = (f"{value:z.{decimals}f}" for value in (effect.estimate, effect.low, effect.high))
    return f"{estimate} ({low} to {high})".replace("-", "\N{MINUS SIGN}")


def covariate_names(names: Iterable[str]) -> str:
    return listed(COVARIATES.get(name, name) for name in names)


def statistics_methods(found: Statistics, options: StatisticsOptions) -> str:
    return " ".join([*_regional(found.regional, options), *_voxelwise(found.voxelwise, options)])


def _regional(tests: Sequence[RegionalTest], options: StatisticsOptions) -> Iterator[str]:
    if not tests:
        return
    yield "Each regional measure was analysed with a linear model, on each participant's first usable scan."
    yield from dict.fromkeys(_model(test) for test in tests if test.outcome.name == LEVEL)
    if rates := [test for test in tests if test.outcome.name == RATE]:
        yield (
            "Each participant's yearly rate of change was the slope of a straight line through their visits, in "
            "percent of its value at the first. Rates were analysed by weighted least squares, with less weight for "
            "shorter follow-up."
        )
        yield from dict.fromkeys(map(_model, rates))
    used = {name for test in tests for name in test.adjusted_for}
    yield from (f"{which} also included {COVARIATES[name]}." for name, which in ONLY_FOR.items() if name in used)
    sizes = (
        "Cohen's d (the adjusted difference over the residual SD)" if test.term.sides else "partial correlations"
        for test in tests
    )
    yield (
        "Two-sided tests and 95% confidence intervals used heteroscedasticity-consistent standard errors (HC3; "
        f"MacKinnon and White, 1985). Effect sizes are given as {listed(sizes)}. Within each analysis, p values were "
        "adjusted for the false discovery rate (Benjamini and Hochberg, 1995)"
    ) + (
        f", and for the family-wise error rate by the largest absolute t in each of {options.permutations:,} wild "
        f"bootstrap samples (Davidson and Flachaire, 2008) and as many permutations (seed {options.seed}), of whose "
        "two p values the larger is reported. Permutations exchanged the residuals of the covariates (Freedman and "
        "Lane, 1983), rescaled to the variance that the design predicted for each participant."
        if options.permutations
        else "."
    )


def _model(test: RegionalTest) -> str:
    term, people = test.term, str(len(test.rows))
    if term.sides:
        people = " and ".join(str((term.values[test.rows] == side).sum()) for side in (1, 0))
    used = [name for name in test.adjusted_for if name not in ONLY_FOR]
    what = f"The comparison of {heading(term)}" if term.sides else f"The association with {heading(term)}"
    return f"{what} ({people} participants) was {f'adjusted for {covariate_names(used)}' if used else 'estimated'}."


def _voxelwise(tests: Sequence[VoxelTest], options: StatisticsOptions) -> Iterator[str]:
    if not tests:
        return
    yield (
        f"Maps of {listed(IMAGES[test.map] for test in tests)} in the template's space were smoothed with a Gaussian "
        f"kernel of {options.smoothing_mm:g} mm full width at half maximum, and the same models were fitted in each "
        "voxel."
    )
    if options.permutations:
        yield (
            "The t maps underwent threshold-free cluster enhancement (Smith and Nichols, 2009; E = 0.5, H = 2) on a "
            f"{tests[0].lattice_mm:g} mm grid, and family-wise p values came from the largest enhanced value of either "
            f"sign in each of {options.permutations:,} permutations."
        )
