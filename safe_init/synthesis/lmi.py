"""The largest invariant ellipsoid, as a semidefinite program: the paper's Theorem 3, with a disturbance.

    maximise    log det S
    subject to  V⁺ − floor ≤ α² (V − floor) for every φ and w,  floor < 1,  the limits wherever V ≤ 1,

where V = xᵀS⁻¹x and K = Y S⁻¹. The S-procedure makes the decrease a linear matrix inequality (LMI) in S, Y
and a multiplier for each channel and each disturbance. Numbers such as (23a) are the paper's.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy.linalg import block_diag

from safe_init._util.arrays import Array
from safe_init.models.lure import LureModel

# The solver meets an inequality only to its tolerance, and the check is strict.
_MARGIN = 1e-4
# Gives up at most 1% of the volume for a floor well below 1.
_FLOOR_WEIGHT = 0.02


class Solution(NamedTuple):
    """What the solver returned, in the plant's units and not yet checked."""

    K: Array
    P: Array
    channel_multipliers: Array
    disturbance_multipliers: Array


class InvariantEllipsoidSDP:
    """The LMIs of one model, compiled once and solved at any α.

    They are posed in coordinates x = T x̃, u = diag(`input_scale`) ũ, in which the answer should be of about
    unit size. `faces` holds the normal a of each limit a·(x, u) ≤ 1. `pace` is the plant's own rate in
    continuous time, by which time is scaled, and 1 in discrete time.
    """

    def __init__(
        self, model: LureModel, faces: Array, T: Array, input_scale: Array, options: Mapping[str, Any]
    ) -> None:
        self.model, self.T, self.input_scale, self._options = model, T, input_scale, options
        n, m = model.B.shape
        to_plant = block_diag(T, np.diag(input_scale))
        AB = np.linalg.solve(T, np.hstack([model.A, model.B]) @ to_plant)
        self.pace = (float(np.linalg.norm(AB, 2)) or 1.0) if model.continuous else 1.0
        self._AB = AB / self.pace
        self._faces = faces @ to_plant

        G = np.linalg.solve(T, model.G) / self.pace
        self._channels = [i for i, gain in enumerate(model.gains) if gain.any() and G[:, i].any()]
        gains = [model.gains[i] @ to_plant for i in self._channels]
        # Moving a factor between Gᵢ and its gain changes nothing, and keeps νᵢ near 1.
        self._balance = np.sqrt(
            [np.linalg.norm(Q) for Q in gains] / np.linalg.norm(G[:, self._channels], axis=0)
        )
        self._G = G[:, self._channels] * self._balance
        self._gains = [Q / factor for Q, factor in zip(gains, self._balance, strict=True)]

        self._active_disturbances = np.flatnonzero(model.generators.any(axis=0))
        W = np.linalg.solve(T, model.generators)[:, self._active_disturbances] / self.pace
        self._noise_lengths = np.linalg.norm(W, axis=0)
        self._W = W / np.sqrt(self._noise_lengths)
        self._noise_norm = float(np.linalg.norm(self._noise_lengths))

        # [[S, Yᵀ], [Y, U]] ⪰ 0 bounds Y S⁻¹ Yᵀ by U, which makes (23a) linear for all faces at once.
        self._joint = cp.Variable((n + m, n + m), PSD=True)
        self._S, self._Z = self._joint[:n, :n], self._joint[:, :n]
        self._nu = cp.Variable(len(self._channels), nonneg=True) if self._channels else None
        self._tau = cp.Variable(W.shape[1], nonneg=True) if W.shape[1] else None
        self._decay, self._margin = cp.Parameter(nonneg=True), cp.Parameter(nonneg=True)
        self._inverse_decay = cp.Parameter(nonneg=True)

    def largest(self, alpha: float) -> Solution | None:
        """The largest ellipsoid at this rate, if the solver claims one."""
        volume = self._solve(self._largest, alpha)
        return None if volume is None or self._joint.value is None else self._solution()

    def stability(self, alpha: float) -> float | None:
        """By how much (23b) can be met without the disturbance: positive if some gain reaches this rate."""
        return self._solve(self._most_stable, alpha)

    def lowest_floor(self, alpha: float) -> float | None:
        """The lowest floor of any ellipsoid within the limits. It grows with w̄², and must be below 1."""
        if self._tau is None:
            return 0.0
        extent = self._solve(self._smallest_ultimate_bound, alpha)
        return None if extent is None else extent * (self._noise_norm / self._decay_at(alpha)) ** 2

    def fitted(self) -> InvariantEllipsoidSDP | None:
        """The same LMIs, in coordinates in which the last solution is a ball that touches the limits."""
        if self._joint.value is None:
            return None
        n = self.model.n_states
        S, Z = _value(self._S), _value(self._Z)
        eigenvalues, axes = np.linalg.eigh(S)
        if not eigenvalues[-1] > 0:
            return None
        lengths = np.sqrt(np.maximum(eigenvalues, 1e-10 * eigenvalues[-1]))
        edge = Z @ axes / lengths
        growth = 1 / max(np.linalg.norm(self._faces @ edge, axis=1).max(), 1e-6)
        inputs = np.maximum(np.linalg.norm(edge[n:], axis=1) * growth, 1e-3) * self.input_scale
        faces = np.linalg.solve(block_diag(self.T, np.diag(self.input_scale)).T, self._faces.T).T
        return InvariantEllipsoidSDP(
            self.model, faces, self.T @ axes * lengths * growth, inputs, self._options
        )

    def thinness(self) -> float:
        """The smallest eigenvalue of the last S; far below 1, the solver's tolerance was felt."""
        return float(np.linalg.eigvalsh(_value(self._S))[0])

    @cached_property
    def _largest(self) -> cp.Problem:
        objective = cp.log_det(self._S)
        constraints = [self._decrease(noise=1.0) >> 0, self._extents() <= 1 - _MARGIN]
        if self._tau is not None:
            floor = cp.Variable()
            objective -= _FLOOR_WEIGHT * floor
            constraints += [self._floor() <= floor, floor <= 1 - _MARGIN]
        return cp.Problem(cp.Maximize(objective), constraints)

    @cached_property
    def _most_stable(self) -> cp.Problem:
        slack, decrease = cp.Variable(), self._decrease(noise=0.0)
        shift = slack * np.eye(decrease.shape[0])
        return cp.Problem(
            cp.Maximize(slack),
            [decrease >> shift, self._S >> slack * np.eye(len(self.T)), cp.trace(self._joint) == len(self.T)],
        )

    @cached_property
    def _smallest_ultimate_bound(self) -> cp.Problem:
        """How far the smallest invariant ellipsoid reaches, with the disturbance scaled for the solver."""
        extent = cp.Variable()
        affordable = (self._noise_lengths / self._noise_norm) @ cp.inv_pos(self._tau) <= self._inverse_decay
        decrease = self._decrease(noise=1 / self._noise_norm) >> 0
        return cp.Problem(cp.Minimize(extent), [decrease, affordable, self._extents() <= extent])

    def _extents(self) -> cp.Expression:
        """(23a): the square of how far the ellipsoid reaches towards each face."""
        squares = np.einsum("fi,fj->fij", self._faces, self._faces).reshape(len(self._faces), -1)
        return squares @ cp.vec(self._joint, order="C")

    def _floor(self) -> cp.Expression:
        return self._inverse_decay * (self._noise_lengths @ cp.inv_pos(self._tau))

    def _decrease(self, *, noise: float) -> cp.Expression:
        """(23b) after a Schur complement on its second block, with the sign turned."""
        S, successor = self._S, self._AB @ self._Z
        spread = self._margin * S
        if self._nu is not None:
            spread += self._G @ cp.diag(self._nu) @ self._G.T
        if noise and self._tau is not None:
            spread += noise * self._W @ cp.diag(self._tau) @ self._W.T
        if self.model.continuous:
            lyapunov = -(successor + successor.T) - self._decay * S - spread
        else:
            lyapunov = cp.bmat([[(1 - self._decay - self._margin) * S, successor.T], [successor, S - spread]])
        if self._nu is None:
            return lyapunov
        Q = np.vstack(self._gains) @ self._Z @ np.eye(S.shape[0], lyapunov.shape[0])
        owner = np.repeat(np.eye(len(self._gains)), [len(gain) for gain in self._gains], axis=0)
        return cp.bmat([[lyapunov, Q.T], [Q, cp.diag(owner @ self._nu)]])

    def _decay_at(self, alpha: float) -> float:
        return 2 * alpha / self.pace if self.model.continuous else 1 - alpha**2

    def _solve(self, problem: cp.Problem, alpha: float) -> float | None:
        decay = self._decay_at(alpha)
        self._decay.value, self._inverse_decay.value = decay, 1 / decay
        self._margin.value = min(_MARGIN, decay / 200, 1e-2 * (1.0 if self.model.continuous else alpha**2))
        self._joint.value = None
        with warnings.catch_warnings():
            # An inaccurate answer is caught by the check that follows.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            warnings.filterwarnings("ignore", category=RuntimeWarning)
            try:
                problem.solve(solver=cp.CLARABEL, warm_start=False, **self._options)
            except cp.SolverError:
                return None
        return (
            None
            if problem.status == cp.USER_LIMIT or problem.value is None
            else float(np.asarray(problem.value))
        )

    def _solution(self) -> Solution | None:
        n = self.model.n_states
        S, Y = np.vsplit(_value(self._Z), [n])
        positives = [np.linalg.eigvalsh(S), *(_value(v) for v in (self._nu, self._tau) if v is not None)]
        if not (np.concatenate(positives) > 1e-14).all():
            return None
        from_plant = np.linalg.inv(self.T)
        P = from_plant.T @ np.linalg.solve(S, from_plant)
        channels, disturbances = np.zeros(self.model.n_channels), np.zeros(self.model.generators.shape[1])
        if self._nu is not None:
            channels[self._channels] = self.pace / (self._balance**2 * _value(self._nu))
        if self._tau is not None:
            disturbances[self._active_disturbances] = self.pace * self._noise_lengths / _value(self._tau)
        K = self.input_scale[:, None] * Y @ np.linalg.solve(S, from_plant)
        return Solution(K, (P + P.T) / 2, channels, disturbances)


def _value(expression: cp.Expression) -> Array:
    return np.asarray(expression.value, dtype=np.float64)
