"""The default Lipschitz bound, from slopes between samples and from a bound on the gradient."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from safe_init._util.arrays import Array
from safe_init.evidence import SlopeDensity
from safe_init.learning.lipschitz.level_set import cross_validate, largest_slopes, level_set
from safe_init.learning.regression.kernel import Indices

_PAIRED_ROWS = 500
_NEIGHBOUR_ROWS = 3000
_STEEPEST_PAIRS = 25
# In units of the largest slope, so that the units of q and φ do not matter.
_LEVEL = 1e-2
_BANDWIDTHS = np.geomspace(0.004, 0.02, 4)
_BOOTSTRAPS = 100
_PADDING = 1.03
# Under noise the fit flattens a narrow peak of the gradient by more than its deviation shows. The residual
# then still holds part of the peak. Both figures were set on steep functions with known constants.
_LOST_BY_CHANCE = 0.45  # In standard deviations of the gradient.
_FLATTENING = 8.0  # The whole loss, over the part beyond chance that a second fit finds.


@dataclass(frozen=True)
class LipschitzEstimate:
    """|φ(a) − φ(b)| ≤ value · ‖a − b‖, for samples of φ that are each off by at most `noise`.

    `noise` is a bound, not a standard deviation, in the units of φ. The paper's method takes it to be 0.
    `density` is the kernel density of the slopes between samples, for plotting.
    """

    value: float
    noise: float
    density: SlopeDensity = field(repr=False)


def gradient_bounds(
    gradient: Array, gradient_std: Array, beta: float, length_std: Array | None = None
) -> Array:
    """For each row, an upper 1 − β confidence bound on the gradient's length.

    `length_std` is the standard deviation along the gradient itself. Without it, every entry is put at its
    own bound, which holds however the entries' errors are correlated.
    """
    deviations = max(-ndtri(beta), 0.0)
    if length_std is None:
        return np.linalg.norm(np.abs(gradient) + deviations * gradient_std, axis=-1)
    across = np.maximum((gradient_std**2).sum(axis=-1) - length_std**2, 0)
    return np.sqrt((np.linalg.norm(gradient, axis=-1) + deviations * length_std) ** 2 + across)


def flattening(lost: Array, std: Array) -> Array:
    """What to add to a gradient's length, given what a second smoothing would take from it."""
    return _FLATTENING * np.maximum(lost - _LOST_BY_CHANCE * std, 0)


def steepest_gradient(gradient: Array, gradient_std: Array, beta: float) -> float:
    """An upper confidence bound on the gradient's length over all rows of these N×r arrays."""
    return float(gradient_bounds(gradient, gradient_std, beta).max(initial=0.0))


def bound_slope(
    q: Array, values: Array, steepest: float, *, noise: float = 0.0, beta: float, rng: np.random.Generator
) -> LipschitzEstimate:
    """The larger of the slopes' level set and `steepest`, the caller's bound on the gradient, padded.

    `values` is φ at the rows of q, to within `noise`, which is taken off each slope. Of many rows, a random
    few thousand are used.
    """
    rows = rng.choice(len(q), min(len(q), _NEIGHBOUR_ROWS), replace=False)
    if len(rows) > _PAIRED_ROWS:
        rows = np.union1d(rows[:_PAIRED_ROWS], rows[steepest_neighbours(q[rows], values[rows], noise)])
    slopes = largest_slopes(q[rows], values[rows], noise) if len(rows) > 1 else np.zeros(2)
    unit = slopes.max()
    if unit == 0:
        return LipschitzEstimate(_PADDING * steepest, noise, flat_density())
    kernel, bandwidth = cross_validate(slopes / unit, ["gaussian"], _BANDWIDTHS, rng)
    found = level_set(
        slopes,
        kernel,
        bandwidth * unit,
        _LEVEL / unit,
        beta=beta,
        bootstraps=_BOOTSTRAPS,
        rng=rng,
        from_zero=True,
    )
    return LipschitzEstimate(_PADDING * max(found.edge + found.margin, steepest), noise, found.density)


def steepest_neighbours(q: Array, values: Array, noise: float) -> Indices:
    """The rows of the steepest few pairs of nearest neighbours: a narrow feature shows only there."""
    if not q.shape[1]:
        return np.arange(0)
    runs, others = KDTree(q).query(q, k=[2, 3], eps=1.0)
    rises = np.abs(values[:, None] - values[others]) - 2 * noise
    slopes = rises / np.where(runs > 0, runs, np.inf)
    rows = np.argsort(-slopes.max(axis=1), kind="stable")[:_STEEPEST_PAIRS]
    return np.union1d(rows, others[rows, slopes[rows].argmax(axis=1)])


def flat_density() -> SlopeDensity:
    """Stands in where every slope is zero, so that there is no density to draw."""
    return SlopeDensity((0.0,), (0.0,), 0.0)
