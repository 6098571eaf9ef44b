"""Which inputs, or combinations of them, a function depends on nonlinearly.

The kernel acts on ‖W (s − s′)‖. W is chosen by the marginal likelihood of a few hundred rows: diagonal first
(automatic relevance determination), then of low rank where that explains the rows better for its size.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from safe_init._util.arrays import Array, Mask
from safe_init.learning.regression.kernel import (
    affine_basis,
    matern,
    matern_with_rate,
    used_inputs,
    whitening,
)

# Bounds on the logarithms of noise variance over amplitude², and of a diagonal entry of W.
_LOG_RIDGE = (np.log(1e-10), np.log(1e3))
_LOG_WEIGHT = (np.log(1e-4), np.log(100.0))


@dataclass(frozen=True)
class Metric:
    """A choice of W and of the noise, with minus its log likelihood."""

    W: Array
    log_ridge: float
    cost: float


class ARDOptimizer:
    """The search for W, where y is affine in z plus a Gaussian process in the inputs s."""

    def __init__(self, s: Array, z: Array, y: Array) -> None:
        self.s, (self.H, _) = s - s.mean(axis=0), affine_basis(z)
        self.y = y - self.H @ (self.H.T @ y)
        self.freedom = len(y) - self.H.shape[1]
        self.price = np.log(len(y)) / 2  # Of one parameter, as in the Bayesian information criterion.

    def search(self, hint: Mask) -> Array:
        """W, with zero columns for the inputs that do not matter. `hint` marks the likely ones."""
        metric = self._pruned(self.scaled(hint, steps=15))
        if not len(metric.W):
            return metric.W
        metric = self._pruned(self._tune_rows(metric, steps=20))
        return (self._oblique(metric) if len(metric.W) > 1 else metric).W

    def scaled(self, hint: Mask, steps: int = 30) -> Metric:
        """The best diagonal W."""
        weights = np.where(hint, 1.0, 0.3) if hint.any() else np.ones(len(hint))
        return self._tune_rows(self._best_start(np.diag(weights / np.linalg.norm(weights))), steps)

    def refined(self, W: Array) -> Array:
        """The best W of this rank over the same inputs, from this one."""
        return self._pruned(self._tune_entries(self._best_start(W / np.linalg.norm(W)))).W

    def _best_start(self, W: Array) -> Metric:
        # Rough and nearly noise-free, or smooth and noisy: the likelihood often has a peak at each.
        starts = [(0.7, -7.0), (2.0, -5.0), (2.0, -1.0), (6.0, -2.0), (30.0, -1.0)]
        return min((self._metric(size * W, ridge) for size, ridge in starts), key=lambda m: m.cost)

    def _pruned(self, metric: Metric) -> Metric:
        """Without each input that earns less than its price, weakest first."""
        sizes = np.linalg.norm(metric.W, axis=0) * self.s.std(axis=0)
        for column in np.argsort(sizes, kind="stable"):
            if metric.W[:, column].any():
                W = metric.W * (np.arange(len(sizes)) != column)
                trial = self._metric(W[W.any(axis=1)], metric.log_ridge)
                if trial.cost < metric.cost + self.price:
                    metric = trial
        return metric

    def _oblique(self, diagonal: Metric) -> Metric:
        """A W of few rows, started along the directions in which the fitted gradient varies most."""
        used = used_inputs(diagonal.W)
        white = self._whitening(used)
        slopes = self._slopes(diagonal) @ np.linalg.pinv(white)
        _, sizes, axes = np.linalg.svd(slopes - slopes.mean(axis=0), full_matrices=False)
        beyond = 1 - np.cumsum(sizes**2) / (sizes @ sizes + 1e-300)
        first = int((beyond < 0.15).argmax()) + 1
        best, best_score = diagonal, diagonal.cost + self.price * used.sum()
        for rank in range(first, min(first + 3, len(sizes) + 1)):
            parameters = rank * used.sum() - rank * (rank - 1) / 2
            round_already = rank == len(sizes) and sizes[-1] > 0.7 * sizes[0]
            if round_already or parameters > self.freedom / 5:
                break
            W = np.sqrt(sizes[:rank, None]) * axes[:rank] @ white
            W *= np.linalg.norm(self.s @ diagonal.W.T) / (np.linalg.norm(self.s @ W.T) + 1e-300)
            trial = self._tune_entries(self._metric(W, max(diagonal.log_ridge, -12.0)))
            if (score := trial.cost + self.price * parameters) < best_score:
                best, best_score = trial, score
            elif best is not diagonal:
                break
            if best is trial and best.log_ridge < _LOG_RIDGE[0] + 1 and beyond[rank - 1] < 1e-4:
                break
        return best if best is diagonal else self._pruned(best)

    def _whitening(self, used: Mask) -> Array:
        white = np.zeros((used.sum(), len(used)))
        white[:, used] = whitening(self.s[:, used])
        return white

    def _tune_rows(self, start: Metric, steps: int) -> Metric:
        """Tune the length of each row of W."""
        lengths = np.linalg.norm(start.W, axis=1)
        unit = start.W / lengths[:, None]
        return self._tune(
            np.r_[np.log(lengths), start.log_ridge],
            lambda logs: np.exp(logs)[:, None] * unit,
            lambda logs, slope: np.exp(logs) * (unit * slope).sum(axis=1),
            [_LOG_WEIGHT] * len(unit),
            steps,
        )

    def _tune_entries(self, start: Metric) -> Metric:
        """Tune all of W over the inputs in use, in whitened coordinates, with a separate overall size."""
        white = self._whitening(used_inputs(start.W))
        entries = start.W @ np.linalg.pinv(white)
        size = np.linalg.norm(entries) + 1e-300
        # The likelihood is far sharper in direction than in size, so directions take short steps.
        step = 0.05

        def build(values: Array) -> Array:
            return np.exp(values[0]) * (entries / size + step * values[1:].reshape(entries.shape)) @ white

        def pull_back(values: Array, slope: Array) -> Array:
            return np.r_[(build(values) * slope).sum(), step * np.exp(values[0]) * (slope @ white.T).ravel()]

        values = np.r_[np.log(size), np.zeros(entries.size), start.log_ridge]
        return self._tune(values, build, pull_back, [_LOG_WEIGHT] + [(-40.0, 40.0)] * entries.size, 25)

    def _tune(
        self,
        start: Array,
        build: Callable[[Array], Array],
        pull_back: Callable[[Array, Array], Array],
        bounds: list[tuple[float, float]],
        steps: int,
    ) -> Metric:
        """Descend from `start`: the parameters that `build` makes W from, then the log of the ridge."""

        def objective(values: Array) -> tuple[float, Array]:
            cost, slope, ridge_slope = self._cost_and_slopes(build(values[:-1]), values[-1])
            # Per row, so that the first step, which is the gradient itself, has a sensible length.
            return cost / self.freedom, np.r_[pull_back(values[:-1], slope), ridge_slope] / self.freedom

        options = {"maxiter": steps, "maxfun": steps + 10, "maxls": 8, "ftol": 1e-5, "gtol": 3e-4}
        result = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=[*bounds, _LOG_RIDGE], options=options
        )
        return Metric(build(result.x[:-1]), result.x[-1], float(result.fun * self.freedom))

    def _metric(self, W: Array, log_ridge: float) -> Metric:
        points = self.s @ W.T
        return Metric(W, log_ridge, self._solve(matern(points, points), log_ridge)[0])

    def _solve(self, kernel: Array, log_ridge: float) -> tuple[float, Array, Array, Array]:
        """Minus the restricted log likelihood, the Cholesky factor L, and L⁻¹ of H (orthonormal) and y."""
        kernel.flat[:: len(kernel) + 1] += np.exp(log_ridge)
        factor, _ = lapack.dpotrf(kernel.T, lower=True, overwrite_a=True)
        solved, _ = lapack.dtrtrs(factor, np.column_stack([self.H, self.y]), lower=True)
        Q, R = np.linalg.qr(solved)
        sizes = np.log(np.abs(R.diagonal()) + 1e-300)
        cost = self.freedom * sizes[-1] + sizes[:-1].sum() + np.log(factor.diagonal()).sum()
        return float(cost), factor, Q[:, :-1], Q[:, -1]

    def _cost_and_slopes(self, W: Array, log_ridge: float) -> tuple[float, Array, float]:
        """The cost, and its derivatives by W and by the log of the ridge."""
        points = self.s @ W.T
        kernel, rate = matern_with_rate(points, points)
        cost, factor, H, y = self._solve(kernel, log_ridge)
        fitted, _ = lapack.dtrtrs(
            factor, np.column_stack([H, np.sqrt(self.freedom) * y]), lower=True, trans=1
        )
        half, _ = lapack.dpotri(factor, lower=True, overwrite_c=True)
        # d cost = ½ trace(sensitivity · d kernel), but for the diagonal, which is counted twice here.
        sensitivity = half + half.T - fitted @ fitted.T
        ridge_slope = np.exp(log_ridge) * (np.trace(sensitivity) - np.trace(half)) / 2
        sensitivity *= rate
        np.fill_diagonal(sensitivity, 0)
        slope = (points * sensitivity.sum(axis=1)[:, None] - sensitivity @ points).T @ self.s
        return cost, slope, ridge_slope

    def _slopes(self, metric: Metric) -> Array:
        """The gradient of the fitted nonlinear part at each row, up to a common factor."""
        points = self.s @ metric.W.T
        kernel, rate = matern_with_rate(points, points)
        _, factor, _, y = self._solve(kernel, metric.log_ridge)
        rate *= lapack.dtrtrs(factor, y, lower=True, trans=1)[0]
        return (points * rate.sum(axis=1)[:, None] - rate @ points) @ metric.W
