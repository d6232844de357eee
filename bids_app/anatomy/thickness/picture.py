"""The thickness image, as a participant's report shows it."""

import numpy as np

from bids_app.figures import colours
from bids_app.figures.backdrop import THREE_PLANES, Backdrop
from bids_app.figures.finished import ColourBar, Picture
from bids_app.imaging.volume import Volume

SCALE_MM = (1.0, 4.0)
METHODS = (
    "Cortical thickness was measured from intensity profiles along the normals of the grey-white surface, with "
    "touching banks of a sulcus divided at its darkest point, and averaged over each Desikan-Killiany-Tourville parcel."
)


def thickness_picture(head: Backdrop, thickness: Volume, width: int) -> Picture:
    """Draw the thickness image over the anatomy."""
    montage = head.montage(THREE_PLANES, width)
    canvas, (low, high) = head.canvas(montage), SCALE_MM
    known = montage.sample(thickness.with_data(thickness.data > 0))
    shown = known > 0.5
    values = montage.sample(thickness)[shown] / known[shown]
    canvas.paint(shown, colours.shades(colours.VIRIDIS, (values - low) / (high - low)), opacity=0.85)
    caption = "The colour should fill the cortex. It is thinnest behind the central sulcus and around the calcarine."
    bar = ColourBar("Thickness (mm)", np.linspace(low, high, 4), colours.VIRIDIS)
    return Picture("Cortical thickness", caption, canvas.jpeg(), bar=bar)
