"""Where the plant is to be held, and whether it can rest there."""

import numpy as np
from scipy.optimize import least_squares

from safe_init._util.arrays import Array, Mask, show
from safe_init.errors import NotCertifiable
from safe_init.learning.dynamics import Dynamics
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.structure import RESOLUTION

# How far the nearest rest point may be, in half-widths of the limits.
_NEAR = 0.15


def find_operating_point(
    data: NormalizedData, dynamics: Dynamics, x_eq: Array | None, u_eq: Array | None
) -> Array:
    """(x_eq, u_eq) in the plant's units, with whichever is None chosen so that the plant rests."""
    n, low, high = data.n_states, data.to_plant(data.low), data.to_plant(data.high)
    point, half_width = (low + high) / 2, (data.high - data.low) / 2
    if x_eq is not None:
        point[:n] = x_eq
        point[n:] = np.where((low < 0) & (high > 0), 0.0, point)[n:]
    if u_eq is not None:
        point[n:] = u_eq
    free = np.r_[np.full(n, x_eq is None), np.full(len(point) - n, u_eq is None)]

    z = data.from_plant(point)
    if free.any() and not is_at_rest(dynamics, z):
        z = _nearest_rest(dynamics, z, free, half_width)
        point = np.where(free, data.to_plant(z), point)
    if not is_at_rest(dynamics, z):
        rest = _nearest_rest(dynamics, z, np.ones_like(free), half_width)
        if (np.abs(rest - z) > _NEAR * half_width).any():
            raise NotCertifiable(
                f"The operating point {data.describe(z)} is far from rest: the state moves by "
                f"{show(dynamics.step(z) * data.scale[:n])} a step there. The nearest rest point is "
                f"{data.describe(rest)}. Pass that as x_eq and u_eq, or pass x_eq='auto'."
            )
    return point


def is_at_rest(dynamics: Dynamics, z: Array) -> bool:
    """Whether the step at z cannot be told from zero."""
    return bool((np.abs(dynamics.step(z)) <= 3 * dynamics.step_std(z) + RESOLUTION).all())


def _nearest_rest(dynamics: Dynamics, start: Array, free: Mask, half_width: Array) -> Array:
    """Moves the free coordinates until the step vanishes, or is least, by as little as possible."""
    pull = np.diag(1e-4 * np.linalg.norm(dynamics.jacobian(start), 2) / half_width[free])

    def moved(change: Array) -> Array:
        return start + np.eye(len(start))[:, free] @ change

    result = least_squares(
        lambda change: np.r_[dynamics.step(moved(change)), pull @ change],
        np.zeros(free.sum()),
        jac=lambda change: np.vstack([dynamics.jacobian(moved(change))[:, free], pull]),
        gtol=1e-14,
        max_nfev=60,
    )
    return moved(result.x)
