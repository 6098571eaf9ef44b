"""Small convex programs in the action, solved by DAQP. Callers check what they use of an answer."""

from typing import NamedTuple

import daqp
import numpy as np

from safe_init._arrays import Array, Mask
from safe_init.filtering.frame import Frame
from safe_init.filtering.rows import Rows

# An answer breaks no row by more than this.
TOLERANCE = 1e-8
_ROUNDS = 40
_SETTLED_STEP = 1e-5
_NO_EFFECT = 1e-10
# The weight of the quadratic term that makes a linear program strictly convex.
_TIE_BREAK = 1e-6
# With more uneven weights than this, the Hessian is singular to working precision.
_LEAST_WEIGHT = 1e-6


class Answer(NamedTuple):
    """An action, and the mean gradient over (x, u) of the rows that bind it, under the dual weights."""

    action: Array
    normal: Array


class Programs:
    """Programs over `rows` and the action box. The variable is u − u_eq, in half-widths of the box."""

    def __init__(self, rows: Rows, frame: Frame) -> None:
        self.rows, self.unit, self.n = rows, frame.u_unit, len(frame.T)
        self.u_eq = frame.origin[self.n :]
        self.low, self.high = (frame.u_low - self.u_eq) / self.unit, (frame.u_high - self.u_eq) / self.unit
        self.effect = rows.change(np.r_[np.zeros(self.n), frame.u_high - frame.u_low])
        self.is_curved = bool(rows.stacked[:, self.n :].any())
        self.weights = np.maximum((self.unit / self.unit.max()) ** 2, _LEAST_WEIGHT)
        self._metric = np.diag(self.weights)
        # Over the box, then the rows, as DAQP takes them.
        self._slopes = np.ascontiguousarray(rows.F[:, self.n :] * self.unit)
        self._lower = np.r_[self.low, np.full(len(rows), -np.inf)]
        self._rise = np.maximum(self._slopes * self.low, self._slopes * self.high).sum(axis=1)
        self._rise[self.effect <= _NO_EFFECT] = -np.inf
        self._rest = self.u_eq.tolist()

    def nearest(self, x: list[float], u: Array) -> Array | None:
        """The action nearest to u that keeps the rows which depend on it."""
        cost = self.weights * (self.u_eq - u) / self.unit
        if self.is_curved:
            start = np.clip(-cost / self.weights, self.low, self.high)
            answer = self._by_tangents(np.array(x), start, self._metric, cost, np.empty((len(self.rows), 0)))
            return None if answer is None else answer.action
        room = -self.rows.levels_at(x + self._rest)
        (near,) = (room < self._rise).nonzero()
        upper = np.concatenate((self.high, room.take(near)))
        slopes, lower = self._slopes.take(near, axis=0), self._lower[: len(upper)]
        v, _, status, _ = daqp.solve(self._metric, cost, slopes, upper, lower, primal_tol=TOLERANCE / 10)
        return self.u_eq + self.unit * v if status > 0 else None

    def deepest(self, x: Array, u: Array, soft: Mask) -> Answer | None:
        """The action with the lowest highest level over the `soft` rows, keeping the others; ties go to u."""
        start = np.clip((u - self.u_eq) / self.unit, self.low, self.high)
        # The last variable is that level less its value at the start, in units of the action's effect.
        scale = max(self.effect[soft].max(), _NO_EFFECT)
        offset = self.rows.levels_at([*x, *(self.u_eq + self.unit * start)])[soft].max()
        H, cost = _TIE_BREAK * np.eye(len(u) + 1), np.append(-_TIE_BREAK * start, 1)
        return self._by_tangents(x, start, H, cost, -scale * soft[:, None], offset * soft)

    def _by_tangents(
        self, x: Array, v: Array, H: Array, cost: Array, extra: Array, relief: Array | float = 0.0
    ) -> Answer | None:
        """Sequential quadratic programming. Tangents that once bound are kept, which gets it round kinks."""
        rows, n, m = self.rows, self.n, len(v)
        dx, f = x - rows.origin[:n], rows.f + relief
        (movable,) = ((self.effect > _NO_EFFECT) | extra.any(axis=1)).nonzero()
        tangents, sources, pull = np.empty((0, n + m)), movable[:0], np.zeros(len(rows.gains))
        answer = None
        for _ in range(_ROUNDS):
            gradients, inverse = rows.norm_gradients(np.concatenate((x, self.u_eq + self.unit * v)))
            kept = len(sources)
            tangents = np.concatenate((tangents, (rows.F + rows.W @ gradients)[movable]))
            sources = np.concatenate((sources, movable))
            bent_H, bent_cost = H, cost
            if kept:
                bent_H, bent_cost, bend = H.copy(), cost.copy(), self._curvature(gradients, inverse, pull)
                bent_H[:m, :m] += bend
                bent_cost[:m] -= bend @ v
            slopes = np.concatenate((tangents[:, n:] * self.unit, extra[sources]), axis=1)
            upper = np.concatenate((self.high, f[sources] - tangents[:, :n] @ dx))
            lower = np.concatenate((self.low, np.full(len(sources), -np.inf)))
            solution, _, status, info = daqp.solve(
                bent_H, bent_cost, slopes, upper, lower, primal_tol=TOLERANCE / 10, eps_prox=0
            )
            if status <= 0:
                break
            duals, step, v = info["lam"][m:], np.abs(solution[:m] - v).max(), solution[:m]
            answer = Answer(self.u_eq + self.unit * v, duals @ tangents / (duals.sum() or 1))
            if not self.is_curved:
                break
            levels = rows.levels_at([*x, *answer.action]) - relief + extra @ solution[m:]
            if levels[movable].max() <= TOLERANCE and (step <= _SETTLED_STEP or not kept):
                break
            pull, binding = duals @ rows.W[sources], duals > 0
            binding[:kept] = True
            tangents, sources = tangents[binding], sources[binding]
        return answer

    def _curvature(self, gradients: Array, inverse: Array, pull: Array) -> Array:
        """The Hessian of Σ pullᵢ rᵢ in the variable."""
        weights = np.maximum(pull, 0) * inverse
        D, along = self.rows.stacked[:, self.n :] * self.unit, gradients[:, self.n :] * self.unit
        bend = D.T * (self.rows.sum_by_norm @ weights) @ D - along.T * weights @ along
        # Next to a cone's tip it has no bound, and would only hold the iteration still.
        return bend / max(1.0, np.abs(bend).max() * 1e-7)
