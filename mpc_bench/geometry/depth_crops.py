"""The part of a depth image about one object, with its mask, as a network gets it."""

import numpy as np

UNKNOWN = 0.5  # the mask's value beyond the edge of the sensor's image, where the object may go on


def depth_crop(depths: np.ndarray, mask: np.ndarray, sensor: np.ndarray, camera: np.ndarray, size: int) -> np.ndarray:
    """(2, size, size) float32: the depth along `camera`'s axis, or 0 where nothing was measured, and the mask.

    `sensor` is the (3, 4) camera of the (H, W) `depths` and `mask`, and stands where the (3, 4) `camera` does. Each
    pixel is taken from the nearest, since a mean of two depths may lie on no surface. The image's edge is repeated.
    """
    centers = np.arange(size, dtype=np.float32) + 0.5
    plane_map = (sensor[:, :3] @ np.linalg.inv(camera[:, :3])).astype(np.float32)[:, :, None, None]
    across, down, ratio = plane_map[:, 0] * centers + plane_map[:, 1] * centers[:, None] + plane_map[:, 2]
    ratio = np.maximum(ratio, np.abs(ratio).max() * 1e-3)  # a ray that points behind the sensor goes to the edge
    height, width = depths.shape
    rows, columns = np.clip(down / ratio, 0, height - 1).astype(int), np.clip(across / ratio, 0, width - 1).astype(int)
    return np.stack([depths[rows, columns] / ratio, mask[rows, columns]], dtype=np.float32)
