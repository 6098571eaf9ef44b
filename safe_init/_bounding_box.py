"""The extent of a polytope {z : H z ≤ h}."""

import numpy as np
from scipy.optimize import linprog

from safe_init._arrays import Array
from safe_init.errors import BadData

_INFEASIBLE = 2


def bounding_box(H: Array, h: Array) -> tuple[Array, Array]:
    """The smallest box (low, high) around the polytope; infinite where it is unbounded."""
    size = H.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = h[:, None] / H
    single = (np.count_nonzero(H, axis=1) == 1)[:, None]
    low = np.where(single & (H < 0), crossing, -np.inf).max(axis=0, initial=-np.inf)
    high = np.where(single & (H > 0), crossing, np.inf).min(axis=0, initial=np.inf)
    if single.all():
        return low, high

    # The solver's tolerances are absolute, so it works in units of the polytope's own size.
    unit = np.where((H != 0) & (crossing != 0), np.abs(crossing), np.inf).min(axis=0)
    unit = np.where(np.isfinite(high - low) & (high > low), high - low, np.where(unit < np.inf, unit, 1.0))
    length = np.linalg.norm(H * unit, axis=1)
    for axis in range(size):
        for sign, ends in ((1.0, low), (-1.0, high)):
            cost = sign * np.eye(size)[axis]
            result = linprog(
                cost, H * unit / length[:, None], h / length, bounds=(None, None), options={"presolve": False}
            )
            if result.status == _INFEASIBLE:
                raise BadData("The constraints contradict each other: no state and action meet them all.")
            if result.success:
                ends[axis] = result.x[axis] * unit[axis]
    return low, high
