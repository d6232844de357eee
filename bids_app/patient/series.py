"""Which series of an exam is the 3D T1w without contrast agent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_app.errors import DataError, UsageError

LEAST_SLICES = 60  # 150 mm of head at the coarsest voxels that are measured
# A T1w gradient echo has a short echo and a small flip. A 3D spin echo is T1w only if its repetition is short too.
LONGEST_GRADIENT_ECHO_MS, LARGEST_FLIP_DEGREES = 12.0, 35.0
LONGEST_SPIN_ECHO_MS, LONGEST_SPIN_REPETITION_MS = 30.0, 900.0
NOT_ACQUIRED = {"DERIVED", "LOCALIZER", "MPR", "PROJECTION IMAGE", "REFORMATTED", "P", "PHASE", "R", "I", "T1 MAP"}
OTHER_PURPOSE = re.compile(
    r"scout|locali[sz]er|survey|calib|fieldmap|angio|flair|fiesta"
    r"|(?<![a-z])(tof|mra|swi|ciss|b1|dir|t2|p?c?asl|inv ?[12]?)(?![a-z])"
)
CONTRAST_WORDS = r"(gd|gad|gado|gadolinium|km|ce|contrast|contraste|post)(?![a-z])"
WITH_CONTRAST = re.compile(rf"\+ ?c(?![a-z])|(?<![a-z])c ?\+|(?<![a-z])(post)?{CONTRAST_WORDS}")
WITHOUT_CONTRAST = re.compile(rf"(?<![a-z])(pre|non?|without|w/?o|sans|ohne|sin|senza)[ -]?{CONTRAST_WORDS}")


@dataclass(frozen=True)
class Series:
    """What the headers say of one series. Times are in ms, and None is unknown."""

    number: int
    description: str
    files: Sequence[Path]
    slices: int
    image_type: frozenset[str]
    is_3d: bool
    echo_time: float | None
    repetition_time: float | None
    flip_angle: float | None
    names_contrast_agent: bool
    started: str  # the date and time, as text that sorts; empty if unknown

    @property
    def words(self) -> str:
        return self.description.lower().replace("_", " ")

    def __str__(self) -> str:
        return f"series {self.number}, '{self.description}', {self.slices} slices"


def choose_series(exam: Sequence[Series], name: str, asked: int | None) -> Series:
    """Return the series that was `asked` for, or else the only one that fits. `name` is the exam's in messages."""
    if asked is not None:
        chosen = [series for series in exam if series.number == asked]
        if len(chosen) > 1:
            raise DataError(f"{name} holds several exams with a series {asked}. Put each exam in a folder of its own.")
        if not chosen:
            raise UsageError(f"--series {asked}: {name} has no such series. It has:{_listed(exam)}")
        return chosen[0]
    t1ws = [series for series in exam if is_3d_t1w(series)]
    plain = [series for series in t1ws if not _has_contrast(series, exam)]
    if len(plain) > 1:
        raise UsageError(f"Several series of {name} are 3D T1w scans. Choose one with --series N:{_listed(plain)}")
    if not plain:
        lack = "only 3D T1w scans with contrast agent, which falsifies the volumes" if t1ws else "no 3D T1w scan"
        raise DataError(f"{name} has {lack}. If its headers mislead, choose one with --series N:{_listed(exam)}")
    return plain[0]


def is_3d_t1w(series: Series) -> bool:
    """Tell whether a series is a T1-weighted volume as acquired, rather than a scout, an angiogram or a reformat."""
    is_mp2rage = "UNI" in series.image_type  # its only usable image is a derived one
    if not is_mp2rage and (series.image_type & NOT_ACQUIRED or OTHER_PURPOSE.search(series.words)):
        return False
    echo, repetition, flip = series.echo_time or 0, series.repetition_time or 0, series.flip_angle or 0
    gradient_echo = echo <= LONGEST_GRADIENT_ECHO_MS and flip <= LARGEST_FLIP_DEGREES
    spin_echo = (
        flip > 2 * LARGEST_FLIP_DEGREES
        and echo <= LONGEST_SPIN_ECHO_MS
        and 100 < repetition <= LONGEST_SPIN_REPETITION_MS
    )
    return series.is_3d and series.slices >= LEAST_SLICES and (gradient_echo or spin_echo)


def _has_contrast(series: Series, exam: Sequence[Series]) -> bool:
    """Tell whether contrast agent was given before this series. Often only the first such series says so."""
    earlier = [one for one in exam if one.started[:8] == series.started[:8] and "" < one.started < series.started]
    return any(
        one.names_contrast_agent or WITH_CONTRAST.search(WITHOUT_CONTRAST.sub("", one.words))
        for one in (series, *earlier)
    )


def _listed(exam: Sequence[Series]) -> str:
    return "".join(f"\n  {series}" for series in sorted(exam, key=lambda series: series.number))
