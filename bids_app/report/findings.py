"""What the first screen of a person's report says of their scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any

from bids_app.change.section.person import ChangeSection
from bids_app.change.series import ChangeRow
from bids_app.norms.cautions import FLAG_CENTILE
from bids_app.report.scan_result import Readings

MOST_OTHERS = 4


@dataclass(frozen=True)
class Findings:
    """The flags of a person's latest scans. Each flag is a row of a scan's `zscores.tsv`, the most unusual first.

    `norms` says whom the person was compared with, and `cautions` why to trust that less, in whole sentences.
    """

    norms: list[str]
    main: Sequence[Mapping[str, Any]]
    others: Sequence[Mapping[str, Any]]
    flagged: int
    scored: int
    cautions: list[str]

    @classmethod
    def of(cls, latest: Sequence[Readings]) -> "Findings":
        rows = [(row, row["name"] in one.main_measures) for one in latest for row in one.scores if row["flag"]]
        flags = sorted((pair for pair in rows if pair[0]["flag"] != "normal"), key=lambda pair: -abs(pair[0]["z"]))
        sidecars = [one.scan.scores[1] for one in latest if one.scores]
        older = (row["caution"] for one in latest if "Cautions" not in one.scan.scores[1] for row in one.scores)
        return cls(
            norms=list(dict.fromkeys(sidecar["Reference"].get("Description", "a saved model") for sidecar in sidecars)),
            main=[row for row, is_main in flags if is_main],
            others=[row for row, is_main in flags if not is_main][:MOST_OTHERS],
            flagged=len(flags),
            scored=len(rows),
            cautions=list(
                dict.fromkeys(filter(None, [*(one for s in sidecars for one in s.get("Cautions", ())), *older]))
            ),
        )

    @property
    def flags_by_chance(self) -> float:
        return self.scored * FLAG_CENTILE / 100


def notable_changes(change: ChangeSection) -> list[ChangeRow]:
    """Return the main measures whose change from the first visit to the last is flagged, or could not be judged."""
    regions = (gauges for interval in change.intervals if interval.spans_all for gauges in interval.regions.values())
    rows = (gauge.row for gauges in regions for gauge in gauges)
    return [row for row in rows if row.flag != "normal" and isfinite(row.percent + row.noise_percent)]
