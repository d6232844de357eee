"""Flow warped from the ASL grid to other spaces, and averaged over regions. What was not measured stays NaN."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.perfusion.result import Perfusion
from bids_app.templates.structures import REGIONS, labels_of

Tissue = Literal["GM", "WM"]

LEAST_KNOWN = 0.5  # the share of an interpolated value's weight that must come from measured voxels
LEAST_COVERAGE = 0.1  # of a region that gets a value
LEAST_CORRECTED = 0.5  # of the covered part of a region, for a value after partial volume correction
LEAST_GREY, LEAST_WHITE = 0.2, 0.5  # shares that make an atlas's region one of grey, or else of white, matter
_ROLES: dict[Tissue, int] = {"GM": 0, "WM": 1}


@dataclass(frozen=True)
class RegionalFlow:
    """Means over the region's `tissue`, each voxel weighted by its share of it. Flows are in mL/100 g/min."""

    tissue: Tissue | None
    cbf: float = np.nan
    cbf_pvc: float = np.nan  # after partial volume correction
    cbf_relative: float = np.nan  # `cbf_pvc` over that of all grey matter
    coverage: float = np.nan  # the share of the region's tissue that has a flow


def warp_flow(flow: Volume, grid: Grid, to_asl: Transform) -> Volume:
    """Warp `flow` onto `grid`, whose points `to_asl` maps. Missing voxels neither spread nor count as zero."""
    return Volume(_known_values(resample(flow.with_data(_with_weights(flow.data)), grid, to_asl).data), grid.affine)


def _with_weights(data: np.ndarray) -> np.ndarray:
    return np.stack([np.nan_to_num(data), np.isfinite(data)], axis=-1, dtype=np.float32)


def _known_values(weighted: np.ndarray) -> np.ndarray:
    totals, weights = weighted[..., 0], weighted[..., 1]
    return np.divide(totals, weights, out=np.full(totals.shape, np.nan, np.float32), where=weights >= LEAST_KNOWN)


class RegionalFlows:
    """The flow at each voxel of tissue of the T1w, ready to be averaged over any labelling of it."""

    def __init__(self, perfusion: Perfusion, gm: Volume, wm: Volume) -> None:
        self._absolute = perfusion.absolute
        self._samples = {
            "GM": _TissueSamples(gm, perfusion.cbf, perfusion.gm_cbf, perfusion.t1w_to_asl),
            "WM": _TissueSamples(wm, perfusion.cbf, perfusion.wm_cbf, perfusion.t1w_to_asl),
        }
        self._all_grey = self._samples["GM"].terms.sum(axis=1, dtype=float)

    def of_structures(self, labels: Volume) -> dict[str, RegionalFlow]:
        """Return the flow of all grey and all white matter, and then of each built-in region that holds tissue."""
        grey, white = set(labels_of("cortex", "deep_grey", "cerebellar_grey")), set(labels_of("white"))
        sums = {tissue: samples.by_label(labels) for tissue, samples in self._samples.items()}
        rows = self._totals()
        for name, members in REGIONS.items():
            tissue: Tissue = "GM" if grey.intersection(members) else "WM"
            if (grey | white).intersection(members):
                rows[name] = self._row(tissue, _sum_over(sums[tissue], members))
        return rows

    def of_atlas(self, labels: Volume, regions: Mapping[str, Sequence[int]]) -> dict[str, RegionalFlow]:
        """Return the flow of all grey and all white matter, and then of each of `regions`, on any grid in the T1w's
        space.
        """
        sums = {tissue: samples.by_label(labels) for tissue, samples in self._samples.items()}
        numbers, counts = np.unique(labels.data, return_counts=True)
        sizes_ml = dict(zip(numbers.tolist(), counts * labels.grid.voxel_ml, strict=True))
        rows = self._totals()
        for name, members in regions.items():
            grey, white = (_sum_over(sums[tissue], members) for tissue in _ROLES)
            size = sum(sizes_ml.get(member, 0.0) for member in members)
            if grey[0] > LEAST_GREY * size:
                rows[name] = self._row("GM", grey)
            else:
                rows[name] = self._row("WM", white) if white[0] > LEAST_WHITE * size else RegionalFlow(None)
        return rows

    def _totals(self) -> dict[str, RegionalFlow]:
        all_white = self._samples["WM"].terms.sum(axis=1, dtype=float)
        return {"total_gm": self._row("GM", self._all_grey), "total_wm": self._row("WM", all_white)}

    def _row(self, tissue: Tissue, sums: np.ndarray) -> RegionalFlow:
        coverage, cbf, corrected = _means(sums)
        overall = _means(self._all_grey)[2]
        relative = corrected / overall if overall > 0 else np.nan
        if not self._absolute:
            cbf = corrected = np.nan
        return RegionalFlow(tissue, cbf, corrected, relative, coverage)


class _TissueSamples:
    """The sums that regional means need, at each voxel of one tissue.

    `terms` is (5, voxels): mL of tissue; mL with a flow; their product; and the last two for corrected flow.
    """

    def __init__(self, tissue: Volume, cbf: Volume, corrected: Volume, to_asl: np.ndarray) -> None:
        present = tissue.data > 0.05  # less adds nothing to a mean
        self._voxels, self._affine = np.argwhere(present).astype(np.float32), tissue.affine
        points = apply_matrix((np.linalg.inv(cbf.affine) @ to_asl @ tissue.affine).astype(np.float32), self._voxels)
        terms = [tissue.data[present] * np.float32(tissue.grid.voxel_ml)]
        for image in (cbf, corrected):
            values = _known_values(interpolate(_with_weights(image.data), points))
            known = np.isfinite(values)
            terms += [terms[0] * known, terms[0] * np.where(known, values, 0)]
        self.terms = np.stack(terms)

    def by_label(self, labels: Volume) -> dict[int, np.ndarray]:
        points = apply_matrix((np.linalg.inv(labels.affine) @ self._affine).astype(np.float32), self._voxels)
        found = interpolate(labels.data, points, order=0)
        numbers = np.unique(found)
        index = np.searchsorted(numbers, found)
        sums = np.column_stack([np.bincount(index, term, len(numbers)) for term in self.terms])
        return dict(zip(numbers.tolist(), sums, strict=True))


def _sum_over(sums: dict[int, np.ndarray], members: Sequence[int]) -> np.ndarray:
    return sum((sums[member] for member in members if member in sums), np.zeros(5))


def _means(sums: np.ndarray) -> tuple[float, float, float]:
    """Return coverage, flow and corrected flow from the sums of `_TissueSamples.terms`."""
    tissue, covered, flow, corrected, corrected_flow = sums.tolist()
    coverage = covered / tissue if tissue else np.nan
    if not coverage >= LEAST_COVERAGE:
        return coverage, np.nan, np.nan
    return coverage, flow / covered, corrected_flow / corrected if corrected >= LEAST_CORRECTED * covered else np.nan
