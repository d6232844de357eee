"""When a score is flagged, and the cautions that have a column of their own."""

from collections.abc import Iterable

from bids_app.cohort.cautions import Caution, Concern

FLAG_CENTILE = 10.0  # Schmitter, figures 1 to 3; split between the tails where either is abnormal
FEW_CONTROLS = 30  # with fewer, the flag's limit is itself uncertain by over a quarter of an SD
UNSEEN_SITE = Caution(Concern.UNSEEN, "site")
AGE_OUTSIDE = Caution(Concern.OUTSIDE_RANGE, "age")


def in_words(cautions: Iterable[Caution]) -> str:
    return "; ".join(dict.fromkeys(map(str, cautions)))
