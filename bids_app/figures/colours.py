"""Colours that readers with any common colour blindness can tell apart."""

import numpy as np
from PIL.ImageColor import getrgb

# Okabe and Ito's palette.
ORANGE, SKY, GREEN, YELLOW = "#e69f00", "#56b4e9", "#009e73", "#f0e442"
BLUE, VERMILION, PURPLE = "#0072b2", "#d55e00", "#cc79a7"
WINE = "#882255"  # from Paul Tol's muted palette, for an eighth series that shows as a thin line
GREY, BLACK = "#7a828c", "#000000"
SERIES = (VERMILION, BLUE, GREEN, PURPLE, ORANGE, SKY, BLACK)
MARKERS = "o^sDvPX"  # so that no series is told by its colour alone

VIRIDIS = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
DIVERGING = ("#053061", "#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b", "#67001f")  # from ColorBrewer's RdBu


def shades(scale: tuple[str, ...], share: np.ndarray | float) -> np.ndarray:
    """Return the uint8 colours (..., 3) at shares from 0 to 1 of a scale; beyond it, those of its ends."""
    stops, channels = np.linspace(0, 1, len(scale)), np.array([getrgb(colour) for colour in scale]).T
    return np.stack([np.interp(share, stops, channel) for channel in channels], axis=-1).astype(np.uint8)
