"""What each column of `--measures` that is a measure holds: its kind, its units and its abnormal side."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from pathlib import Path
from typing import cast, get_args

import numpy as np

from bids_app.cohort.cohort import ML_PER_UNIT
from bids_app.cohort.people.table import PeopleTable
from bids_app.cohort.plausibility import HEAD_SIZE_ML
from bids_app.cohort.sources.units import middle, nearest_units
from bids_app.cohort.sources.vocabulary import VOLUME_UNITS, Meaning, has_word
from bids_app.errors import DataError
from bids_app.io.sheets import column_key
from bids_app.quantities import FLOW_UNITS, OTHER, Direction, Measure, abnormal_direction

DIRECTION_KEYS = ("abnormal", "abnormaldirection", "direction")
# Units that make a column a measure. Years, points or kilograms describe a person.
MEASURE_UNITS = {*VOLUME_UNITS, "mm", "mm2", "cm2", "um", "ratio", "percent", "ml100gmin", "suvr", "mm2s", "au"}
CONTENT_UNITS = {"thickness": "mm", "area": "mm^2", "flow": FLOW_UNITS}
THICKNESS_MM = (1.0, 5.0)
MAX_RATING = 4  # visual scales of atrophy and lesions are whole numbers up to this
MIN_PARCELS = 4  # of this many cortical parcels, some are larger in mL than any is thick in mm
LEAST_VOLUME_ML = 0.05  # of a column of unknown name: below it, in the head's units, lie thicknesses and scores


def is_declared(sheet: PeopleTable, column: str) -> bool:
    """Tell whether the sidecar says that a column is a measure: by its abnormal side, or by a measure's units."""
    about = sheet.about(column)
    units = str(about.get("units") or "").strip()
    measured = units == "%" or column_key(units) in MEASURE_UNITS
    return measured or any(key in about for key in DIRECTION_KEYS)


def settle_parcels(meanings: Mapping[str, Meaning], columns: Mapping[str, np.ndarray]) -> dict[str, Meaning]:
    """Tell by their sizes whether cortical parcels under bare names are thicknesses, which all lie near 2.5 mm."""
    bare = [name for name in columns if name in meanings and meanings[name].content is None]
    parcels = [name for name in bare if meanings[name].tissue in ("cortex", "")]
    thin = [name for name in parcels if THICKNESS_MM[0] < middle(columns[name]) < THICKNESS_MM[1]]
    if len(thin) >= MIN_PARCELS and len(thin) > 0.9 * len(parcels):
        return {**meanings, **{name: replace(meanings[name], content="thickness") for name in thin}}
    return dict(meanings)


def is_unclear(meaning: Meaning | None, values: np.ndarray, parcels: int) -> bool:
    """Tell whether a bare name leaves the quantity open, as `entorhinal` of 3.2 does among few cortical `parcels`."""
    if meaning is None or meaning.content is not None or meaning.tissue == "head":
        return False
    size, known = middle(values), values[np.isfinite(values)]
    if len(known) > MAX_RATING and 0 < known.max() <= MAX_RATING and (known == known.round()).all():
        return True
    if meaning.tissue in ("cortex", "") and parcels < MIN_PARCELS and THICKNESS_MM[0] < size < THICKNESS_MM[1]:
        return True
    units = nearest_units(size, meaning.typical_ml)
    large = meaning.tissue != "fluid" and meaning.typical_ml > 400  # `WM` of 40 is working memory
    return bool(units) and large and not 0.2 < size * ML_PER_UNIT[units] / meaning.typical_ml < 3


def read_columns(
    sheet: PeopleTable,
    columns: Mapping[str, np.ndarray],
    meanings: Mapping[str, Meaning],
    head_size: str | None,
    saved: Mapping[str, Measure],
) -> tuple[Measure, ...]:
    """Describe each column: by the sidecar, or else by a `saved` model, or else by its name and size."""
    sizes = {name: middle(values) for name, values in columns.items()}
    told = {name: _volume_units(sheet, name, meanings.get(name, Meaning()), sizes[name]) for name in columns}
    head_units = told[head_size] if head_size else ""
    usual = Counter(units for name, units in told.items() if units and name != head_size).most_common(1)
    measures = []
    for name, values in columns.items():
        meaning, stated = meanings.get(name), str(sheet.about(name).get("units") or "")
        units = told[name] or (usual[0][0] if usual else head_units)
        if not told[name] and units and sizes[name] * ML_PER_UNIT[units] > HEAD_SIZE_ML[1]:
            units = "mm^3"
        if name == head_size:
            measure = Measure(name, "volume", units, "both")
        elif name in saved and VOLUME_UNITS.get(column_key(stated), stated) in ("", saved[name].units):
            measure = saved[name]
        elif units and (
            column_key(stated) in VOLUME_UNITS or (not stated and _is_volume(name, meaning, values, units))
        ):
            measure = Measure(name, "volume", units, _side(name, meaning))
        else:
            by_name = CONTENT_UNITS.get(meaning.content or "", "") if meaning else ""
            measure = Measure(name, OTHER, stated or by_name, _side(name, meaning))
        measures.append(replace(measure, abnormal=_stated_side(sheet, name) or measure.abnormal))
    return tuple(measures)


def _volume_units(sheet: PeopleTable, name: str, meaning: Meaning, size: float) -> str:
    """Return the units of a volume, if they are stated or its size tells them. Stated units must fit that size."""
    stated = str(sheet.about(name).get("units") or "")
    if (stated and column_key(stated) not in VOLUME_UNITS) or (not stated and meaning.content not in (None, "volume")):
        return ""
    units, fitting = VOLUME_UNITS.get(column_key(stated), meaning.units), nearest_units(size, meaning.typical_ml)
    if units and fitting and units != fitting:
        raise DataError(
            f"{sheet.table.origin}, column '{name}': its units are given as {units}, but a typical value is {size:g}, "
            f"which this structure can only be in {fitting}. Correct the units or the values."
        )
    return units or fitting or ("mL" if meaning.tissue == "head" else "")


def _is_volume(name: str, meaning: Meaning | None, values: np.ndarray, units: str) -> bool:
    known = values[np.isfinite(values)]
    if 4 * (known < 0).sum() > len(known):  # an asymmetry or a z-score
        return False
    if meaning:
        return meaning.content in (None, "volume")
    size = middle(values) * ML_PER_UNIT[units]
    is_score = units != "mm^3" and (known == known.round()).all()
    return isfinite(size) and size > LEAST_VOLUME_ML and not is_score and not has_word(name, "derived", "unrelated")


def _side(name: str, meaning: Meaning | None) -> Direction:
    if (meaning and meaning.content == "surface") or has_word(name, "signed"):
        return "both"
    if meaning and meaning.tissue and meaning.content != "flow":
        return "high" if meaning.tissue in ("fluid", "lesion") else "low"
    return abnormal_direction(name)


def _stated_side(sheet: PeopleTable, name: str) -> Direction | None:
    about = sheet.about(name)
    direction = next((str(about[key]).strip().lower() for key in DIRECTION_KEYS if key in about), None)
    if direction not in (None, *get_args(Direction)):
        sidecar = Path(sheet.table.origin).with_suffix(".json")
        raise DataError(f'{sidecar}: "Abnormal" of "{name}" is "{direction}". Write "low", "high" or "both".')
    return cast(Direction | None, direction)
