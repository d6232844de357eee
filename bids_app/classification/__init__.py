"""Linear support vector classifiers of a cohort, their cross-validation and their statistics."""
