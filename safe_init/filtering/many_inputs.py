"""The nearest safe action when there are several inputs."""

import numpy as np

from safe_init._arrays import Array
from safe_init.filtering.frame import Frame
from safe_init.filtering.programs import TOLERANCE, Programs
from safe_init.filtering.rows import Rows

# In half-widths of the box. From further away the solver loses precision, and the answer no longer moves.
_FURTHEST = 1e5


class Projection:
    """Projects on rows with room for rounding to the grid, and checks the rounded answer on the rows."""

    def __init__(self, rows: Rows, frame: Frame) -> None:
        self.rows, self.frame = rows, frame
        self.room = rows.change(frame.u_error) + 2 * TOLERANCE
        self.programs = Programs(rows.tightened(self.room), frame)
        self.slopes, self.rest = np.asfortranarray(rows.F[:, len(frame.T) :]), self.programs.u_eq.tolist()
        self.box = list(zip(frame.u_low.tolist(), frame.u_high.tolist(), strict=True))

    def nearest_one(self, x: list[float], u: list[float]) -> Array | None:
        clipped = [
            low if a < low else high if a > high else a for a, (low, high) in zip(u, self.box, strict=True)
        ]
        action, at_rest = np.array(clipped), self.rows.levels_at(x + self.rest)
        if self._passes(x, action, at_rest):
            return action
        return self._corrected(x, np.array(u), at_rest, within_box=clipped == u)

    def nearest(self, x: Array, u: Array) -> Array:
        """A batch; NaN where no safe action is found."""
        result = np.clip(u, self.frame.u_low, self.frame.u_high)
        for i in np.flatnonzero(self.rows.highest(np.hstack([x, result])) > 0):
            state = x[i].tolist()
            action = self._corrected(state, u[i], self.rows.levels_at(state + self.rest), within_box=False)
            result[i] = np.nan if action is None else action
        return result

    def _corrected(self, x: list[float], u: Array, at_rest: Array, *, within_box: bool) -> Array | None:
        if not within_box:
            middle = (self.frame.u_low + self.frame.u_high) / 2
            u = middle + (u - middle) / max(
                np.abs(u - middle).max() / (_FURTHEST * self.frame.u_unit.max()), 1
            )
        action = self.programs.nearest(x, u, at_rest + self.room)
        if action is None:
            return None
        action = self.frame.snapped(action)
        return action if self._passes(x, action, at_rest) else None

    def _passes(self, x: list[float], action: Array, at_rest: Array) -> bool:
        """`at_rest` holds the levels under u_eq. On a large plant, the state's part is most of the cost."""
        if self.programs.is_curved:
            levels = self.rows.levels_at(x + action.tolist())
        else:
            levels = at_rest + self.slopes.dot(action - self.programs.u_eq)
        return levels.item(levels.argmax()) <= 0
