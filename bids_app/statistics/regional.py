"""The test of one term in every measure of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bids_app.change.rates import Rates
from bids_app.cohort.cohort import Cohort
from bids_app.quantities import Measure
from bids_app.statistics.design import Adjustment
from bids_app.statistics.model import FEW_EFFECTIVE_PEOPLE, Estimates, LinearModel, Obstacle
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.resampling import (
    PermutedNull,
    WildNull,
    false_discovery_p,
    family_wise_p,
    null_maxima,
    random_signs,
)
from bids_app.statistics.terms import Term

LEVEL, RATE = "level", "rate"
# One visit's error (about 1%) over the SD of true rates (about 1% a year). Another value costs power, but no validity.
NOISE_YEARS = 1.0
MOST_PERMUTED_MODELS = 8  # measures that different people lack have a model each, and signs alone are quick for many
LOPSIDED_SHARE = 0.25  # of the people, on the smaller side


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is explained: the levels of a cohort's measures, or their rates in a cohort with a row for each person."""

    name: str
    cohort: Cohort
    weights: np.ndarray | None = None

    @classmethod
    def of_rates(cls, rates: Rates) -> "Outcome":
        """Weigh each rate by the inverse of its variance: that between people, and that of a slope through noise."""
        years, visits = rates.years, rates.visits
        spread = years**2 * visits * (visits + 1) / (12 * (visits - 1))  # the sum of squares of evenly spaced times
        return cls(RATE, rates.cohort, spread / (spread + NOISE_YEARS**2))


@dataclass(frozen=True)
class Effect:
    """A term's effect on one measure. The effect size is Cohen's d for two sides, or else a partial correlation."""

    measure: Measure
    n: int
    estimate: float
    low: float
    high: float
    effect_size: float
    effect_low: float
    effect_high: float
    t: float
    df: int
    p: float
    p_fdr: float
    p_fwe: float
    adjusted_for: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class RegionalTest:
    """One family of tests: a term's `effects` in the order of the table, and the cause for each measure that has none.

    `rows` are the scans of the model with most people, and `effective_people` is that model's.
    """

    outcome: Outcome
    source: str
    term: Term
    effects: list[Effect]
    skipped: dict[str, str]
    rows: np.ndarray
    effective_people: float

    @property
    def adjusted_for(self) -> list[str]:
        """The covariates of any of the models."""
        return list(dict.fromkeys(name for effect in self.effects for name in effect.adjusted_for))

    @property
    def ranked(self) -> list[Effect]:
        """The effects, the strongest evidence first."""
        return sorted(self.effects, key=lambda effect: (effect.p, -abs(effect.t)))


@dataclass(frozen=True, eq=False)
class _Block:
    """The `columns` of a table that share a model."""

    columns: np.ndarray
    model: LinearModel
    estimates: Estimates
    values: np.ndarray
    adjusted_for: tuple[str, ...]


def regional_test(outcome: Outcome, source: str, term: Term, options: StatisticsOptions) -> RegionalTest:
    """Fit each measure to those who have it, and correct for all of them together."""
    skipped: dict[str, str] = {}
    blocks = list(_blocks(outcome, source, term, skipped))
    if not blocks:
        return RegionalTest(outcome, source, term, [], skipped, np.empty(0, int), np.nan)

    described = [_describe(block, term) for block in blocks]
    numbers = {name: np.concatenate([own[name] for own in described]) for name in described[0]}
    numbers["p_fdr"] = false_discovery_p(numbers["p"])
    numbers["p_fwe"] = np.maximum(_family_wise(np.abs(numbers["t"]), blocks, outcome.cohort, options), numbers["p"])
    places = [(column, block) for block in blocks for column in block.columns.tolist()]
    effects = {
        column: Effect(
            outcome.cohort.sources[source].measures[column],
            adjusted_for=block.adjusted_for,
            **{name: values[place].item() for name, values in numbers.items()},
        )
        for place, (column, block) in enumerate(places)
    }
    main = max((block.model for block in blocks), key=lambda model: len(model.rows))
    return RegionalTest(
        outcome, source, term, [effects[key] for key in sorted(effects)], skipped, main.rows, main.effective_people
    )


