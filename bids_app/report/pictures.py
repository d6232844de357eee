"""The pictures by which a scan's result is judged. `width` is in pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bids_app.imaging.volume import Volume
from bids_app.report import colours
from bids_app.report.backdrop import Backdrop, Layout
from bids_app.report.slices import AXIAL, CORONAL, SAGITTAL, Canvas, Cut, Sheet
from bids_app.templates.structures import LABELS, LOBES, STRUCTURES, both_sides, labels_of

THREE_PLANES: Layout = [{AXIAL: (-16, 20), CORONAL: (-20,), SAGITTAL: (-30, 3)}]
TWO_ROWS: Layout = [{AXIAL: (-18, 4, 24, 48)}, {CORONAL: (8, -22, -58), SAGITTAL: (-27,)}]
AXIAL_ROW: Layout = [{AXIAL: (-22, -4, 12, 28, 44, 58)}]
CLOSE_UPS, CLOSE_UP_MARGIN_MM = (3, 3), np.array([12.0, 0.0, 7.0])  # rows and columns
HORN = both_sides("inferior_lateral_ventricle")
OUTLINED = {
    "Ventricles": (colours.SKY, labels_of("ventricle")),
    "Thalamus": (colours.BLACK, both_sides("thalamus")),
    "Caudate, pallidum": (colours.GREEN, (*both_sides("caudate"), *both_sides("pallidum"))),
    "Putamen, amygdala": (colours.PURPLE, (*both_sides("putamen"), *both_sides("amygdala"))),
    "Hippocampus": (colours.YELLOW, both_sides("hippocampus")),
}
LOBE_COLOURS = dict(zip(LOBES, (colours.BLUE, colours.ORANGE, colours.GREEN, colours.VERMILION), strict=True))
GOLDEN_STEP = (5**0.5 - 1) / 2  # keeps the shades of consecutive labels far apart
TOP_FLOW, TOP_RELATIVE_FLOW, TOP_Z = 100.0, 2.0, 3.0


@dataclass(frozen=True)
class ColourBar:
    label: str
    ticks: np.ndarray  # evenly spaced, from end to end
    scale: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Picture:
    title: str
    caption: str
    jpeg: bytes
    legend: Mapping[str, str] = field(default_factory=dict)  # name to colour
    bar: ColourBar | None = None


def cavity_picture(head: Backdrop, width: int) -> Picture:
    sheet = head.sheet(THREE_PLANES, width)
    canvas = head.canvas(sheet)
    canvas.outline(head.cavity(sheet), colours.YELLOW, 2 * _smoothing(head))
    caption = "The line should follow the inside of the skull, and cut off no brain."
    return Picture("Intracranial mask", caption, canvas.jpeg(), {"Intracranial cavity": colours.YELLOW})


def segmentation_pictures(head: Backdrop, width: int) -> list[Picture]:
    sheet = head.sheet(TWO_ROWS, width)
    tissues, white = head.canvas(sheet), sheet.sample(head.wm)
    structures, labels = tissues.copy(), sheet.sample(head.labels, order=0)
    tissues.outline(white + sheet.sample(head.gm) > 0.5, colours.ORANGE)
    tissues.outline(white > 0.5, colours.BLUE)
    for lobe, colour in LOBE_COLOURS.items():
        structures.tint(_among(labels, [part.label for part in STRUCTURES if part.lobe == lobe]), colour)
    for colour, members in OUTLINED.values():
        structures.outline(_among(labels, members), colour, _smoothing(head))
    lobes = {f"{lobe.capitalize()} cortex": colour for lobe, colour in LOBE_COLOURS.items()}
    return [
        Picture(
            "Tissues",
            "Grey matter lies between the two lines.",
            tissues.jpeg(),
            {"Edge of the brain": colours.ORANGE, "Edge of white matter": colours.BLUE},
        ),
        Picture(
            "Structures",
            "Lobes are shaded, and deep structures outlined.",
            structures.jpeg(),
            lobes | {name: colour for name, (colour, _) in OUTLINED.items()},
        ),
    ]


def atlas_picture(head: Backdrop, labels: Volume, name: str, width: int) -> Picture:
    sheet = head.sheet(THREE_PLANES, width)
    canvas, numbers = head.canvas(sheet), sheet.sample(labels, order=0)
    labelled = numbers > 0
    canvas.paint(labelled, colours.shades(colours.VIRIDIS, numbers[labelled] * GOLDEN_STEP % 1), opacity=0.5)
    return Picture(
        f"Atlas {name}", "Each region has a shade of its own, which should follow the anatomy.", canvas.jpeg()
    )


def hippocampus_picture(head: Backdrop, width: int) -> Picture:
    low, high = head.box(_among(head.labels.data, both_sides("hippocampus")), CLOSE_UP_MARGIN_MM, step_mm=1)
    positions = np.linspace(high[1], low[1], np.prod(CLOSE_UPS) + 2)[1:-1].reshape(CLOSE_UPS)
    sheet = Sheet.of([[Cut(CORONAL, y, low, high) for y in row] for row in positions], width).moved(head.from_upright)
    canvas, labels = head.canvas(sheet), sheet.sample(head.labels, order=0)
    outlined = {
        "Temporal horn": (colours.SKY, HORN),
        "Amygdala": (colours.PURPLE, both_sides("amygdala")),
        "Hippocampus": OUTLINED["Hippocampus"],
    }
    for colour, members in outlined.values():
        canvas.outline(_among(labels, members), colour, _smoothing(head), bold=True)
    caption = "Coronal slices, from front to back. The hippocampus should hold neither dark fluid nor white matter."
    return Picture("Hippocampi", caption, canvas.jpeg(), {name: colour for name, (colour, _) in outlined.items()})


def template_picture(head: Backdrop, width: int) -> Picture:
    template = Backdrop.of_template()
    sheet = template.sheet(THREE_PLANES, width)
    canvas = head.canvas(sheet.warped(head.from_template))
    canvas.outline(sheet.sample(template.wm) > 0.5, colours.BLUE)
    canvas.outline(_among(sheet.sample(template.labels, order=0), labels_of("ventricle")), colours.YELLOW, 0.5)
    legend = {"The template's white matter": colours.BLUE, "The template's ventricles": colours.YELLOW}
    caption = "The scan, warped to the template. The lines should follow its ventricles and main folds."
    return Picture("Fit to the template", caption, canvas.jpeg(), legend)


def flow_picture(head: Backdrop, flow: Volume, to_asl: np.ndarray, absolute: bool, width: int) -> Picture:
    """`to_asl` maps the backdrop's world points to those of `flow`."""
    sheet = head.sheet(AXIAL_ROW, width)
    canvas, in_asl = head.canvas(sheet), sheet.moved(to_asl)
    known = in_asl.sample(flow.with_data(np.isfinite(flow.data)))
    shown = (known > 0.5) & (sheet.sample(head.gm) + sheet.sample(head.wm) > 0.3)
    values = in_asl.sample(flow.with_data(np.nan_to_num(flow.data)))[shown] / known[shown]
    top, units = (TOP_FLOW, "mL/100 g/min") if absolute else (TOP_RELATIVE_FLOW, "grey matter's mean is 1")
    canvas.paint(shown, colours.shades(colours.VIRIDIS, values / top), opacity=0.85)
    caption = (
        "Before partial volume correction. Flow should follow the cortex; fluid, and parts not measured, stay grey."
    )
    return Picture(
        "Blood flow", caption, canvas.jpeg(), bar=ColourBar(f"Flow ({units})", np.linspace(0, top, 5), colours.VIRIDIS)
    )


