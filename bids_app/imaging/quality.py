"""The verdict on a scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["pass", "warn", "fail"]


@dataclass(frozen=True)
class Quality:
    """The verdict of quality control.

    Reasons are whole sentences in plain words. Metrics have the CamelCase names of the QC file; NaN is unknown.
    """

    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    metrics: Mapping[str, float] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        return "fail" if self.failures else "warn" if self.warnings else "pass"

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.failures + self.warnings

    def with_warnings(self, more: tuple[str, ...]) -> "Quality":
        return Quality(self.failures, self.warnings + more, self.metrics)
