"""A fitted surrogate: its mean, its gradient, and how sure it is of each."""

from dataclasses import dataclass

import numpy as np

from safe_init._util.arrays import Array
from safe_init.learning.regression.kernel import (
    SLOPE_VARIANCE,
    in_chunks,
    matern,
    matern_slopes,
    squares,
    with_constant,
)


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
    lost_weights: Array  # With `lost_affine`, the fit of this fit's own residual.
    lost_affine: Array
    fitted_keys: Array  # Sorted.
    held_out_errors: Array

    def predict(self, z: Array) -> Array:
        """The posterior mean at each row."""
        return in_chunks(lambda part: self._kernel(part) @ self.weights, z) + self._affine_part(z)

    def std(self, z: Array) -> Array:
        """The posterior standard deviation of the function, without the noise, at each row."""
        return np.sqrt(in_chunks(self._variance, z))

    def gradient(self, z: Array) -> Array:
        """The gradient of the posterior mean, N×d."""
        slopes = in_chunks(lambda part: self._kernel_slopes(part) @ self.weights, z)
        return slopes @ self.directions + self.affine[1:]

    def lost_gradient(self, z: Array) -> Array:
        """What smoothing takes from the gradient, N×d, judged by what it would take from the fit itself."""
        slopes = in_chunks(lambda part: self._kernel_slopes(part) @ self.lost_weights, z)
        return slopes @ self.directions + self.lost_affine[1:]

    def gradient_std(self, z: Array) -> Array:
        """The posterior standard deviation of each entry of the gradient, N×d."""
        return np.sqrt(in_chunks(self._gradient_variance, z))

    def slope_std(self, z: Array, along: Array) -> Array:
        """The posterior standard deviation of gradient · along, for each row of z and of `along`."""
        return np.sqrt(
            in_chunks(lambda part: self._slope_variance(*np.hsplit(part, 2)), np.hstack([z, along]))
        )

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
        return matern_slopes(z @ self.directions.T, self.centres)

    def _variance(self, z: Array) -> Array:
        kernel, design = self._kernel(z), with_constant(z)
        fitted = squares(kernel @ self.kernel_spread + design @ self.coupled_spread)
        missed = np.maximum(1 - squares(kernel @ self.unmix), 0)
        return fitted + squares(design @ self.affine_spread) + self.amplitude**2 * missed

    def _slope_variance(self, z: Array, along: Array) -> Array:
        steps = along @ self.directions.T
        slopes = np.einsum("nr,nrm->nm", steps, self._kernel_slopes(z))
        fitted = squares(slopes @ self.kernel_spread + along @ self.coupled_spread[1:])
        missed = np.maximum(SLOPE_VARIANCE * squares(steps) - squares(slopes @ self.unmix), 0)
        return fitted + squares(along @ self.affine_spread[1:]) + self.amplitude**2 * missed

    def _gradient_variance(self, z: Array) -> Array:
        slopes, W, coupled = self._kernel_slopes(z), self.directions, self.coupled_spread[1:]
        flat = slopes.reshape(len(z) * len(W), len(self.centres))
        spread = (flat @ self.kernel_spread).reshape(slopes.shape)
        expressed = (flat @ self.unmix).reshape(slopes.shape)
        fitted = ((spread @ spread.mT @ W + 2 * spread @ coupled.T) * W).sum(axis=1) + squares(coupled)
        missed = SLOPE_VARIANCE * squares(W.T) - (expressed @ expressed.mT @ W * W).sum(axis=1)
        unsure = squares(self.affine_spread[1:]) + self.amplitude**2 * np.maximum(missed, 0)
        return np.maximum(fitted, 0) + unsure


def row_keys(z: Array, y: Array) -> Array:
    """One number for each row, equal for copies of a row and in practice for no others."""
    keys = y / np.maximum(np.abs(y), 1e-300) + np.log(np.maximum(np.abs(y), 1e-300)) / np.pi
    # Column by column, since a matrix product may round copies of a row differently.
    for j, column in enumerate(z.T):
        keys += np.exp(np.sin(j + 1.0)) * column
    return keys
