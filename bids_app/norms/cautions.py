"""When a score is flagged, and the reasons to trust it less. A reason becomes words only for the reader."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

FLAG_CENTILE = 10.0  # Schmitter, figures 1 to 3; split between the tails where either is abnormal


class Concern(Enum):
    """The kinds of caution. Each value is its wording, with a place for the covariate or quantity concerned."""

    UNSEEN = "unseen {}"
    OUTSIDE_RANGE = "{} outside the fitted range"
    MISSING = "no {}: taken as the controls' mean"
    UNLIKE = "{} unlike the controls'"
    OTHER_PROTOCOL = "{} is not scored: no norms for this protocol"


class Caution(NamedTuple):
    """A concern about a `subject`. It holds for all of a scan's scores, or for those of one `kind` of measure."""

    concern: Concern
    subject: str
    kind: str | None = None

    def __str__(self) -> str:
        return self.concern.value.format(self.subject)


UNSEEN_SITE = Caution(Concern.UNSEEN, "site")
AGE_OUTSIDE = Caution(Concern.OUTSIDE_RANGE, "age")


def in_words(cautions: Iterable[Caution]) -> str:
    return "; ".join(map(str, dict.fromkeys(cautions)))
