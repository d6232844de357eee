"""What the reports show of a T1w scan: its pictures, its metrics and its method. A `width` is in pixels."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from bids_app.anatomy.outputs.stored import PREPROC, StoredAnatomy
from bids_app.anatomy.thickness import picture as thickness
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import Record, tool_name
from bids_app.derivatives.regions import BUILT_IN
from bids_app.figures import colours
from bids_app.figures.backdrop import SKULL_FRAME_MM, THREE_PLANES, Backdrop, Layout
from bids_app.figures.finished import Picture
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL, Cut, Montage
from bids_app.figures.words import listed
from bids_app.imaging.threads import together
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume
from bids_app.io.images import read_volume
from bids_app.templates.builtin import label_table
from bids_app.templates.structures import LOBES, STRUCTURES, both_sides, labels_of

SKULL_PLANES: Layout = [{AXIAL: (-16, 28), CORONAL: (-36,), SAGITTAL: (-30, 3)}]
TWO_ROWS: Layout = [{AXIAL: (-18, 4, 24, 48)}, {CORONAL: (8, -22, -58), SAGITTAL: (-27,)}]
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


REGISTRATIONS = {
    "native": "an affine and then a diffeomorphic transform that maximises local correlation",
    "ants": "ANTs' symmetric normalisation (Avants et al., 2008)",
}

BIASES = {"polynomial": "a smooth fitted field", "n4": "N4 (Tustison et al., 2010)"}
RULE_BASED_VERSION = "0.2.0"  # of the volumes, before networks took part; its results can still be described
METHODS_HEADING = "Brain volumes"
METRICS = {  # entries of the QC file, each with its heading and decimals
    "SNR": ("Signal to noise", 1),
    "CNR": ("Contrast to noise", 1),
    "BackgroundArtefact": ("Ghosting", 2),
    "Ringing": ("Ringing, %", 1),
    "Sharpness": ("Sharpness", 2),
    "BiasRange": ("Bias range", 2),
    "TemplateFit": ("Fit to the template", 2),
    "Coverage": ("Coverage", 2),
}
USUAL = {  # the range of about 19 in 20 of 146 real heads from seven sources
    "SNR": (25, 60),
    "CNR": (4.5, 10),
    "BackgroundArtefact": (0, 0.03),
    "Ringing": (0, 1.7),
    "Sharpness": (0.66, 0.72),
    "BiasRange": (1.1, 2.2),
    "TemplateFit": (0.83, 0.87),
    "Coverage": (1, 1),
}


def backdrop(prefix: Path) -> Backdrop:
    """Read the maps of the T1w scan with this output prefix, for pictures to be drawn on."""
    anatomy = StoredAnatomy(prefix)
    around = Grid.around(anatomy.icv_mask.grid.corners, 1.0, SKULL_FRAME_MM).corners

    def with_skull(scan: Volume) -> Volume:
        upright = scan.reoriented()
        return upright.crop(upright.grid.box_around(around))

    t1w, warp, gm, wm, labels = together(
        lambda: read_volume(derivative(prefix, f"{PREPROC}.nii.gz"), part=with_skull),
        *(partial(getattr, anatomy, name) for name in ("template_to_scan", "gm", "wm", "labels")),
    )
    field = warp.displacement and warp.displacement.with_data(np.ascontiguousarray(warp.displacement.data))
    return Backdrop(t1w, anatomy.icv_mask, gm, wm, labels, Transform(warp.matrix, field))


def picture_count(record: Record) -> int:
    return 5 + len(_thickness_images(record)) + len(_atlases(record))


def pictures(record: Record, head: Backdrop, width: int) -> list[Picture]:
    """Draw the pictures by which a reader judges the result."""
    stored = StoredAnatomy(record.prefix)
    drawn = together(
        lambda: [hippocampus_picture(head, width)],
        lambda: [intracranial_picture(head, width)],
        lambda: segmentation_pictures(head, width),
        lambda: [thickness.thickness_picture(head, _on_maps(path, head), width) for path in _thickness_images(record)],
        lambda: [template_picture(head, width)],
        lambda: [atlas_picture(head, stored.segmentation(name).labels, name, width) for name in _atlases(record)],
    )
    return list(chain.from_iterable(drawn))


def methods(records: Sequence[Record]) -> Iterator[str]:
    """Yield the sentences of the methods text for these results."""
    used = [record.parameters for record in records]
    yield (
        f"T1-weighted scans were processed with {tool_name(records)}, "
        "following Schmitter et al., 2015. Each was registered to the ICBM152 2009c symmetric template (Fonov et al., "
        f"2011) by {listed((REGISTRATIONS[m['registration']] for m in used), 'or')}, and corrected for intensity "
        f"bias with {listed((BIASES[m['bias']] for m in used), 'or')}. The intracranial cavity was divided into "
        "grey matter, white matter and CSF, and parcelled with the CerebrA atlas (Manera et al., 2020) and the scan's "
        "own intensities."
    )
    if any(record.methods["volume"] != RULE_BASED_VERSION for record in records):
        yield (
            "The intracranial boundary and the deep structures were located by small neural networks, fitted to "
            "model-labelled scans of the IXI dataset."
        )
    if any(map(_thickness_images, records)):
        yield thickness.METHODS
    atlases = {name for record in records for name in _atlases(record)}
    if "multiatlas" in atlases:
        yield "Scans were also labelled by multi-atlas fusion."
    if others := sorted(atlases - {"multiatlas"}):
        yield f"Further atlases came from TemplateFlow: {listed(others)}."
    if any(record.qc["SkullStripped"] for record in records):
        yield "The intracranial volume of skull-stripped scans is an estimate."


def _on_maps(path: Path, head: Backdrop) -> Volume:
    return read_volume(path, part=lambda whole: whole.part_on(head.labels.grid))


def _thickness_images(record: Record) -> list[Path]:
    """Return the path of the scan's thickness image, which one with coarse voxels lacks."""
    path = derivative(record.prefix, "desc-cortex_thickness.nii.gz")
    return [path] * (path.name in record.provenance["Outputs"])


