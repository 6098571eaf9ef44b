"""Comparing safe sets by size."""

import numpy as np

from safe_init._arrays import Array


def size(faces: Array) -> float:
    """About the volume of {y : faces y ≤ 1} joined with the unit ball, in unit balls.

    It is the geometric mean of radiusⁿ over fixed rays; the true volume would rest on a few long ones.
    """
    n = faces.shape[1]
    rays = np.random.default_rng(0).standard_normal((n, 2000))
    gauges = (faces @ rays).max(axis=0) / np.linalg.norm(rays, axis=0)
    return float(np.exp(-n * np.log(np.minimum(gauges, 1)).mean()))
