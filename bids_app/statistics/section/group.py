"""What the group report shows of each term."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bids_app.figures.finished import Chart
from bids_app.figures.words import SIGNIFICANT, SOURCES, listed, plain_name
from bids_app.statistics.regional import RATE, Effect, RegionalTest
from bids_app.statistics.results import MAP_NAMES, Statistics, VoxelTest
from bids_app.statistics.section import words
from bids_app.statistics.section.charts import cortex_chart, forest_plot, voxel_chart
from bids_app.statistics.terms import Term

MOST_DRAWN = 10  # terms with figures: each takes seconds, and a few megabytes
LEADING = 3  # measures of each sign that a finding names


@dataclass(frozen=True, eq=False)
class TermSection:
    """A term's tests, each with its figures."""

    term: Term
    regional: dict[RegionalTest, list[Chart]]
    voxelwise: dict[VoxelTest, list[Chart]]

    @property
    def charts(self) -> list[Chart]:
        return [chart for charts in (*self.regional.values(), *self.voxelwise.values()) for chart in charts]

    @property
    def findings(self) -> list[str]:
        """A sentence on each test."""
        several = len({test.source for test in self.regional}) > 1
        regional = [_regional_finding(test, several) for test in self.regional]
        return regional + [_voxel_finding(test) for test in self.voxelwise if np.isfinite(test.p_fwe.data).any()]


def term_sections(found: Statistics) -> Iterator[TermSection]:
    terms = {test.term.name: test.term for tests in (found.voxelwise, found.regional) for test in tests}
    order = dict.fromkeys([*(test.term.name for test in found.regional), *terms])
    for place, name in enumerate(order):
        drawn = place < MOST_DRAWN
        regional = {
            test: list(filter(None, [forest_plot(test), cortex_chart(test)])) if drawn else []
            for test in found.regional
            if test.term.name == name
        }
        voxelwise = {test: [voxel_chart(test)] if drawn else [] for test in found.voxelwise if test.term.name == name}
        yield TermSection(terms[name], regional, voxelwise)


def _regional_finding(test: RegionalTest, name_source: bool) -> str:
    corrected = np.isfinite(test.effects[0].p_fwe)
    found = [effect for effect in test.ranked if (effect.p_fwe if corrected else effect.p_fdr) < SIGNIFICANT]
    what = ("yearly rates" if test.outcome.name == RATE else "measures") + f" of {SOURCES[test.source]}" * name_source
    level = f"{'family-wise p' if corrected else 'a false discovery rate'} < {SIGNIFICANT}"
    start = f"{len(found) or 'None'} of {len(test.effects)} {what} reach{'es' * (len(found) < 2)} {level}"
    by_sign = {sign: [effect for effect in found if effect.t * sign > 0][:LEADING] for sign in (-1, 1)}
    leading = [
        f" Most clearly {words.direction(test.term, sign)}: {listed(_named(effect, test.term) for effect in own)}."
        for sign, own in by_sign.items()
        if own
    ]
    return f"{start}.{''.join(leading)}"


def _named(effect: Effect, term: Term) -> str:
    size = f"{effect.effect_size:.2f}".replace("-", "\N{MINUS SIGN}")
    return f"{_in_sentence(effect.measure.name)} ({'d' if term.sides else 'r'} = {size})"


def _in_sentence(measure: str) -> str:
    name = plain_name(measure)
    return name if name == measure or name[:2].isupper() else name[0].lower() + name[1:]


def _voxel_finding(test: VoxelTest) -> str:
    parts = []
    for sign in (-1, 1):
        if own := [cluster for cluster in test.clusters if cluster.sign == sign]:
            peak = max(own, key=lambda cluster: abs(cluster.peak_t)).peak_region
            volume = sum(cluster.volume_ml for cluster in own)
            where = f" (peak: {_in_sentence(peak)})"
            parts.append(f"{words.direction(test.term, sign)} over {volume:,.{0 if volume >= 10 else 2}f} mL{where}")
    if not parts:
        return f"No voxel of {MAP_NAMES[test.map]} reaches family-wise p < {SIGNIFICANT}."
    return f"By voxel, {MAP_NAMES[test.map]} is {listed(parts)}."
