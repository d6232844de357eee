"""Templates to pages. Every value is escaped, and every image is embedded."""

import base64
import hashlib
import math
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup

from bids_app import __version__
from bids_app.classification.section import words as classifier_words
from bids_app.figures import words

PAGES = Path(__file__).parent / "pages"
MISSING = "n/a"
MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png", "jpeg": "image/jpeg"}


class _CompiledPages(FileSystemBytecodeCache):
    """Keeps compiled templates as Python keeps modules: beside them, and only if that folder can be written."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(**content)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader([PAGES, PAGES.parents[1]]),
        bytecode_cache=_CompiledPages(str(Path(__file__).parent / "__pycache__")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        function.__name__: function
        for function in (
            classifier_words.set_name,
            number,
            amount,
            signed,
            percent,
            chance,
            ordinal,
            p_value,
            centile,
            embedded,
            words.plain_name,
            words.plain_units,
        )
    }
    environment.tests["known"] = known
    script = (PAGES / "page.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals |= {
        "version": __version__,
        "words": words,
        "classifiers": classifier_words,
        "script": Markup(script),
        "script_digest": digest,
    }
    return environment


def known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def number(value: float | None, decimals: int = 2, sign: str = "") -> str:
    """Format a number with a true minus sign, and never a negative zero."""
    return f"{value:{sign}z.{decimals}f}".replace("-", "\N{MINUS SIGN}") if known(value) else MISSING


def amount(value: float) -> str:
    """Format a measure with about three significant digits."""
    return number(value, 0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2)


def signed(value: float, decimals: int = 1) -> str:
    return number(value, decimals, sign="+" if known(value) and round(value, decimals) else "")


def percent(share: float) -> str:
    return f"{share:.0%}" if known(share) else MISSING


def chance(probability: float) -> str:
    """Format a probability in percent, never as a certainty."""
    return "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"


def ordinal(value: float) -> str:
    """Name a centile in words, as "the 3rd centile" or "under the 1st centile"."""
    if not 1 <= value <= 99:
        return "under the 1st centile" if value < 1 else "over the 99th centile"
    whole = int(centile(value))
    ending = "th" if whole // 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(whole % 10, "th")
    return f"{whole}{ending} centile"


def p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, 3)


def centile(value: float) -> str:
    """Format a centile, rounded towards the nearer tail so that 9.7, which is flagged, does not read as 10, which is
    not.
    """
    if not known(value):
        return MISSING
    return "<1" if value < 1 else ">99" if value > 99 else str(math.floor(value) if value < 50 else math.ceil(value))


def embedded(content: bytes, kind: str) -> str:
    return f"data:{MEDIA_TYPES[kind]};base64,{base64.b64encode(content).decode()}"
