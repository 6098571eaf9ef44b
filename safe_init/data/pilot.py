"""Steering a plant to chosen states, on a linear model fitted to the steps so far."""

import numpy as np

from safe_init._arrays import Array

_LONGEST_LEG = 120
_HORIZONS = (4, 8, 15, 30, 60, 120)
_CANDIDATES = 6
_RUNNING_COST = 0.1
_ARRIVAL_COST = 100.0
_RIDGE = 1e-9


class Pilot:
    """Finite-horizon LQ control, in coordinates in which the states' box and the actions' are both [−1, 1].

    The model is s⁺ = F s + B u on s = (x, 1, target). `gains[k]` applies when k + 1 steps remain.
    """

    def __init__(self, x: Array, u: Array, x_next: Array) -> None:
        n, m = x.shape[1], u.shape[1]
        regressors = np.hstack([x, np.ones((len(x), 1)), u])
        change = np.linalg.lstsq(regressors, x_next - x, rcond=_RIDGE)[0].T
        self.F, self.B = np.eye(2 * n + 1), np.zeros((2 * n + 1, m))
        self.F[:n, : n + 1] += change[:, : n + 1]
        self.B[:n] = change[:, n + 1 :]
        self.gains = self._riccati(n, m)

    def act(self, x: Array, target: Array, remaining: int) -> Array:
        return self.gains[remaining - 1] @ np.concatenate([x, [1.0], target])

    def plan(self, x: Array, targets: Array) -> tuple[Array, int]:
        """One of `targets` and a horizon for it: a short trip that arrives and stays in the box, if any."""
        n = len(x)
        s = np.hstack([np.tile(np.append(x, 1.0), (len(targets), 1)), targets])
        best = np.inf, targets[0], len(self.gains)
        for horizon in _HORIZONS:
            if horizon > len(self.gains):
                break
            path = self._rehearse(s, horizon)[..., :n]
            stray = np.maximum(np.abs(path).max(axis=(0, 2)) - 1, 0)
            fault = 3 * stray + np.abs(path[-1] - targets).max(axis=1) + 0.08 * np.log2(horizon)
            i = int(np.argmin(fault))
            if fault[i] < best[0]:
                best = fault[i], targets[i], horizon
            if best[0] < 0.08 * np.log2(2 * horizon):
                break
        return best[1:]

    def _rehearse(self, s: Array, horizon: int) -> Array:
        path = np.empty((horizon, *s.shape))
        for k in range(horizon):
            u = np.minimum(np.maximum(s @ self.gains[horizon - 1 - k].T, -1), 1)
            path[k] = s = s @ self.F.T + u @ self.B.T
        return path

    def _riccati(self, n: int, m: int) -> list[Array]:
        F, B = self.F, self.B
        miss = np.hstack([np.eye(n), np.zeros((n, 1)), -np.eye(n)])
        Q = np.diag(np.r_[np.full(n, _RUNNING_COST), np.zeros(n + 1)])
        P, gains = _ARRIVAL_COST * miss.T @ miss, []
        # A mode that grows and cannot be steered makes P grow too; longer horizons are then of no use.
        while len(gains) < _LONGEST_LEG and np.abs(P).max() < 1e12:
            K = -np.linalg.lstsq(np.eye(m) + B.T @ P @ B, B.T @ P @ F)[0]
            P = Q + K.T @ K + (F + B @ K).T @ P @ (F + B @ K)
            gains.append(K)
        return gains
