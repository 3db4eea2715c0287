"""A task's samples, as torch Datasets."""
