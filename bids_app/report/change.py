"""How a person's measures changed from one session to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

from bids_app.report.scan_result import Pair, ScanResult, pairs

# The mean absolute difference in a main structure's volume between two scans of one person: see docs/validation.md.
RESCAN_ERROR_PERCENT = 2.0
SHORTEST_YEARS = 0.25  # over less, a yearly rate is only magnified error


@dataclass(frozen=True)
class Step:
    """One scan's measures, and their change in percent since the scan `before`: for each year, if `years` is known."""

    scan: ScanResult
    amounts: list[float]
    before: ScanResult | None = None
    changes: Sequence[float] = ()
    years: float | None = None

    @property
    def error(self) -> float:
        """The change that scanning twice alone would show, in the same unit."""
        return RESCAN_ERROR_PERCENT / (self.years or 1)


def follow(scans: Sequence[ScanResult], measures: Sequence[str]) -> list[Step]:
    """`scans` are usable, of one kind, and in order of time.

    A scan is compared with the latest earlier session that was acquired and processed as it was, or else with a run of
    its own session. One with no such scan has no change, since another protocol alone moves every measure.
    """
    steps = []
    for index, scan in enumerate(scans):
        amounts = _amounts(scan, measures)
        alike = [other for other in scans[:index] if _protocol(other) == _protocol(scan)]
        earlier = [other for other in alike if other.record.session != scan.record.session] or alike
        if not earlier:
            steps.append(Step(scan, amounts))
            continue
        before = next(other for other in earlier if other.record.session == earlier[-1].record.session)
        years = scan.years - before.years if scan.years - before.years >= SHORTEST_YEARS else None
        both = zip(amounts, _amounts(before, measures), strict=True)
        changes = [100 * (now / then - 1) / (years or 1) if then > 0 else nan for now, then in both]
        steps.append(Step(scan, amounts, before, changes, years))
    return steps


def _amounts(scan: ScanResult, measures: Sequence[str]) -> list[float]:
    """A structure that has only sides is their sum or, for flow, their mean."""

    def joined(pair: Pair) -> float:
        return (pair.left.amount + pair.right.amount) / (1 if scan.is_t1w else 2)

    values = scan.values
    return [values[name].amount if name in values else joined(pairs(values, (name,))[0]) for name in measures]


def _protocol(scan: ScanResult) -> tuple[object, ...]:
    qc, acquisition = scan.record.qc, scan.record.qc.get("Acquisition", {})
    decisive = ("MagneticFieldStrength", "ArterialSpinLabelingType", "MRAcquisitionType", "PostLabelingDelay")
    voxel_mm = sorted(round(edge, 1) for edge in acquisition.get("VoxelSize", ()))
    made = (qc.get(key) for key in ("SkullStripped", "AbsoluteFlow", "TissueMaps"))
    return (scan.record.method, voxel_mm, *made, *(acquisition.get(key) for key in decisive))
