"""The geometry of an ellipsoid {z : zᵀPz ≤ 1}."""

import numpy as np

from safe_init._util.arrays import Array


def from_unit_ball(P: Array) -> Array:
    """T with TᵀPT = I, which maps the unit ball onto the ellipsoid. Units do not affect its accuracy."""
    unit = 1 / np.sqrt(np.diag(P))
    return unit[:, None] * np.linalg.inv(np.linalg.cholesky(P * np.outer(unit, unit))).T


def half_widths(P: Array) -> Array:
    """How far the ellipsoid reaches along each axis."""
    return np.linalg.norm(from_unit_ball(P), axis=1)


def log_volume(P: Array) -> float:
    """The logarithm of the ellipsoid's volume, in unit balls."""
    return float(-np.linalg.slogdet(P)[1] / 2)
