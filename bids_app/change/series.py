"""A person's visits in a row: which are compared, and the table of their change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import hypot, isfinite, isnan, nan

import numpy as np

from bids_app.change.network import fit_levels
from bids_app.change.noise import blur_allowance, own_limit, quality_factor, volume_limit
from bids_app.change.pair import PairChange
from bids_app.cohort.derived import OCCUPANCY, occupancy
from bids_app.quantities import VOLUME, Measure
from bids_app.templates.structures import SIDES, STRUCTURES

SHORTEST_YEARS = 89 / 365.25  # the shortest three months. Over less, a yearly rate is only magnified error.
# In percent a year: about what the built-in norms give the hippocampus and the temporal horn at 80.
OLD_TISSUE_SLOPE, OLD_FLUID_SLOPE = -1.1, 5.0
NOTABLE_DRIFT = 0.02  # of the skull's volume
TWO_PEOPLE = "the anatomy is that of two different people"
WITHHELD = f"{TWO_PEOPLE}, so no change is given"
OVERRULED = f"{TWO_PEOPLE}, which was overruled"
NO_SKULL = "without the skull in both scans, a drift in the scanner's scale is not corrected"
HORNS = tuple(VOLUME.measure(f"{side}_inferior_lateral_ventricle") for side in SIDES)
FLUIDS = ("total_csf", "extraventricular_csf")
VENTRICLES = tuple(structure.name for structure in STRUCTURES if structure.kind == "ventricle")
HIPPOCAMPUS = VOLUME.measure("hippocampus")

Ageing = Callable[[float], Mapping[str, float]]  # from an age to each measure's healthy change, in percent a year
Step = tuple[int, int]


@dataclass(frozen=True)
class Timepoint:
    """One scan's own measures. `years` counts from any moment; it, `age` and `sharpness` may be NaN."""

    session: str
    years: float
    age: float
    values: Mapping[Measure, float]
    sharpness: float = nan


@dataclass(frozen=True)
class Link:
    """What is known of two scans that are compared.

    `pair` is their direct comparison, if they are T1w scans. `widening` multiplies the limits of noise. If they are
    not `comparable`, their own values say nothing about change.
    """

    pair: PairChange | None = None
    cautions: tuple[str, ...] = ()
    widening: float = 1.0
    comparable: bool = True


@dataclass(frozen=True)
class ChangeRow:
    """A row of `sub-X_change.tsv`."""

    name: str
    from_session: str
    to_session: str
    years: float
    percent: float
    percent_per_year: float
    noise_percent: float
    expected_percent_per_year: float
    flag: str
    caution: str


def steps(count: int) -> list[Step]:
    """Return the visits to compare, by their place: each with the one before it, and the last with the first."""
    return [(index, index + 1) for index in range(count - 1)] + [(0, count - 1)] * (count > 2)


def change_rows(visits: Sequence[Timepoint], links: Mapping[Step, Link], ageing: Ageing | None) -> Iterator[ChangeRow]:
    """Yield a row for each of the `links` and each measure. The visits are scans of one kind, in order of time."""
    measures = list(dict.fromkeys(measure for visit in visits for measure in visit.values))
    measures += [OCCUPANCY] * all(part in measures for part in (HIPPOCAMPUS, *HORNS))
    found = np.array([[_change(m, visits[a], visits[b], link) for m in measures] for (a, b), link in links.items()])
    log_ratios, limits = found[..., 0], found[..., 1]
    # The steps and the whole span form a ring, so they check one another. The poorest link yields most.
    levels, _ = fit_levels(len(visits), list(links), log_ratios, [1 / _widening(link) ** 2 for link in links.values()])
    for index, ((first, second), link) in enumerate(links.items()):
        earlier, later, measured = visits[first], visits[second], np.isfinite(log_ratios[index])
        years, age = later.years - earlier.years, (earlier.age + later.age) / 2
        slopes = _with_parcels(_with_fluid(ageing(age), earlier.values)) if ageing and isfinite(age) else {}
        caution = "; ".join(_cautions(link))
        percents = np.where(measured, 100 * np.expm1(levels[second] - levels[first]), nan).round(9) + 0.0
        for measure, percent, limit in zip(measures, percents.tolist(), limits[index].tolist(), strict=True):
            expected, noise = slopes.get(measure.name, nan), limit if isfinite(percent) else nan
            rate = percent / years if years >= SHORTEST_YEARS else nan
            flag = flag_change(percent, noise, expected * years)
            if isnan(expected * years):
                flag = _flag_without_norms(measure, percent, noise, years)
            yield ChangeRow(
                measure.name, earlier.session, later.session, years, percent, rate, noise, expected, flag, caution
            )


