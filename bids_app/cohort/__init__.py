"""Measures, norms and classifiers across people."""
