"""The step of a run that fits or applies classifiers."""
