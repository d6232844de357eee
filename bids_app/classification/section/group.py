"""What the group report shows of the classifiers of one contrast."""

from collections.abc import Sequence
from dataclasses import dataclass

from bids_app.classification.results import Classification, ClassifierKey, Comparison, Result, WeightMap
from bids_app.classification.section.brain_maps import weight_chart
from bids_app.classification.section.charts import auc_bars, roc_and_probabilities
from bids_app.cohort.cohort import Cohort
from bids_app.figures.finished import Chart
from bids_app.figures.words import SIGNIFICANT

MOST_BRAIN_MAPS = 9  # in one report: each takes a second and 0.3 MB
TOP_REGIONS = 5


@dataclass(frozen=True, eq=False)
class Validation:
    """The results of one scheme, the best first, and their tests, the smallest p first."""

    scheme: str
    results: list[Result]
    comparisons: list[Comparison]
    charts: list[Chart]

    @property
    def baseline(self) -> Result | None:
        """The covariates alone, on the most people."""
        baselines = [result for result in self.results if result.key.is_baseline]
        return max(baselines, key=lambda result: len(result.rows), default=None)

    @property
    def imaged(self) -> list[Result]:
        return [result for result in self.results if not result.key.is_baseline]

    @property
    def against_baseline(self) -> list[Comparison]:
        return [test for test in self.comparisons if test.second and test.second.is_baseline]

    @property
    def winners(self) -> list[ClassifierKey]:
        """The classifiers that are right more often than the covariates alone, by the table's corrected p."""
        ahead = [test for test in self.against_baseline if test.only_first > test.only_second]
        return [test.first for test in ahead if test.p_exact_holm < SIGNIFICANT]


@dataclass(frozen=True, eq=False)
class ContrastSection:
    contrast: str
    validations: list[Validation]
    maps: list[tuple[Chart, list[tuple[str, float]]]]  # each with its leading regions
    undrawn_maps: int

    @property
    def charts(self) -> list[Chart]:
        return [chart for one in self.validations for chart in one.charts] + [chart for chart, _ in self.maps]


def contrast_sections(found: Classification, cohort: Cohort) -> list[ContrastSection]:
    """Draw and order what the report shows of each contrast."""
    imaged = [weights for weights in found.maps if weights.images]
    drawn = sorted(imaged, key=lambda weights: weights.key.features != "voxel")[:MOST_BRAIN_MAPS]
    sections = []
    for contrast in dict.fromkeys(result.key.contrast for result in found.results):
        own = [result for result in found.results if result.key.contrast == contrast]
        validations = [
            _validation(scheme, [result for result in own if result.key.cv == scheme], found.comparisons, cohort)
            for scheme in dict.fromkeys(result.key.cv for result in own)
        ]
        maps = [(weight_chart(weights), _leading(weights)) for weights in drawn if weights.key.contrast == contrast]
        undrawn = sum(weights.key.contrast == contrast for weights in imaged) - len(maps)
        sections.append(ContrastSection(contrast, validations, maps, undrawn))
    return sections


def _validation(scheme: str, results: list[Result], comparisons: Sequence[Comparison], cohort: Cohort) -> Validation:
    keys = {result.key for result in results}
    return Validation(
        scheme,
        sorted(results, key=lambda result: -result.performance["auc"]),
        sorted((test for test in comparisons if test.first in keys), key=lambda test: test.p_exact),
        [auc_bars(results), roc_and_probabilities(results, cohort)],
    )


def _leading(weights: WeightMap) -> list[tuple[str, float]]:
    shares = zip(weights.table.get("name", ()), weights.table.get("percent_significant", ()), strict=False)
    return sorted(((name, share) for name, share in shares if share > 0), key=lambda pair: -pair[1])[:TOP_REGIONS]
