"""morphoflow: brain volumes, blood flow, age norms and classifiers for dementia imaging."""

__version__ = "0.3.0"
