"""Fit the built-in norms to morphoflow's own measures of healthy people from the IXI dataset.

    python -m scripts.fit_builtin_norms BIDS_DIR OUTPUT_DIR NOMIS_TSV

OUTPUT_DIR holds the participant level's results, made with this version and the default options. NOMIS_TSV holds the
values that the models of NOMIS expect, in the columns `measure`, `unit`, `sex` and `age_20` to `age_95`.

Each measure's logarithm is regressed on head size, sex and age. Few of these people are over 70, so age enters as the
published curve, whose size, tilt and last decades the data may correct, each within a prior. What they leave open
widens the prediction interval. The result is an ordinary spline model.
"""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from bids_app.cohort.assemble import CohortOptions
from bids_app.cohort.cohort import OWN, Cohort, MeasureTable
from bids_app.cohort.derived import ASYMMETRIES, OCCUPANCY
from bids_app.cohort.run import CohortFiles, read_cohort
from bids_app.cohort.summary import CohortSummary
from bids_app.io.tables import read_table
from bids_app.norms import builtin
from bids_app.norms.design import AGE, LOG_HEAD_SIZE, Design, choose_design
from bids_app.norms.fit import scopes
from bids_app.norms.model import Family, Norms, Rows, control_index, select_rows
from bids_app.norms.regression import Offsets, Regression
from bids_app.norms.screening import wild_values, without
from bids_app.norms.shape import first_shape
from bids_app.norms.store import write_norms
from bids_app.quantities import HEAD_SIZE, VOLUME
from bids_app.templates.structures import LOBES, SIDES, STRUCTURES


def sided(*regions: str) -> tuple[str, ...]:
    return tuple(f"{side}_{region}" for region in regions for side in SIDES)


# Each kind of measure, with its SD between scanners: in percent (of the odds, for occupancy), or points of asymmetry.
# The SDs are those between the 23 sites of the 1000 Functional Connectomes, after allowing for age, sex and head size.
KINDS: dict[str, tuple[float, tuple[str, ...]]] = {
    "head size": (3.9, (HEAD_SIZE,)),
    "brain": (3.3, ("brain",)),
    "hippocampus": (3.1, ("hippocampus", *sided("hippocampus"))),
    "amygdala": (4.9, sided("amygdala")),
    "lateral ventricles": (12.4, sided("lateral_ventricle")),
    "third ventricle": (12.4, ("third_ventricle",)),
    "temporal horns": (22.0, sided("inferior_lateral_ventricle")),
    "occupancy": (22.0, (OCCUPANCY.name,)),
    "lobes": (3.5, ("temporal_gm", *sided(*(f"{lobe}_gm" for lobe in LOBES)))),
    "grey matter": (3.5, ("total_gm", "cortical_gm")),
    "white matter": (5.6, ("total_wm", *sided("cerebral_white_matter"))),
    "cerebellum": (7.1, sided("cerebellum")),
    "thalamus and striatum": (4.2, sided("thalamus", "caudate", "putamen")),
    "parcels": (3.5, tuple(part.name for part in STRUCTURES if part.kind == "cortex")),
    "asymmetry": (1.3, tuple(measure.name for measure in ASYMMETRIES.values())),
}
# The kinds that hold on other scanners, by `benchmarks/builtin_norms.py`. Only these are shipped.
HELD = tuple(kind for kind in KINDS if kind not in ("parcels", "thalamus and striatum"))

# Where NOMIS spells a name otherwise, or has the measure in parts.
PUBLISHED_AS = {
    "brain": ["brainsegvolnotvent"],
    "total_gm": ["totalgrayvol"],
    "cortical_gm": ["cortexvol"],
    "total_wm": ["cerebralwhitemattervol"],
    "third_ventricle": ["3rd-ventricle"],
    "left_cerebral_white_matter": ["lhcerebralwhitemattervol"],
    "right_cerebral_white_matter": ["rhcerebralwhitemattervol"],
    **{f"{side}_thalamus": [f"{side}-thalamus-proper"] for side in SIDES},
    **{f"{side}_inferior_lateral_ventricle": [f"{side}-inf-lat-vent"] for side in SIDES},
    **{f"{side}_cerebellum": [f"{side}-cerebellum-cortex", f"{side}-cerebellum-white-matter"] for side in SIDES},
}
AGES = np.arange(builtin.YOUNGEST, builtin.OLDEST + 2)
KNOTS = (18.0, 35.0, 50.0, 65.0, 78.0, 90.0, 100.0)
MIDDLE_AGE, LATE_AGE = 50.0, 65.0
GAIN_SD = 0.3  # of the published curve's size, around 1
TILT_SD = 0.04  # a year, in SDs between people
LATE_SHARE, LATE_SD = 0.4, 0.03  # the late slope is open by this share of the published one, and this many SDs a year
VAGUE_SD = 1e3


