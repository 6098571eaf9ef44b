"""Steering a plant to chosen states, on a linear model fitted to the steps so far."""

from typing import Any

import numpy as np

from safe_init._util.arrays import Array

_LONGEST_HORIZON = 100
_ARRIVAL_COST = 100.0
_ACTION_COST = 0.3
_PREVIEW = 30
_LEAST_ROOM = 0.02


class LQTracker:
    """Finite-horizon LQ control, in coordinates in which the states' box and the actions' are both [−1, 1].

    The model is s⁺ = F s + B u on s = (x, 1, target), and `gains[k]` applies when k + 1 steps remain.
    """

    def __init__(self, x: Array, u: Array, x_next: Array) -> None:
        n, m = x.shape[1], u.shape[1]
        regressors = np.hstack([x, np.ones((len(x), 1)), u])
        change = np.linalg.lstsq(regressors, x_next - x, rcond=1e-9)[0].T
        F, B = np.eye(2 * n + 1), np.zeros((2 * n + 1, m))
        F[:n, : n + 1] += change[:, : n + 1]
        B[:n] = change[:, n + 1 :]
        self.gains = _riccati(F, B, n)
        # The way back is the longest trip to the middle of the box, where the target is zero.
        self._back = self.gains[-1][:, : n + 1]
        F, B = F[: n + 1, : n + 1], B[: n + 1]
        preview = _preview(F + B @ self._back, self._back)
        self._ahead, self._effect = preview @ F, preview @ B

    def steer(self, x: Array, target: Array, remaining: int) -> Array:
        return _saturate(self.gains[min(remaining, len(self.gains)) - 1] @ np.concatenate([x, [1.0], target]))

    def temper(self, x: Array, wish: Array, leeway: float) -> Array:
        """As much of `wish` as leaves a way back to the middle that stays within `leeway` times the box."""
        s = np.append(x, 1.0)
        back = _saturate(self._back @ s)
        path, shift = self._ahead @ s + self._effect @ back, self._effect @ (wish - back)
        strain = (np.abs(shift) / np.maximum(leeway - path * np.sign(shift), _LEAST_ROOM)).max()
        return back + (wish - back) / max(strain, 1.0)


def _riccati(F: Array, B: Array, n: int) -> list[Array]:
    miss = np.hstack([np.eye(n), np.zeros((n, 1)), -np.eye(n)])
    Q, R = miss.T @ miss, _ACTION_COST * np.eye(B.shape[1])
    P, gains = _ARRIVAL_COST * Q, list[Array]()
    # A mode that grows and cannot be steered makes P grow too; longer horizons are then of no use.
    while len(gains) < _LONGEST_HORIZON and np.abs(P).max() < 1e12:
        K: Any = -np.linalg.lstsq(R + B.T @ P @ B, B.T @ P @ F)[0]
        P = Q + K.T @ R @ K + (F + B @ K).T @ P @ (F + B @ K)
        gains.append(K)
    return gains


def _preview(closed_loop: Array, K: Array) -> Array:
    """The map from (x, 1) to the states and actions of the next steps under K."""
    n = len(closed_loop) - 1
    blocks = [np.vstack([np.eye(n, n + 1), K])]
    while len(blocks) < _PREVIEW and np.abs(blocks[-1]).max() < 1e6:
        blocks.append(blocks[-1] @ closed_loop)
    return np.vstack(blocks)


def _saturate(u: Array) -> Array:
    return np.minimum(np.maximum(u, -1), 1)
