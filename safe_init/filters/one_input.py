"""The nearest safe action when there is one input, so that the safe actions are an interval.

A corrected action is moved inwards to the grid of `FilterScaling`, so float32 holds it and it passes the
filter.
"""

from math import ceil, floor, hypot
from operator import mul

import numpy as np

from safe_init._util.arrays import Array
from safe_init.filters.conic import ConicConstraints
from safe_init.filters.scaling import FilterScaling

# An inequality whose level moves by less than this over the whole action box does not depend on the action.
_NO_EFFECT = 1e-9
# In steps of the grid: keeps a corrected action clear of the boundary, whatever the order of a sum.
_CLEARANCE = 1e-3
# More would settle a nearly tangent case, which otherwise goes to the fallback action.
_NEWTON_STEPS = 40


class IntervalProjection:
    """The closed form, where no norm depends on u: each inequality then bounds u from one side."""

    def __init__(self, conic: ConicConstraints, scaling: FilterScaling) -> None:
        self.low, self.high, self.grid = scaling.u_low.item(), scaling.u_high.item(), scaling.grid.item()
        slope, u_eq = conic.F[:, -1], conic.origin[-1]
        effect = np.abs(slope) * (self.high - self.low)
        side = np.where(effect > _NO_EFFECT, np.sign(slope), 0)
        conic = conic.tightened(np.where(side == 0, effect, 0)).divided(np.where(side == 0, 1, np.abs(slope)))
        # Now each reads side × u + level(x) ≤ 0. The box, and one that always holds, leave no side empty.
        order = np.argsort(-np.r_[side, 1, -1, 0] % 3, kind="stable")
        F = np.pad(conic.F[:, :-1], ((0, 3), (0, 0)))
        W = np.pad(conic.W, ((0, 3), (0, 0)))
        f = np.r_[conic.f + side * u_eq, self.high, -self.low, 1]
        self.conic = ConicConstraints(
            F[order], W[order], f[order], [gain[:, :-1] for gain in conic.gains], conic.origin[:-1]
        )
        self.starts = np.cumsum([0, (side == 0).sum() + 1, (side < 0).sum() + 1])

    def nearest_one(self, x: list[float], u: list[float]) -> Array | None:
        unavoidable, low, minus_high = np.maximum.reduceat(self.conic.levels_at(x), self.starts).tolist()
        high, action = -minus_high, u[0]
        if action > high:
            action = high if high == self.high else floor(high / self.grid - _CLEARANCE) * self.grid
        elif action < low:
            action = low if low == self.low else ceil(low / self.grid + _CLEARANCE) * self.grid
        return np.array((action,)) if unavoidable <= 0 and low <= action <= high else None

    def nearest(self, x: Array, u: Array) -> Array:
        """A batch; NaN where no action is safe."""
        ends = self.conic.reduce(x, lambda levels: np.maximum.reduceat(levels, self.starts, axis=1))
        unavoidable, low, high = ends[:, :1], ends[:, 1:2], -ends[:, 2:]
        top = np.where(high == self.high, high, np.floor(high / self.grid - _CLEARANCE) * self.grid)
        bottom = np.where(low == self.low, low, np.ceil(low / self.grid + _CLEARANCE) * self.grid)
        action = np.where(u > high, top, np.where(u < low, bottom, u))
        return np.where((unavoidable <= 0) & (low <= action) & (action <= high), action, np.nan)


class NewtonProjection:
    """Newton's method on the highest level. That is convex in u, so no step passes the interval's end."""

    def __init__(self, conic: ConicConstraints, scaling: FilterScaling) -> None:
        self.low, self.high, self.grid = scaling.u_low.item(), scaling.u_high.item(), scaling.grid.item()
        # In units of the action's effect on each, the highest level is nearly always the one that binds.
        self.conic = conic.divided(conic.change(np.r_[np.zeros(len(scaling.T)), scaling.u_unit]) + _NO_EFFECT)
        self.slopes, self.weights = self.conic.F[:, -1].tolist(), self.conic.W.tolist()
        self.channels = [(span, self.conic.stacked[span, -1].tolist()) for span in self.conic.spans]

    def nearest_one(self, x: list[float], u: list[float]) -> Array | None:
        conic, low, high, grid = self.conic, self.low, self.high, self.grid
        action, direction = low if u[0] < low else high if u[0] > high else u[0], 0.0
        for _ in range(_NEWTON_STEPS):
            features = [*x, action, 1.0]
            arguments = conic.to_arguments.dot(features).tolist()
            norms = [hypot(*arguments[span]) for span in conic.spans]
            levels = conic.to_levels.dot(features + norms)
            worst = int(levels.argmax())
            level, slope = levels.item(worst), self.slopes[worst]
            if level <= 0:
                return np.array((action,))
            for weight, norm, (span, slopes) in zip(self.weights[worst], norms, self.channels, strict=True):
                if norm:
                    slope += weight * sum(map(mul, arguments[span], slopes)) / norm
            if slope * direction < 0 or not level < abs(slope) * (high - low):
                return None
            direction, root = slope, (action - level / slope) / grid
            action = (floor(root - _CLEARANCE) if slope > 0 else ceil(root + _CLEARANCE)) * grid
            if not low <= action <= high:
                return None
        return None

    def nearest(self, x: Array, u: Array) -> Array:
        """A batch; NaN where no action is safe."""
        result = np.full_like(u, np.nan)
        pending, direction = np.arange(len(x)), np.zeros(len(x))
        action = np.clip(u[:, 0], self.low, self.high)
        for _ in range(_NEWTON_STEPS):
            level, gradient = self.conic.worst(np.column_stack([x[pending], action]))
            slope = gradient[:, -1]
            result[pending[level <= 0], 0] = action[level <= 0]
            with np.errstate(all="ignore"):
                root = (action - level / slope) / self.grid
                action = (
                    np.where(slope > 0, np.floor(root - _CLEARANCE), np.ceil(root + _CLEARANCE)) * self.grid
                )
            going = (level > 0) & (slope * direction >= 0) & (self.low <= action) & (action <= self.high)
            if not going.any():
                break
            pending, action, direction = pending[going], action[going], slope[going]
        return result
