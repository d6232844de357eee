"""Volumes on grids: resampling, smoothing and pyramids."""