class Published:
    """The published volumes in mL at `AGES`, averaged over the sexes."""

    def __init__(self, path: Path) -> None:
        table = read_table(path, key=("measure",))
        columns = [name for name in table.columns if name.startswith("age_")]
        values = np.column_stack([table.numbers(name) for name in columns])
        logged = np.char.startswith(table.text("unit"), "log10")
        values[logged] = 10 ** values[logged]
        ages, names = [float(name.removeprefix("age_")) for name in columns], np.array(table.text("measure"))
        self._curves = {name: CubicSpline(ages, values[names == name].mean(axis=0))(AGES) / 1000 for name in set(names)}

    def volume(self, name: str) -> np.ndarray:
        side, _, region = name.partition("_")
        if name in PUBLISHED_AS:
            return sum(self._curves[part] for part in PUBLISHED_AS[name])
        if side not in SIDES:
            return sum(map(self.volume, sided(name)))
        if region.endswith("_gm"):
            parcels = [part.name for part in STRUCTURES if part.kind == "cortex" and f"{part.lobe}_gm" == region]
            return sum(self.volume(parcel) for parcel in parcels if parcel.startswith(side))
        parcel = f"{side}-{region.replace('_', '')}_grayvol"
        return self._curves[parcel if parcel in self._curves else name.replace("_", "-")]

    def guide(self, name: str, cohort: Cohort) -> np.ndarray:
        """Return the logarithm of a measure at `AGES`, up to a constant. It is flat where nothing is published."""
        if name == OCCUPANCY.name:
            return self.guide("hippocampus", cohort) - self.guide("inferior_lateral_ventricle", cohort)
        if name == HEAD_SIZE or name.endswith("_asymmetry"):
            return np.zeros(len(AGES))
        curve = self.volume(name)
        if "ventricle" in name:  # tools draw a ventricle's ends differently, but agree on the millilitres that it gains
            middle_aged = abs(cohort.covariates[AGE] - MIDDLE_AGE) < 15
            ours = np.nanmedian(cohort.sources[OWN].region(name)[middle_aged])
            curve = curve + max(ours - np.interp(MIDDLE_AGE, AGES, curve), 0)
        return np.log(curve)


def read_controls(bids_dir: Path, output_dir: Path) -> Cohort:
    options = CohortOptions(covariates=("age", "sex"), needs_diagnoses=False)
    cohort = read_cohort(CohortFiles(bids_dir=bids_dir, output_dir=output_dir), options)
    return replace(cohort, groups=np.full(len(cohort), "healthy"), control="healthy")


def fit(cohort: Cohort, published: Published, kinds: tuple[str, ...] = HELD, between_scanners: bool = True) -> Norms:
    """Fit these kinds of measure to the cohort's controls."""
    whole = cohort.sources[OWN]
    scanner_sds = {name: KINDS[kind][0] * between_scanners for kind in kinds for name in KINDS[kind][1]}
    at = [index for index, name in enumerate(whole.names) if name in scanner_sds or name == HEAD_SIZE]
    table = replace(whole, measures=tuple(whole.measures[index] for index in at), values=whole.values[:, at])
    table = without(table, wild_values(cohort, table))
    families = tuple(_families(cohort, table, published, scanner_sds))
    provenance = {**whole.provenance, "methods": {VOLUME.kind: whole.provenance["methods"][VOLUME.kind]}}
    summary = CohortSummary.of(cohort, np.flatnonzero(cohort.is_control))
    return Norms("lognormal", table.measures, families, provenance, {}, summary, built_in=True)


