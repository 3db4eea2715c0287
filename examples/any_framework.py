"""Predictions from outside torch, here NumPy: read the inputs, and write `sample` and `points`.

python examples/any_framework.py inputs.h5 predictions.h5
"""

import sys

import h5py
import numpy as np

with h5py.File(sys.argv[1]) as inputs, h5py.File(sys.argv[2], "w") as out:
    out["sample"] = inputs["sample"][:]
    points = out.create_dataset("points", inputs["partial"].shape, np.float32)
    for row in range(len(points)):
        partial = inputs["partial"][row]  # inputs["image"][row] is its (H, W, C) uint8 image
        half = partial[: len(partial) // 2]
        points[row] = np.concatenate([half, half * (1, 1, -1)])
