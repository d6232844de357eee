"""What measures, units and sources are called on a page."""

import re
from collections.abc import Iterable

WORDS = {
    "icv": "intracranial volume",
    "total_gm": "total grey matter",
    "total_wm": "total white matter",
    "total_csf": "total CSF",
    "inferior_lateral_ventricle": "temporal horn",
    "ad_signature": "AD signature",
    "gm": "grey matter",
    "csf": "CSF",
    "cbf_pvc": "flow",
    "cbf_relative": "relative flow",
    "cbf": "uncorrected flow",
}
WORD = re.compile(rf"(?<![a-z])({'|'.join(WORDS)})(?![a-z])")
SIGNIFICANT = 0.05
SOURCES = {"morphoflow": "morphoflow", "freesurfer": "FreeSurfer", "measures": "the table of measures"}


def plain_name(measure: str) -> str:
    """Write a measure's name in words, as "Left temporal grey matter". A name in a user's own style is kept."""
    if not re.fullmatch(r"[a-z_]+", measure):
        return measure
    words = WORD.sub(lambda match: WORDS[match[1]], measure).replace("_", " ")
    return words[:1].upper() + words[1:]


def plain_units(units: str) -> str:
    return units.replace("mL/100g/min", "mL/100 g/min").replace("^3", "³").replace("^2", "²")


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """Write the distinct items as "a, b and c"."""
    *most, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(most)} {conjunction} {last}" if most else last
