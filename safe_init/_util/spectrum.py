"""How fast the slowest mode of a linear loop dies out."""

import numpy as np

from safe_init._util.arrays import Array


def spectral_radius(A: Array) -> np.float64:
    """The largest modulus of an eigenvalue of `A`."""
    return np.float64(np.abs(np.linalg.eigvals(A)).max())
