"""One person's head as it lies in the scanner, on a lattice finer than the scan, and the truth about it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from bids_app.anatomy.volumes import ROWS
from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, scaling
from bids_app.simulate.people import Brain, PlannedVisit, brain_of
from bids_app.simulate.phantom import CODES, FLUID, LEVELS, NUMBERS, load_phantom
from bids_app.simulate.thickness import true_thickness
from bids_app.templates.structures import LABELS, STRUCTURES

FIELD_OF_VIEW_MM, CENTRE_MM = np.array([184.0, 224.0, 184.0]), np.array([0.0, -16.0, 12.0])
POSE_DEGREES, POSE_MM = np.array([5.0, 2.5, 2.5]), 2.5  # standard deviations; people nod more than they turn
ASPECT_SPREAD = 0.03
SHAPE_MM = ((22.0, 1.6), (6.0, 0.6))  # each random deformation's smoothness, and its displacement along an axis
SQUARINGS = 5


@dataclass(frozen=True, eq=False)
class SimulatedHead:
    """One person's head on a fine lattice.

    Each point of the lattice is of one structure. The scans average it, and the truth counts it.
    """

    codes: Volume  # the phantom's
    points_per_voxel: int  # along an axis of the T1w
    structure: np.ndarray  # `CODES`: the index in `NUMBERS` of what each code is in this person
    brain: Brain

    def table(self, values: np.ndarray, outside: np.ndarray | float = 0.0) -> np.ndarray:
        """Return a value for each code, from one for each of `STRUCTURES` and one for each level outside the
        intracranial mask.
        """
        table = np.append(0, values)[self.structure].astype(np.float32)
        table[0] = outside
        return table.ravel()

    def labels(self) -> Volume:
        """Return the true labels on the T1w's grid: the structure of the lattice point nearest each voxel's centre."""
        return self._labels_every(self.points_per_voxel)

    def thickness(self) -> dict[str, float]:
        """Return each region's true cortical thickness in mm."""
        return true_thickness(self._labels_every(max(int(1 / self.codes.grid.spacing[0]), 1)))  # the phantom has 1 mm

    def _labels_every(self, step: int) -> Volume:
        codes = self.codes.data[step // 2 :: step, step // 2 :: step, step // 2 :: step]
        return Volume(NUMBERS[self.structure].ravel()[codes], self.codes.affine @ scaling(step, (step - 1) / 2))

    def truth(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return each region's true volume in mL, and the mean flow of each that holds tissue, in mL/100 g/min."""
        points = sum(np.bincount(plane.ravel(), minlength=self.structure.size) for plane in self.codes.data)
        ml = np.bincount(self.structure.ravel(), points, len(NUMBERS))[1:] * self.codes.grid.voxel_ml
        rows = {name: np.isin(NUMBERS[1:], members) for name, members in ROWS.items()}
        perfused = {name: ml * row * (self.brain.flow > 0) for name, row in rows.items() if name != "icv"}
        return (
            {name: float(ml[row].sum()) for name, row in rows.items()},
            {name: float(part @ self.brain.flow / part.sum()) for name, part in perfused.items() if part.any()},
        )


def make_head(visit: PlannedVisit, voxel_mm: float, random: np.random.Generator) -> SimulatedHead:
    """Build a person's head at one visit. `random` decides the pose; the rest follows from the person and their age."""
    phantom, brain, own = load_phantom(), brain_of(visit), visit.lasting(2)
    aspect = own.normal(0, ASPECT_SPREAD, 3)
    size = np.cbrt(brain.icv_ml / phantom.icv_ml) * np.exp(aspect - aspect.mean())
    field = phantom.inflow.grid
    shape = np.stack([sum(mm * smooth_noise(field, width, own) for width, mm in SHAPE_MM) for _ in range(3)], axis=-1)
    widened = _flow_along(phantom.inflow, brain.ventricle_growth - 1)
    to_phantom = Transform(displacement=Volume(shape, field.affine)).followed_by(widened, field)
    pose = random_move(random, POSE_DEGREES, POSE_MM)

    points_per_voxel = max(round(voxel_mm), 1)
    spacing, points = voxel_mm / points_per_voxel, np.ceil(FIELD_OF_VIEW_MM / voxel_mm).astype(int) * points_per_voxel
    lattice = Grid(tuple(points.tolist()), scaling(spacing, CENTRE_MM - spacing * (points - 1) / 2))
    codes = resample(phantom.codes, lattice, to_phantom.after(scaling(1 / size) @ pose), order=0, fill=None)
    return SimulatedHead(codes, points_per_voxel, _after_loss(brain.loss), brain)


def random_move(random: np.random.Generator, degrees: np.ndarray | float, mm: float) -> np.ndarray:
    """Return a rigid 4 x 4 matrix, with these standard deviations about and along each axis."""
    matrix = scaling(1.0, random.normal(0, mm, 3))
    matrix[:3, :3] = Rotation.from_rotvec(random.normal(0, degrees, 3), degrees=True).as_matrix()
    return matrix


def smooth_noise(grid: Grid, sigma_mm: float, random: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise on `grid` with that smoothness, and a standard deviation of about 1."""
    knots = Grid.around(grid.corners, sigma_mm, margin_mm=3 * sigma_mm)
    noise = gaussian(random.standard_normal(knots.shape, np.float32), 1.0) * np.float32((4 * np.pi) ** 0.75)
    return resample(Volume(noise, knots.affine), grid).data


def _flow_along(velocity: Volume, time: float) -> Transform:
    """Integrate a velocity field by scaling and squaring, which does not fold where one long step would."""
    moved = Transform(displacement=velocity.with_data(velocity.data * np.float32(time / 2**SQUARINGS)))
    for _ in range(SQUARINGS):
        moved = moved.followed_by(moved, velocity.grid)
    return moved


def _after_loss(loss: np.ndarray) -> np.ndarray:
    index = {int(number): at for at, number in enumerate(NUMBERS)}
    structure = np.broadcast_to(np.arange(len(NUMBERS))[:, None, None], CODES).copy()
    for part, share in zip(STRUCTURES, loss, strict=True):
        horn = LABELS.get(f"{part.name.partition('_')[0]}_inferior_lateral_ventricle", FLUID)
        structure[index[part.label], :, : round(share * LEVELS)] = [[index[FLUID]], [index[horn]]]
    return structure