def _atlases(record: Record) -> list[str]:
    return [name for name in record.qc.get("Segmentations", ()) if name != BUILT_IN]


def intracranial_picture(head: Backdrop, width: int) -> Picture:
    montage = head.montage(SKULL_PLANES, width, SKULL_FRAME_MM)
    canvas = head.canvas_with_skull(montage)
    canvas.outline(head.icv_mask(montage), colours.YELLOW, 2 * head.smoothing_mm)
    caption = "The line should follow the inside of the skull, and cut off no brain. The face is blacked out."
    return Picture("Intracranial mask", caption, canvas.jpeg(), {"Intracranial cavity": colours.YELLOW}, key=True)


def segmentation_pictures(head: Backdrop, width: int) -> list[Picture]:
    montage = head.montage(TWO_ROWS, width)
    tissues, white = head.canvas(montage), montage.sample(head.wm)
    structures, labels = tissues.copy(), montage.sample(head.labels, order=0)
    tissues.outline(white + montage.sample(head.gm) > 0.5, colours.ORANGE)
    tissues.outline(white > 0.5, colours.BLUE)
    for lobe, colour in LOBE_COLOURS.items():
        structures.tint(_among(labels, [part.label for part in STRUCTURES if part.lobe == lobe]), colour)
    for colour, members in OUTLINED.values():
        structures.outline(_among(labels, members), colour, head.smoothing_mm)
    lobes = {f"{lobe.capitalize()} cortex": colour for lobe, colour in LOBE_COLOURS.items()}
    return [
        Picture(
            "Tissues",
            "Grey matter lies between the two lines.",
            tissues.jpeg(),
            {"Edge of the brain": colours.ORANGE, "Edge of white matter": colours.BLUE},
            key=True,
        ),
        Picture(
            "Structures",
            "Lobes are shaded, and deep structures outlined.",
            structures.jpeg(),
            lobes | {name: colour for name, (colour, _) in OUTLINED.items()},
        ),
    ]


def atlas_picture(head: Backdrop, labels: Volume, name: str, width: int) -> Picture:
    montage = head.montage(THREE_PLANES, width)
    canvas, numbers = head.canvas(montage), montage.sample(labels, order=0)
    labelled = numbers > 0
    canvas.paint(labelled, colours.shades(colours.VIRIDIS, numbers[labelled] * GOLDEN_STEP % 1), opacity=0.5)
    return Picture(
        f"Atlas {name}", "Each region has a shade of its own, which should follow the anatomy.", canvas.jpeg()
    )


def hippocampus_picture(head: Backdrop, width: int) -> Picture:
    low, high = head.box(_among(head.labels.data, both_sides("hippocampus")), CLOSE_UP_MARGIN_MM, step_mm=1)
    positions = np.linspace(high[1], low[1], np.prod(CLOSE_UPS) + 2)[1:-1].reshape(CLOSE_UPS)
    montage = Montage.of([[Cut(CORONAL, y, low, high) for y in row] for row in positions], width).moved(
        head.from_upright
    )
    canvas, labels = head.canvas(montage), montage.sample(head.labels, order=0)
    outlined = {
        "Temporal horn": (colours.SKY, HORN),
        "Amygdala": (colours.PURPLE, both_sides("amygdala")),
        "Hippocampus": OUTLINED["Hippocampus"],
    }
    for colour, members in outlined.values():
        canvas.outline(_among(labels, members), colour, head.smoothing_mm, bold=True)
    caption = "Coronal slices, from front to back. The hippocampus should hold neither dark fluid nor white matter."
    return Picture(
        "Hippocampi", caption, canvas.jpeg(), {name: colour for name, (colour, _) in outlined.items()}, key=True
    )


def template_picture(head: Backdrop, width: int) -> Picture:
    template = Backdrop.of_template()
    montage = template.montage(THREE_PLANES, width)
    canvas = head.canvas(montage.warped(head.from_template))
    canvas.outline(montage.sample(template.wm) > 0.5, colours.BLUE)
    canvas.outline(_among(montage.sample(template.labels, order=0), labels_of("ventricle")), colours.YELLOW, 0.5)
    legend = {"The template's white matter": colours.BLUE, "The template's ventricles": colours.YELLOW}
    caption = "The scan, warped to the template. The lines should follow its ventricles and main folds."
    return Picture("Fit to the template", caption, canvas.jpeg(), legend)


def _among(labels: np.ndarray, members: Sequence[int]) -> np.ndarray:
    return label_table(members).take(labels)
