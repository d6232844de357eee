"""The files of the classifiers: their tables, maps and saved models, and scratch space for voxels."""
