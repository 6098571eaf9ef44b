"""Gaussian-process regression on inducing points, for a kernel that is already chosen."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from safe_init._util.arrays import Array
from safe_init.learning.regression.kernel import affine_basis, in_chunks, matern, matern_slopes, squares
from safe_init.learning.regression.posterior import Surrogate, row_keys


class Sample:
    """The rows to fit, with their least-squares affine fit taken off and what is left scaled to size 1."""

    def __init__(self, z: Array, y: Array) -> None:
        self.z, self.keys = z, row_keys(z, y)
        self.H, self.to_basis = affine_basis(z)
        self.to_H = self.to_basis[:, : self.H.shape[1]]
        self.freedom = len(z) - self.H.shape[1]
        self.affine = self.to_H @ (self.H.T @ y)
        residual = y - self.H @ (self.H.T @ y)
        self.scale = float(np.abs(residual).max())
        self.residual = residual / (self.scale or 1.0)


class Regression:
    """The fit of a sample for given directions and centres. `cost` is minus the log evidence.

    The affine part has a flat prior, so the kernel's features are fitted with their own affine part
    removed. The noise and the amplitude take their most likely values.
    """

    def __init__(self, sample: Sample, directions: Array, centres: Array) -> None:
        self.sample, self.directions = sample, directions
        self.centres, self.unmix = _independent(centres @ directions.T)
        features = in_chunks(lambda z: matern(z @ directions.T, self.centres), sample.z) @ self.unmix
        self.overlap = sample.H.T @ features
        features -= sample.H @ self.overlap
        self.features = features
        powers, self.modes = np.linalg.eigh(features.T @ features)
        self.powers = np.maximum(powers, 0)
        loads = self.modes.T @ (features.T @ sample.residual)
        self.cost, self.ridge, self.variance = _best_ridge(self.powers, loads, sample)
        self.coefficients = self.modes @ (loads / (self.powers + self.ridge))
        self.residual = sample.residual - features @ self.coefficients

    @classmethod
    def affine_only(cls, sample: Sample) -> Regression:
        return cls(sample, np.zeros((0, sample.z.shape[1])), sample.z[:0])

    @cached_property
    def _spread(self) -> Array:
        return self.modes / np.sqrt(self.powers + self.ridge)

    @cached_property
    def held_out(self) -> Array:
        """Each row's error when it is left out of the fit."""
        leverage = squares(self.sample.H) + squares(self.features @ self._spread)
        return self.residual / np.maximum(1 - leverage, 1e-12)

    def step(self, changes: Array) -> tuple[Array, float]:
        """The Gauss-Newton step in parameters that move the fit by these columns, and the cost it saves."""
        changes = changes - self.sample.H @ (self.sample.H.T @ changes)
        absorbed = self._spread.T @ (self.features.T @ changes)
        pull = changes.T @ self.residual
        step = np.linalg.lstsq(changes.T @ changes - absorbed.T @ absorbed, pull)[0]
        return step, float(step @ pull / (2 * self.variance))

    def slopes(self) -> Array:
        """The derivative of the scaled nonlinear part along each direction, N×r."""
        weights = self.unmix @ self.coefficients
        return in_chunks(
            lambda z: matern_slopes(z @ self.directions.T, self.centres) @ weights, self.sample.z
        )

    def surrogate(self) -> Surrogate:
        sample = self.sample
        noise = sample.scale * float(np.sqrt(self.variance))
        shadow = sample.to_H @ self.overlap
        lost = sample.scale * self.ridge * self._spread @ (self._spread.T @ self.coefficients)
        order = np.argsort(sample.keys)
        return Surrogate(
            directions=self.directions,
            centres=self.centres,
            weights=sample.scale * self.unmix @ self.coefficients,
            affine=sample.affine - sample.scale * shadow @ self.coefficients,
            noise=noise,
            amplitude=noise / float(np.sqrt(self.ridge)) if len(self.centres) else 0.0,
            unmix=self.unmix,
            kernel_spread=noise * self.unmix @ self._spread,
            coupled_spread=-noise * shadow @ self._spread,
            affine_spread=noise * sample.to_basis,
            lost_weights=self.unmix @ lost,
            lost_affine=-shadow @ lost,
            fitted_keys=sample.keys[order],
            held_out_errors=sample.scale * self.held_out[order],
        )


def _independent(centres: Array) -> tuple[Array, Array]:
    """The centres that the others do not make redundant, and the map that whitens their kernel columns."""
    if not len(centres):
        return centres, np.zeros((0, 0))
    factor, order, rank, _ = lapack.dpstrf(matern(centres, centres), tol=1e-12)
    return centres[order[:rank] - 1], np.triu(lapack.dtrtri(factor[:rank, :rank])[0])


def _best_ridge(powers: Array, loads: Array, sample: Sample) -> tuple[float, float, float]:
    """(cost, noise variance over amplitude², noise variance) where the evidence is largest."""
    total, freedom = sample.residual @ sample.residual, max(sample.freedom, 1)
    ridges = max(powers.max(initial=0.0), 1e-6) * np.logspace(-13, 3, 321)[:, None]
    misfit = np.maximum(total - (loads**2 / (powers + ridges)).sum(axis=1), 1e-13 * total + 1e-300)
    costs = (freedom * np.log(misfit) + np.log1p(powers / ridges).sum(axis=1)) / 2
    best = costs.argmin()
    return float(costs[best]), float(ridges[best, 0]), float(misfit[best] / freedom)
