"""How a person's measures changed from one session to the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

from bids_app.derivatives.protocols import differences
from bids_app.modalities import comparable
from bids_app.report.scan_result import Readings, ScanResult, pairs

SHORTEST_YEARS = 0.25  # over less, a yearly rate is only magnified error


@dataclass(frozen=True)
class Step:
    """One scan's measures, and their change in percent since the scan `before`: for each year, if `years` is known."""

    readings: Readings
    amounts: list[float]
    before: ScanResult | None = None
    changes: Sequence[float] = ()
    years: float | None = None

    @property
    def differences(self) -> list[str]:
        """The fields of the acquisition that are not as they were before."""
        return list(differences(self.before.record, self.readings.scan.record)) if self.before else []


def follow(series: Sequence[Readings], regions: Sequence[str]) -> list[Step]:
    """Compare each scan of a `series`, which is in order of time, with the latest earlier session that is comparable.

    If there is none, it is compared with a run of its own session, or else with nothing.
    """
    steps = []
    for index, now in enumerate(series):
        amounts, record = _amounts(now, regions), now.scan.record
        alike = [one for one in series[:index] if one.column == now.column and comparable(one.scan.record, record)]
        earlier = [one for one in alike if one.scan.record.session != record.session] or alike
        if not earlier:
            steps.append(Step(now, amounts))
            continue
        before = next(one for one in earlier if one.scan.record.session == earlier[-1].scan.record.session)
        years = elapsed if (elapsed := now.scan.years - before.scan.years) >= SHORTEST_YEARS else None
        both = zip(amounts, _amounts(before, regions), strict=True)
        changes = [100 * (later / then - 1) / (years or 1) if then > 0 else nan for later, then in both]
        steps.append(Step(now, amounts, before.scan, changes, years))
    return steps


def _amounts(readings: Readings, regions: Sequence[str]) -> list[float]:
    """Return each region's value. The two sides of one that has no row of its own are added or averaged."""
    values, divisor = readings.values, 1 if readings.quantity.sides == "add" else 2
    return [
        values[pair.name].amount if pair.name in values else (pair.left.amount + pair.right.amount) / divisor
        for pair in pairs(values, tuple(regions))
    ]
