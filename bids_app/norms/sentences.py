"""Whom a person was compared with, and why to trust that less, in sentences for their doctor."""

from collections.abc import Iterable, Iterator
from math import ceil, exp, floor
from typing import Any

from bids_app.cohort.cautions import Caution, Concern
from bids_app.cohort.cohort import Acquisition, Cohort, MeasureTable
from bids_app.figures.words import listed
from bids_app.norms.cautions import FEW_CONTROLS
from bids_app.norms.design import AGE, LOG_HEAD_SIZE
from bids_app.norms.model import Norms

UNSCORED_BY_BUILT_IN = (
    "A dash means no centile: the built-in norms have only the volumes that were shown to hold on other scanners, "
    "and no thickness or flow."
)
FIELDS = {
    "MagneticFieldStrength": "the field strength in T",
    "Manufacturer": "the maker",
    "ManufacturersModelName": "the scanner",
    "VoxelSize": "the voxel size in mm",
}


def describe_norms(norms: Norms, own_cohort: bool) -> str:
    """Say who the controls are, in words that can follow "Compared with"."""
    controls = norms.cohort
    people = controls.people if controls else max((family.controls for family in norms.families), default=0)
    words = f"{people} {'simulated' if controls and controls.simulated else 'healthy'} people"
    words += " of this study" * own_cohort * (not norms.built_in)
    if controls and controls.ages:
        words += f", aged about {ceil(controls.ages[0])} to {floor(controls.ages[1])}"
    protocols = controls.protocols[: 1 if norms.built_in else None] if controls else ()
    if scanners := listed(filter(None, map(_scanner, protocols))):
        words += f", scanned on {scanners}"
    if controls and len(controls.sites) > 1:
        words += f", at {len(controls.sites)} sites"
    if not norms.built_in:
        return words
    allowance = "The range is widened for other scanners" if norms.knows_no_scanner else "They are adapted to this site"
    return f"the built-in norms: {words}, with published curves for old age. {allowance}"


def _scanner(protocol: Acquisition) -> str:
    field = protocol.get("MagneticFieldStrength")
    return " ".join(filter(None, [protocol.get("Manufacturer"), field and f"{field:.2g} T"]))


def caution_sentences(
    cautions: Iterable[Caution], norms: Norms, cohort: Cohort, table: MeasureTable, row: int
) -> Iterator[str]:
    """Word each caution about one scan's scores, with the numbers behind it."""
    designs = [family.design for family in norms.families]
    numeric = {name: term for design in designs for name, term in design.numeric.items()}
    categories = {name: term for design in designs for name, term in design.categories.items()}
    own = {name: values[row] for name, values in {**cohort.constants, **cohort.covariates}.items()}
    for caution in cautions:
        name, spoken = caution.subject, caution.subject.replace("_", " ")
        match caution.concern:
            case Concern.UNSEEN if norms.knows_no_scanner:
                continue  # it holds for everyone, and the description of the norms says so
            case Concern.UNSEEN:
                yield "No control was scanned at this site, so the range is widened by how much sites usually differ."
            case Concern.OUTSIDE_RANGE if name == "head size" and table.icv is not None:
                low, high = exp(numeric[LOG_HEAD_SIZE].low), exp(numeric[LOG_HEAD_SIZE].high)
                yield _outside("head size", f"{table.icv[row]:.0f} mL", f"{low:.0f} to {high:.0f} mL")
            case Concern.OUTSIDE_RANGE:
                yield _outside(spoken, f"{own[name]:.4g}", f"{numeric[name].low:.4g} to {numeric[name].high:.4g}")
            case Concern.MISSING:
                yield f"No {spoken} is given, so the comparison is with the controls' average."
            case Concern.UNLIKE:
                levels = listed(categories[name].levels, "or") or "another"
                yield f"The {spoken} is {own[name]} here, and {levels} in the controls. That is not allowed for."
            case Concern.OTHER_PROTOCOL:
                yield f"The {name} has no centile: no controls were scanned with this protocol."
            case Concern.OTHER_ACQUISITION if norms.cohort:
                yield _other_protocol(name.split(", "), cohort.scans[row].acquisition, norms.cohort.protocols)
            case Concern.QUALITY:
                yield f"The {name} scan has a warning, which may bear on its numbers."
            case Concern.FEW:
                yield f"The norms rest on few controls: {name}. With under {FEW_CONTROLS}, a flag's limit is uncertain."
            case Concern.SIMULATED:
                yield "The norms were fitted to simulated scans, and say nothing about a real person."
            case Concern.PUBLISHED_CURVE:
                yield (
                    f"At {own[AGE]:.0f}, the curve comes from published norms: hardly anyone behind the built-in ones "
                    f"is over {name}."
                )
            case Concern.UNTRIED:
                yield f"The built-in norms have not been tested on {name} scans, whose volumes may differ."
            case _:
                yield f"{str(caution)[:1].upper()}{str(caution)[1:]}."


def _outside(name: str, value: str, limits: str) -> str:
    return f"The {name}, {value}, is outside the controls' range of {limits}, so the norms are extrapolated."


def _other_protocol(fields: list[str], own: Acquisition, theirs: Iterable[Acquisition]) -> str:
    differences = (
        f"{FIELDS.get(name, name)} is {_value(own[name])} here, and "
        f"{listed((_value(one[name]) for one in theirs if name in one), 'or')} there"
        for name in fields
    )
    return f"The T1w protocol is unlike the controls', which can move volumes: {'; '.join(differences)}."


def _value(value: Any) -> str:
    if isinstance(value, list):
        return " by ".join(map(_value, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