def _with_fluid(slopes: Mapping[str, float], volumes: Mapping[Measure, float]) -> dict[str, float]:
    """Add the slopes of CSF, which the built-in norms lack: it takes the room that the brain gives up."""
    ml = {measure.name: value for measure, value in volumes.items() if value > 0}
    if "brain" not in slopes or not {"brain", *FLUIDS} <= ml.keys():
        return dict(slopes)
    room = -slopes["brain"] * ml["brain"]
    inner = sum(slopes.get(name, 0) * ml.get(name, 0) for name in VENTRICLES)
    return {name: gain / ml[name] for name, gain in zip(FLUIDS, (room, room - inner), strict=True)} | dict(slopes)


def _with_parcels(slopes: dict[str, float]) -> dict[str, float]:
    """Give a cortical parcel that has no norm the slope of its lobe, or else that of the whole cortex."""
    found = {}
    for parcel in (structure for structure in STRUCTURES if structure.kind == "cortex"):
        lobe = f"{parcel.name.partition('_')[0]}_{parcel.lobe}_gm"
        found[parcel.name] = slopes.get(lobe, slopes.get("cortical_gm", nan))
    return found | slopes


def usual_range(noise_percent: float, ageing_percent: float) -> tuple[float, float]:
    """Return the changes that are not flagged: from none to that of ageing (if known), widened by the noise."""
    ageing = ageing_percent if isfinite(ageing_percent) else 0.0
    return min(ageing, 0) - noise_percent, max(ageing, 0) + noise_percent


def flag_change(percent: float, noise_percent: float, ageing_percent: float) -> str:
    """Return `low` or `high` for a change that noise and ageing together do not explain, `normal`, or nothing."""
    low, high = usual_range(noise_percent, ageing_percent)
    if not isfinite(percent + noise_percent):
        return ""
    return "low" if percent < low else "high" if percent > high else "normal"


def _flag_without_norms(measure: Measure, percent: float, noise_percent: float, years: float) -> str:
    """Flag a change that is beyond even old age. Of one that only ageing could explain, nothing can be said."""
    oldest = years * (OLD_FLUID_SLOPE if measure.abnormal == "high" else OLD_TISSUE_SLOPE)
    by_noise = flag_change(percent, noise_percent, 0.0)
    agreed = isfinite(years) and by_noise == flag_change(percent, noise_percent, oldest)
    return by_noise if agreed or by_noise == "normal" else ""


def _widening(link: Link) -> float:
    pair = link.pair
    return link.widening * (quality_factor(pair.mismatch_mm, pair.voxel_mm) if pair and pair.measured else 1)


def _change(measure: Measure, earlier: Timepoint, later: Timepoint, link: Link) -> tuple[float, float]:
    """Return a measure's log ratio, or NaN, and its limit of noise in percent."""
    if measure == OCCUPANCY:
        return _occupancy_change(earlier, later, link)
    before, after = (visit.values.get(measure, nan) for visit in (earlier, later))
    if not (before > 0 and after > 0) or (link.pair and not link.pair.measured):
        return nan, nan
    if link.pair and measure.kind == VOLUME.kind:
        size = (before * after) ** 0.5
        return link.pair.log_ratios.get(measure.name, nan), _widening(link) * volume_limit(measure, size)
    limit = _widening(link) * own_limit(measure) + blur_allowance(measure, earlier.sharpness - later.sharpness)
    return (float(np.log(after / before)), limit) if link.comparable else (nan, nan)


def _occupancy_change(earlier: Timepoint, later: Timepoint, link: Link) -> tuple[float, float]:
    parts = (HIPPOCAMPUS, *HORNS)
    ratios, limits = np.array([_change(part, earlier, later, link) for part in parts]).T
    if not np.isfinite(ratios).all():
        return nan, nan
    sizes = np.sqrt([earlier.values[part] * later.values[part] for part in parts])
    before, after = (occupancy(own[0], own[1:].sum()) for own in (sizes * np.exp(way * ratios / 2) for way in (-1, 1)))
    return float(np.log(after / before)), sizes[1:].sum() / sizes.sum() * hypot(limits[0], limits[1:].mean())


def _cautions(link: Link) -> Iterator[str]:
    if pair := link.pair:
        if not pair.alike:
            yield OVERRULED if pair.measured else WITHHELD
        if pair.measured and not isfinite(pair.skull_ratio):
            yield NO_SKULL
        if abs(pair.skull_ratio - 1) > NOTABLE_DRIFT:
            yield f"the skull's volume differs by {pair.skull_ratio - 1:+.1%}, which is taken for the scanner's scale"
    yield from link.cautions