def _families(
    cohort: Cohort, table: MeasureTable, published: Published, scanner_sds: Mapping[str, float]
) -> Iterator[Family]:
    for scope in scopes(table):
        names = tuple(name for name in scope.measures if name in scanner_sds)
        if not names:
            continue
        scope = replace(scope, measures=names)
        rows = select_rows(cohort, table, scope, control_index(cohort, table, scope))
        design = _design(rows)
        sample, _ = rows.sample(design)
        shape = first_shape(sample, power=0.0)
        fits = [
            _fit_measure(normal, sample.x, sample.spread_x[:, 0], design, published.guide(name, cohort))
            for name, normal in zip(names, shape.transform(sample.values), strict=True)
        ]
        *parts, spread = map(np.array, zip(*fits, strict=True))
        regression = Regression(*parts)
        sds = np.array([scanner_sds[name] for name in names]) / np.where(shape.power == 0, 100, shape.unit)
        shape = replace(shape, spread=spread[:, None], site_ratio=sds**2 * regression.dof / regression.squares)
        no_sites = Offsets(*[np.empty((len(names), 0))] * 2, np.empty((len(names), 0, sample.x.shape[1])))
        yield Family(scope, len(rows), design, shape, regression, (), no_sites)


def _design(rows: Rows) -> Design:
    """Return a design that is straight in head size, and whose spline in age reaches over all `AGES`."""
    covariates = {name: rows.covariates[name] for name in (AGE, LOG_HEAD_SIZE, "sex") if name in rows.covariates}
    design = choose_design(covariates, len(rows), (), curved=False, varying_spread=False)
    age = replace(design.numeric[AGE], low=AGES[0], high=AGES[-1], knots=KNOTS)
    return replace(design, numeric={**design.numeric, AGE: age}, spread_terms=(AGE,))


def _fit_measure(y: np.ndarray, x: np.ndarray, ages: np.ndarray, design: Design, guide: np.ndarray) -> tuple:
    """Return the fields of one measure's `Regression`, and the slope of its log variance on the standardised `ages`."""
    known = np.isfinite(y)
    y, x, ages = y[known], x[known], ages[known]
    spline = design.numeric[AGE].columns(AGES)
    curves = np.column_stack([guide, AGES, np.maximum(AGES - LATE_AGE, 0)])
    in_spline = np.linalg.lstsq(np.column_stack([np.ones(len(AGES)), spline]), curves)[0][1:]
    of_age = np.arange(1, 1 + spline.shape[1])
    others = np.delete(np.eye(x.shape[1]), of_age, axis=1)
    basis = np.hstack([np.eye(x.shape[1])[:, of_age] @ in_spline, others])  # from few parameters to the coefficients
    reduced, dof = x @ basis, len(y) - others.shape[1] - 2

    late_slope = abs(np.interp(LATE_AGE + 20, AGES, guide) - np.interp(LATE_AGE, AGES, guide)) / 20
    prior_mean = np.eye(basis.shape[1])[0]
    variance, slope = y.var(), 0.0
    for _ in range(10):
        sd, weights = np.sqrt(variance), np.exp(-slope * ages)
        prior_sds = [GAIN_SD, TILT_SD * sd, np.hypot(LATE_SHARE * late_slope, LATE_SD * sd)]
        penalty = np.diag(variance / np.square([*prior_sds, *[VAGUE_SD] * others.shape[1]]))
        covariance = np.linalg.inv(reduced.T * weights @ reduced + penalty)
        parameters = covariance @ (reduced.T * weights @ y + penalty @ prior_mean)
        squares = weights * (y - reduced @ parameters) ** 2
        variance = squares.sum() / dof
        slope = _widening(slope, squares / squares.mean(), ages)
    return basis @ parameters, basis @ covariance @ basis.T, variance * dof, float(dof), slope


def _widening(slope: float, squares: np.ndarray, ages: np.ndarray) -> float:
    """Take a step of Fisher scoring. The slope is carried far beyond the data, so it is shrunk, and never narrows."""
    prior_precision = 1 / 0.15**2
    gradient = (np.minimum(squares, 9) - 1) @ ages / 2 - prior_precision * slope
    return max(slope + gradient / (ages @ ages / 2 + prior_precision), 0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("bids_dir", "output_dir", "nomis_tsv"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    cohort = read_controls(arguments.bids_dir, arguments.output_dir)
    write_norms(builtin.FOLDER, {OWN: fit(cohort, Published(arguments.nomis_tsv))})


if __name__ == "__main__":
    main()
