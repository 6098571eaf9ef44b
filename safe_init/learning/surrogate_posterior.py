"""Gaussian-process regression on inducing points, for a kernel that is already chosen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from safe_init._arrays import Array
from safe_init.learning.surrogate_kernel import (
    SLOPE_VARIANCE,
    affine_basis,
    matern,
    matern_with_rate,
    with_constant,
)

_CHUNK = 256  # Rows at a time: their kernel block then stays in the cache.


@dataclass(frozen=True, eq=False)
class Surrogate:
    """y ≈ [1 z]·affine + Σ weightsᵢ k(directions z, centresᵢ), with its posterior uncertainty.

    The nonlinear part depends on z only through `directions @ z`, whose rows are in units of the kernel's
    length scale. With no rows the function is affine. `noise` is the standard deviation of y about it.
    """

    directions: Array
    centres: Array
    weights: Array
    affine: Array
    noise: float
    amplitude: float  # The nonlinear part's prior standard deviation.
    # With k the kernel row at z, the variance is ‖k·kernel_spread + [1 z]·coupled_spread‖²
    # + ‖[1 z]·affine_spread‖² + amplitude² (1 − ‖k·unmix‖²). The last is what the centres cannot express.
    unmix: Array
    kernel_spread: Array
    coupled_spread: Array
    affine_spread: Array
    fitted_keys: Array  # Sorted.
    held_out_errors: Array

    def predict(self, z: Array) -> Array:
        """The posterior mean at each row."""
        return _in_chunks(lambda part: self._kernel(part) @ self.weights, z) + self._affine_part(z)

    def std(self, z: Array) -> Array:
        """The posterior standard deviation of the function, without the noise, at each row."""
        return np.sqrt(_in_chunks(self._variance, z))

    def gradient(self, z: Array) -> Array:
        """The gradient of the posterior mean, N×d."""
        slopes = _in_chunks(lambda part: self._kernel_slopes(part) @ self.weights, z)
        return slopes @ self.directions + self.affine[1:]

    def gradient_std(self, z: Array) -> Array:
        """The posterior standard deviation of each entry of the gradient, N×d."""
        return np.sqrt(_in_chunks(self._gradient_variance, z))

    def errors(self, z: Array, y: Array) -> Array:
        """y minus its prediction. A row that was fitted, or a copy of one, is predicted from the others."""
        keys = row_keys(z, y)
        place = np.minimum(np.searchsorted(self.fitted_keys, keys), len(self.fitted_keys) - 1)
        return np.where(self.fitted_keys[place] == keys, self.held_out_errors[place], y - self.predict(z))

    def _affine_part(self, z: Array) -> Array:
        return z @ self.affine[1:] + self.affine[0]

    def _kernel(self, z: Array) -> Array:
        return matern(z @ self.directions.T, self.centres)

    def _kernel_slopes(self, z: Array) -> Array:
        """The kernel row's derivative along each direction, N×r×M."""
        points = z @ self.directions.T
        _, rate = matern_with_rate(points, self.centres)
        return rate[:, None, :] * (points[:, :, None] - self.centres.T)

    def _variance(self, z: Array) -> Array:
        kernel, design = self._kernel(z), with_constant(z)
        fitted = _squares(kernel @ self.kernel_spread + design @ self.coupled_spread)
        missed = np.maximum(1 - _squares(kernel @ self.unmix), 0)
        return fitted + _squares(design @ self.affine_spread) + self.amplitude**2 * missed

    def _gradient_variance(self, z: Array) -> Array:
        slopes, W, coupled = self._kernel_slopes(z), self.directions, self.coupled_spread[1:]
        flat = slopes.reshape(len(z) * len(W), len(self.centres))
        spread = (flat @ self.kernel_spread).reshape(slopes.shape)
        expressed = (flat @ self.unmix).reshape(slopes.shape)
        fitted = ((spread @ spread.mT @ W + 2 * spread @ coupled.T) * W).sum(axis=1) + _squares(coupled)
        missed = SLOPE_VARIANCE * _squares(W.T) - (expressed @ expressed.mT @ W * W).sum(axis=1)
        unsure = _squares(self.affine_spread[1:]) + self.amplitude**2 * np.maximum(missed, 0)
        return np.maximum(fitted, 0) + unsure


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
        features = _in_chunks(lambda z: matern(z @ directions.T, self.centres), sample.z) @ self.unmix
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
        leverage = _squares(self.sample.H) + _squares(self.features @ self._spread)
        return self.residual / np.maximum(1 - leverage, 1e-12)

    def surrogate(self) -> Surrogate:
        sample = self.sample
        noise = sample.scale * float(np.sqrt(self.variance))
        shadow = sample.to_H @ self.overlap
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
            fitted_keys=sample.keys[order],
            held_out_errors=sample.scale * self.held_out[order],
        )


def row_keys(z: Array, y: Array) -> Array:
    """One number for each row, equal for copies of a row and in practice for no others."""
    keys = y / np.maximum(np.abs(y), 1e-300) + np.log(np.maximum(np.abs(y), 1e-300)) / np.pi
    # Column by column, since a matrix product may round copies of a row differently.
    for j, column in enumerate(z.T):
        keys += np.exp(np.sin(j + 1.0)) * column
    return keys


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


def _squares(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows)


def _in_chunks(function: Callable[[Array], Array], z: Array) -> Array:
    return np.concatenate([function(z[start : start + _CHUNK]) for start in range(0, len(z) or 1, _CHUNK)])
