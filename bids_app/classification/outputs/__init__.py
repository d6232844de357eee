"""The tables and maps of the classifiers."""
