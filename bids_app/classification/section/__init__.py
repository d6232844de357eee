"""What the reports show of the classifiers."""