def alignment_picture(head: Backdrop, reference: Volume, to_asl: np.ndarray, width: int) -> Picture:
    sheet = head.sheet(THREE_PLANES, width)
    cavity = head.cavity(sheet)
    canvas = Canvas(sheet, sheet.moved(to_asl).sample(reference), cavity)
    canvas.outline(cavity, colours.SKY, _smoothing(head))
    canvas.outline(sheet.sample(head.wm) > 0.5, colours.ORANGE)
    legend = {"Intracranial cavity": colours.SKY, "White matter": colours.ORANGE}
    return Picture("Alignment", "The ASL scan's own image, under the anatomy's outlines.", canvas.jpeg(), legend)


def score_picture(head: Backdrop, z: Mapping[str, float], quantity: str, width: int) -> Picture:
    """`z` is by the name of a structure; other names are passed over."""
    table = np.full(max(LABELS.values()) + 1, np.nan, np.float32)
    for part in STRUCTURES:
        if part.kind not in ("white", "csf"):
            table[part.label] = z.get(part.name, np.nan)
    sheet = head.sheet([{AXIAL: (-18, 6, 40), CORONAL: (-20,), SAGITTAL: (-27,)}], width)
    canvas, scores = head.canvas(sheet), table[sheet.sample(head.labels, order=0)]
    scored = np.isfinite(scores)
    canvas.tint(~scored, colours.BLACK)
    canvas.paint(scored, colours.shades(colours.DIVERGING, 0.5 + scores[scored] / (2 * TOP_Z)), opacity=1.0)
    caption = f"Blue regions have less {quantity} than is usual for this age, and red ones more."
    bar = ColourBar("z-score", np.arange(-TOP_Z, TOP_Z + 1), colours.DIVERGING)
    return Picture(f"Regional {quantity} against the norms", caption, canvas.jpeg(), bar=bar)


def _among(labels: np.ndarray, members: Sequence[int]) -> np.ndarray:
    return np.isin(np.arange(max(LABELS.values()) + 1), members)[labels]


def _smoothing(head: Backdrop) -> float:
    """Enough to round the corners of voxels, and to keep a structure that is one voxel wide."""
    return 0.45 * float(head.labels.grid.spacing.min())
