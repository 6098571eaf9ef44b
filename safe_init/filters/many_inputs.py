"""The nearest safe action when there are several inputs:

minimise ‖u − proposal‖²  subject to the `ConicConstraints` at x, and the action box.
"""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.filters.action_qp import TOLERANCE, ActionQP
from safe_init.filters.conic import ConicConstraints
from safe_init.filters.scaling import FilterScaling

# In half-widths of the box. From further away the solver loses precision, and the answer no longer moves.
_FURTHEST = 1e5


class QPProjection:
    """Solves with room for rounding to float32, and checks the rounded answer on the inequalities."""

    def __init__(self, conic: ConicConstraints, scaling: FilterScaling) -> None:
        self.conic, self.scaling = conic, scaling
        self.room = conic.change(scaling.u_error) + 2 * TOLERANCE
        self.qp = ActionQP(conic.tightened(self.room), scaling)
        self.slopes, self.rest = np.asfortranarray(conic.F[:, len(scaling.T) :]), self.qp.u_eq.tolist()
        self.box = list(zip(scaling.u_low.tolist(), scaling.u_high.tolist(), strict=True))

    def nearest_one(self, x: list[float], u: list[float]) -> Array | None:
        """One state; None if no safe action is found."""
        clipped = [
            low if a < low else high if a > high else a for a, (low, high) in zip(u, self.box, strict=True)
        ]
        action, at_rest = np.array(clipped), self.conic.levels_at(x + self.rest)
        if self._passes(x, action, at_rest):
            return action
        return self._corrected(x, np.array(u), at_rest, within_box=clipped == u)

    def nearest(self, x: Array, u: Array) -> Array:
        """A batch; NaN where no safe action is found."""
        result = np.clip(u, self.scaling.u_low, self.scaling.u_high)
        for i in np.flatnonzero(self.conic.highest(np.hstack([x, result])) > 0):
            state = x[i].tolist()
            action = self._corrected(state, u[i], self.conic.levels_at(state + self.rest), within_box=False)
            result[i] = np.nan if action is None else action
        return result

    def _corrected(self, x: list[float], u: Array, at_rest: Array, *, within_box: bool) -> Array | None:
        if not within_box:
            middle = (self.scaling.u_low + self.scaling.u_high) / 2
            u = middle + (u - middle) / max(
                np.abs(u - middle).max() / (_FURTHEST * self.scaling.u_unit.max()), 1
            )
        action = self.qp.nearest(x, u, at_rest + self.room)
        if action is None:
            return None
        action = self.scaling.snapped(action)
        return action if self._passes(x, action, at_rest) else None

    def _passes(self, x: list[float], action: Array, at_rest: Array) -> bool:
        """`at_rest` holds the levels under u_eq. On a large plant, the state's part is most of the cost."""
        if self.qp.is_curved:
            levels = self.conic.levels_at(x + action.tolist())
        else:
            levels = at_rest + self.slopes.dot(action - self.qp.u_eq)
        return levels.item(levels.argmax()) <= 0
