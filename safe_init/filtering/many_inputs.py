"""The nearest safe action when there are several inputs."""

import numpy as np

from safe_init._arrays import Array
from safe_init.filtering.frame import Frame
from safe_init.filtering.programs import TOLERANCE, Programs
from safe_init.filtering.rows import Rows

# In half-widths of the box. From further away the solver loses precision, and the answer no longer moves.
_FURTHEST = 1e5
# Past this many rows, one flat program costs more than several curved ones.
_MOST_ROWS = 8000


class Projection:
    """Projects on rows with room for rounding to the grid, and checks the rounded answer on the rows."""

    def __init__(self, rows: Rows, frame: Frame) -> None:
        self.rows, self.frame = rows, frame
        roomy = rows.tightened(rows.change(frame.u_error) + 2 * TOLERANCE)
        self.programs = Programs(_flattened(roomy, len(frame.T)), frame)
        self.box = list(zip(frame.u_low.tolist(), frame.u_high.tolist(), strict=True))

    def nearest_one(self, x: list[float], u: list[float]) -> Array | None:
        clipped = [
            low if a < low else high if a > high else a for a, (low, high) in zip(u, self.box, strict=True)
        ]
        if self._passes(x + clipped):
            return np.array(clipped)
        return self._corrected(x, np.array(u), within_box=clipped == u)

    def nearest(self, x: Array, u: Array) -> Array:
        """A batch; NaN where no safe action is found."""
        result = np.clip(u, self.frame.u_low, self.frame.u_high)
        for i in np.flatnonzero(self.rows.highest(np.hstack([x, result])) > 0):
            action = self._corrected(x[i].tolist(), u[i], within_box=False)
            result[i] = np.nan if action is None else action
        return result

    def _corrected(self, x: list[float], u: Array, *, within_box: bool) -> Array | None:
        if not within_box:
            middle = (self.frame.u_low + self.frame.u_high) / 2
            u = middle + (u - middle) / max(
                np.abs(u - middle).max() / (_FURTHEST * self.frame.u_unit.max()), 1
            )
        action = self.programs.nearest(x, u)
        if action is None:
            return None
        action = self.frame.snapped(action)
        return action if self._passes(x + action.tolist()) else None

    def _passes(self, z: list[float]) -> bool:
        levels = self.rows.levels_at(z)
        return levels.item(levels.argmax()) <= 0


def _flattened(rows: Rows, n_states: int) -> Rows:
    """The rows, linear in the action if each q that holds it is one number, as for a saturating actuator."""
    curved = [i for i, gain in enumerate(rows.gains) if gain[:, n_states:].any()]
    are_scalar = all(len(rows.gains[i]) == 1 for i in curved)
    are_few = len(rows) * 2 ** len(curved) <= _MOST_ROWS
    return rows.with_signs(curved) if curved and are_scalar and are_few else rows
