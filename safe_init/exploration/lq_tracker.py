"""Steering a plant to chosen states, on a linear model fitted to the steps so far.

It minimises Σ |x − target|² + r |u|², with a heavier weight on the last step, by the Riccati recursion.
"""

from typing import Any

import numpy as np

from safe_init._util.arrays import Array
from safe_init.exploration.linear_fit import LinearFit

# The gain for this horizon stands for all longer ones. A longer one suits slower plants, and costs time.
_LONGEST_HORIZON = 100
# The weights of the final error and of the action, beside 1 for the error on the way. A higher final weight,
# or a lower one on the action, reaches targets more closely, but saturates the actions more often.
_TERMINAL_COST, _ACTION_COST = 100.0, 0.3
# A firm backup holds an unstable plant. A gentle one does not saturate a strong input far from the middle.
_BACKUP_COSTS = (_ACTION_COST, 10.0)
# How many steps of the backup policy are predicted. More see a later overshoot, but trust the model further.
_PREDICTED_STEPS = 30
# The room that an action gets even where the backup's path is at the edge, so that excitation never stops.
_LEAST_ROOM = 0.02


class LQTracker:
    """Finite-horizon LQ control, in coordinates in which the states' box and the actions' are both [−1, 1].

    s is the state of the `LinearFit`. `gains[k]` acts on (s, target), when k + 1 steps remain.
    """

    def __init__(self, model: LinearFit) -> None:
        n, size = model.n_states, len(model.F)
        F, B = np.eye(size + n), np.pad(model.B, ((0, n), (0, 0)))
        F[:size, :size] = model.F
        self.gains = _riccati(F, B, n, _ACTION_COST)
        # A backup policy has the longest horizon, and its target is zero, the middle of the box.
        self._backup_gains = np.array([_riccati(F, B, n, cost)[-1][:, :size] for cost in _BACKUP_COSTS])
        F, B = model.F, model.B
        predictions = np.array([_prediction_matrix(F + B @ K, K, n) for K in self._backup_gains])
        self._free_response, self._forced_response = predictions @ F, predictions @ B

    def track(self, s: Array, target: Array, remaining: int) -> Array:
        """The action that leads towards `target`, to arrive in `remaining` steps."""
        return _saturate(self.gains[min(remaining, len(self.gains)) - 1] @ np.concatenate([s, target]))

    def restrain(self, s: Array, u: Array, reach: float) -> Array:
        """u, moved towards a backup action until that backup's path after it stays within ±`reach`."""
        backups = _saturate(self._backup_gains @ s)
        paths = self._free_response @ s + np.matvec(self._forced_response, backups)
        shifts = np.matvec(self._forced_response, u - backups)
        excess = (np.abs(shifts) / np.maximum(reach - paths * np.sign(shifts), _LEAST_ROOM)).max(axis=1)
        actions = backups + (u - backups) / np.maximum(excess, 1.0)[:, None]
        # The one that changes u least, among the first and those whose own path stays within reach.
        is_usable = (np.abs(paths).max(axis=1) <= reach) | (np.arange(len(paths)) == 0)
        return actions[np.where(is_usable, np.abs(actions - u).sum(axis=1), np.inf).argmin()]


def _riccati(F: Array, B: Array, n: int, action_cost: float) -> list[Array]:
    error = np.hstack([np.eye(n), np.zeros((n, len(F) - 2 * n)), -np.eye(n)])
    Q, R = error.T @ error, action_cost * np.eye(B.shape[1])
    P, gains = _TERMINAL_COST * Q, list[Array]()
    # A mode that grows and cannot be steered makes P grow too; longer horizons are then of no use.
    while len(gains) < _LONGEST_HORIZON and np.abs(P).max() < 1e12:
        K: Any = -np.linalg.lstsq(R + B.T @ P @ B, B.T @ P @ F)[0]
        P = Q + K.T @ R @ K + (F + B @ K).T @ P @ (F + B @ K)
        gains.append(K)
    return gains


def _prediction_matrix(closed_loop: Array, K: Array, n: int) -> Array:
    """The map from s to the n states and actions of the next steps under K."""
    blocks = [np.vstack([np.eye(n, len(closed_loop)), K])]
    while len(blocks) < _PREDICTED_STEPS:
        blocks.append(blocks[-1] @ closed_loop if np.abs(blocks[-1]).max() < 1e6 else blocks[-1])
    return np.vstack(blocks)


def _saturate(u: Array) -> Array:
    return np.minimum(np.maximum(u, -1), 1)
