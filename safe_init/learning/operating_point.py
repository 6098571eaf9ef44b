"""Where the plant is to be held: a point (x_eq, u_eq) inside the limits at which x⁺ = x."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy.optimize import least_squares

from safe_init._util.arrays import Array, show
from safe_init.errors import NotCertifiable
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.structure import RESOLUTION
from safe_init.models.lags import Lags
from safe_init.sets.constraints import Constraints

# How far the nearest rest point may be, in half-widths of the limits. A nearer miss becomes part of w̄.
_NEAR = 0.15
# A rest point that is chosen freely should have this much room on every side, in half-widths of the rows.
_ROOM = 0.3


class MeanStep(Protocol):
    """An estimate of x⁺ − x at a normalized point z, with its standard deviation and its slopes."""

    def step(self, z: Array) -> Array: ...
    def step_std(self, z: Array) -> Array: ...
    def jacobian(self, z: Array) -> Array: ...


def find_operating_point(
    data: NormalizedData,
    dynamics: MeanStep,
    limits: Constraints,
    x_eq: Array | None,
    u_eq: Array | None,
    lags: Lags,
) -> Array:
    """(x_eq, u_eq) in the plant's units, with whichever is None chosen so that the plant rests.

    That is the rest point nearest the middle of the limits. If it has little room, within them or within
    the rows, it is the one with the most. The point is in the columns of these `lags`, like the data.
    """
    n, own, half_width = len(lags.states), ~lags.is_further, (data.high - data.low) / 2
    low, high = data.to_plant(data.low)[own], data.to_plant(data.high)[own]
    point = (low + high) / 2
    if x_eq is not None:
        point[:n] = x_eq
        point[n:] = np.where((low < 0) & (high > 0), 0.0, point)[n:]
    if u_eq is not None:
        point[n:] = u_eq
    directions = lags.at_rest * data.scale[own] / data.scale[:, None]
    free = directions[:, np.where(np.arange(len(point)) < n, x_eq is None, u_eq is None)]
    point = lags.at_rest @ point

    z = start = data.from_plant(point)
    if free.size and not is_at_rest(dynamics, z):
        z = _nearest_rest(dynamics, z, free, half_width)
    H, h = _faces(data, limits)
    if free.size and (h - H @ z).min() < (_ROOM if x_eq is None else 0.0):
        roomiest = _roomiest_rest(dynamics, z, free, H, h)
        if is_at_rest(dynamics, roomiest) and (h - H @ roomiest).min() > (h - H @ z).min():
            z = roomiest
    if not is_at_rest(dynamics, z):
        rest = _nearest_rest(dynamics, z, directions, half_width)
        if (np.abs(rest - z) > _NEAR * half_width).any():
            advice = "No rest point was found near it, within the limits and the rows."
            if is_at_rest(dynamics, rest) and (H @ rest < h).all():
                advice = f"The nearest rest point is {data.describe(rest)}. Pass that as x_eq and u_eq."
            raise NotCertifiable(
                f"The operating point {data.describe(z)} is far from rest: the state moves by "
                f"{show(dynamics.step(z)[:n] * data.scale[:n])} a step there. {advice}"
            )
    return np.where(z != start, data.to_plant(z), point)


def is_at_rest(dynamics: MeanStep, z: Array) -> bool:
    """Whether the step at z cannot be told from zero."""
    return bool((np.abs(dynamics.step(z)) <= 3 * dynamics.step_std(z) + RESOLUTION).all())


def room_around(data: NormalizedData, limits: Constraints, point: Array) -> float:
    """How far a point lies inside the limits and the range of the rows, in half-widths of the rows."""
    H, h = _faces(data, limits)
    return float((h - H @ data.from_plant(point)).min())


def _faces(data: NormalizedData, limits: Constraints) -> tuple[Array, Array]:
    """The limits and the range of the rows, as H z ≤ h with each row of H reaching 1 over that range."""
    identity = np.eye(len(data.scale))
    H = np.vstack([limits.normals * data.scale, identity, -identity])
    h = np.r_[limits.b - limits.normals @ data.centre, np.ones(2 * len(identity))]
    reach = np.abs(H).sum(axis=1)
    return H / reach[:, None], h / reach


def _nearest_rest(dynamics: MeanStep, start: Array, free: Array, half_width: Array) -> Array:
    """Moves along the `free` columns until the step vanishes, or is least, by as little as possible."""
    distance = (free != 0).any(axis=1) * np.diag(1 / half_width)
    return _rest(dynamics, start, free, lambda z: (distance @ (z - start), distance))


def _roomiest_rest(dynamics: MeanStep, start: Array, free: Array, H: Array, h: Array) -> Array:
    """Moves along the `free` columns until the step vanishes, as far as possible inside H z ≤ h."""

    def closeness(z: Array) -> tuple[Array, Array]:
        # A high power, so that the nearest face decides.
        level = np.maximum(1 + H @ z - h, 0.0)
        return level**4, 4 * level[:, None] ** 3 * H

    return _rest(dynamics, start, free, closeness)


def _rest(
    dynamics: MeanStep, start: Array, free: Array, cost: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """The point of least step. Ties go to the least `cost`, which gives residuals and their Jacobian."""
    weight = 1e-4 * np.linalg.norm(dynamics.jacobian(start), 2)

    def moved(change: Array) -> Array:
        return start + free @ change

    result = least_squares(
        lambda change: np.r_[dynamics.step(moved(change)), weight * cost(moved(change))[0]],
        np.zeros(free.shape[1]),
        jac=lambda change: (
            np.vstack([dynamics.jacobian(moved(change)), weight * cost(moved(change))[1]]) @ free
        ),
        gtol=1e-14,
        max_nfev=60,
    )
    return moved(result.x)
