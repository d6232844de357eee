"""What a person's report shows of their scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bids_app.figures import colours
from bids_app.figures.backdrop import Backdrop
from bids_app.figures.finished import Chart, ColourBar, Picture
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL
from bids_app.quantities import QUANTITIES
from bids_app.templates.structures import LABELS, STRUCTURES

TOP_Z = 3.0


def score_picture(head: Backdrop, z: Mapping[str, float], quantity: str, width: int) -> Picture:
    """Colour each structure by its z-score. Names in `z` that are no structure are passed over."""
    table = np.full(max(LABELS.values()) + 1, np.nan, np.float32)
    for part in STRUCTURES:
        if part.kind not in ("white", "csf"):
            table[part.label] = z.get(part.name, np.nan)
    montage = head.montage([{AXIAL: (-18, 6, 40), CORONAL: (-20,), SAGITTAL: (-27,)}], width)
    canvas, scores = head.canvas(montage), table[montage.sample(head.labels, order=0)]
    scored = np.isfinite(scores)
    canvas.tint(~scored, colours.BLACK)
    canvas.paint(scored, colours.shades(colours.DIVERGING, 0.5 + scores[scored] / (2 * TOP_Z)), opacity=1.0)
    caption = f"Blue regions have less {quantity} than is usual for this age, and red ones more."
    bar = ColourBar("z-score", np.arange(-TOP_Z, TOP_Z + 1), colours.DIVERGING)
    return Picture(f"Regional {quantity} against the norms", caption, canvas.jpeg(), bar=bar)


def age_chart(rows: Mapping[str, Mapping[str, Any]], sidecar: Mapping[str, Any]) -> Chart | None:
    """Draw a scan's main measures on their centile curves, from what `read_scan_scores` gave."""
    curves, age = sidecar.get("Curves"), sidecar["Covariates"].get("age")
    if not curves or age is None:
        return None
    from bids_app.norms.section.charts import AgePanel, person_against_age  # Matplotlib is slow to import

    panels = [
        AgePanel(
            name, rows[name]["units"], *(np.array(curves[name][key], float) for key in ("Ages", "Bands", "Adjusted"))
        )
        for quantity in QUANTITIES.values()
        for name in quantity.curve_measures
        if name in curves
    ]
    return person_against_age(panels, age)
