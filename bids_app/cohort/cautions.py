"""The reasons to trust a scan's scores less. A reason becomes words only for the reader."""

from enum import Enum
from typing import NamedTuple


class Concern(Enum):
    """The kinds of caution. Each value is its wording, with a place for the covariate or quantity concerned."""

    UNSEEN = "unseen {}"
    OUTSIDE_RANGE = "{} outside the fitted range"
    MISSING = "no {}: taken as the controls' mean"
    UNLIKE = "{} unlike the controls'"
    OTHER_PROTOCOL = "{} is not scored: no norms for this protocol"
    OTHER_ACQUISITION = "T1w protocol unlike the model's ({})"
    QUALITY = "QC warning on the {} scan"
    FEW = "few controls: {}"
    SIMULATED = "the model's {} were simulated"
    UNTIMED = "{} is that of an earlier session: nothing tells the time since"
    PUBLISHED_CURVE = "over {} years: the curve comes from published norms"
    UNTRIED = "{} scan: the built-in norms are untested on these"
    WILD = "{} far from everyone else's"


class Caution(NamedTuple):
    """A concern about a `subject`. It holds for all of a scan's scores, or for those of one `kind` of measure."""

    concern: Concern
    subject: str
    kind: str | None = None

    def __str__(self) -> str:
        return self.concern.value.format(self.subject)