def _family_wise(t: np.ndarray, blocks: list[_Block], cohort: Cohort, options: StatisticsOptions) -> np.ndarray:
    """Return the larger of two family-wise p values, since each null lacks something that the other keeps.

    Random signs keep each measure's own variances but lose its skew; permutations keep the skew but share one pattern
    of variances. A person has one sign and one place in a draw, whichever scan of theirs a model has.
    """
    people = cohort.individuals
    signed = [WildNull.of(block.model, block.values) for block in blocks]
    widest = sorted(blocks, key=lambda block: -len(block.columns))[:MOST_PERMUTED_MODELS]
    permuted = [(people[block.model.rows], PermutedNull.of(block.model, block.values)) for block in widest]

    def by_signs(random: np.random.Generator, draws: int) -> np.ndarray:
        signs = random_signs(random, draws, people.max() + 1).take(people, axis=1)
        return np.max([np.abs(null.t(signs)).max(axis=1) for null in signed], axis=0)

    def by_orders(random: np.random.Generator, draws: int) -> np.ndarray:
        places = random.random((draws, people.max() + 1))
        return np.max([np.abs(null.t(places[:, own].argsort())).max(axis=1) for own, null in permuted], axis=0)

    draws = options.permutations, options.seed, options.limits.nprocs
    return np.maximum(*(family_wise_p(t, null_maxima(largest, *draws)) for largest in (by_signs, by_orders)))


def _blocks(outcome: Outcome, source: str, term: Term, skipped: dict[str, str]) -> Iterator[_Block]:
    table = outcome.cohort.sources[source]
    names = np.array(table.names)
    for adjustment, columns in _adjustments(outcome, source, term):
        present = np.isfinite(table.values[np.ix_(adjustment.rows, columns)])
        patterns: dict[bytes, list[int]] = {}
        for place, pattern in enumerate(present.T):
            patterns.setdefault(pattern.tobytes(), []).append(place)
        for places in patterns.values():
            own, mask = columns[places], present[:, places[0]]
            if isinstance(model := adjustment.model(mask), Obstacle):
                skipped |= dict.fromkeys(names[own].tolist(), adjustment.explain(model, mask))
                continue
            varies = np.isfinite(model.fit(table.values[np.ix_(model.rows, own)]).t)
            skipped |= dict.fromkeys(names[own[~varies]].tolist(), "the measure does not vary, given the model")
            if varies.any():
                values = table.values[np.ix_(model.rows, own[varies])]
                yield _Block(own[varies], model, _estimates(model, values, term), values, (*adjustment.covariates,))


def _estimates(model: LinearModel, values: np.ndarray, term: Term) -> Estimates:
    """Fit the model, and guard against the two cases in which HC3 finds too much.

    If most people share one value, a small group may by chance hold no other, and then seems to have no variance. So
    such a measure's error is at least the classical one. And the variance of a few people beside many is itself
    unsure, so the degrees of freedom are then the people whom it rests on, much as in Welch's test.
    """
    found = model.fit(values)
    mostly_one = 2 * (values == np.median(values, axis=0)).sum(axis=0) > len(values)
    found = replace(found, error=np.maximum(found.error, mostly_one * found.residual_sd / model.term_length))
    share = term.values[model.rows].mean()
    if term.sides and min(share, 1 - share) < LOPSIDED_SHARE and model.effective_people < FEW_EFFECTIVE_PEOPLE:
        return replace(found, degrees_of_freedom=min(found.degrees_of_freedom, int(model.effective_people)))
    return found


def _adjustments(outcome: Outcome, source: str, term: Term) -> Iterator[tuple[Adjustment, np.ndarray]]:
    """Yield the columns of each kind of measure, with their people and covariates."""
    table = outcome.cohort.sources[source]
    kinds = [(one.kind, one.per_head_size and one.name != table.head_size) for one in table.measures]
    for kind, scales in dict.fromkeys(kinds):
        extras = table.icv if scales else None, table.protocols.get(kind), outcome.weights
        columns = np.flatnonzero([own == (kind, scales) for own in kinds])
        yield Adjustment.of(outcome.cohort, term, table.measured(kind), *extras), columns


def _describe(block: _Block, term: Term) -> dict[str, np.ndarray]:
    model, found, count = block.model, block.estimates, len(block.columns)
    size, margin = found.estimate / found.residual_sd, found.margin / found.residual_sd
    if term.sides:  # the residual SD is an estimate too (Hedges and Olkin, 1985)
        margin = margin * np.sqrt(1 + found.t**2 / (2 * model.degrees_of_freedom))
        sizes = size, size - margin, size + margin
    else:  # Fisher's z of the partial correlation is the inverse sinh of the slope in residual SDs
        term_sd = model.term_length / np.sqrt(model.degrees_of_freedom)
        z, margin = np.arcsinh(size * term_sd), margin * term_sd
        sizes = np.tanh(z), np.tanh(z - margin), np.tanh(z + margin)
    return {
        "n": np.full(count, len(model.rows)),
        "estimate": found.estimate,
        "low": found.estimate - found.margin,
        "high": found.estimate + found.margin,
        **dict(zip(("effect_size", "effect_low", "effect_high"), sizes, strict=True)),
        "t": found.t,
        "df": np.full(count, found.degrees_of_freedom),
        "p": found.p,
    }
