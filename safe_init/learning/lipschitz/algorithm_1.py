"""The paper's Algorithm 1, as printed: a Lipschitz constant from the level set of the slopes' density."""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.errors import BadData, NotCertifiable, NotEnoughData
from safe_init.learning.lipschitz.bound import LipschitzEstimate, flat_density
from safe_init.learning.lipschitz.level_set import KERNELS, cross_validate, largest_slopes, level_set

LEVEL = 1e-4  # The paper's λ, from section VI.
BOOTSTRAPS = 100
MOST_ROWS = 20_000  # Every pair of rows gives a slope.
_FEWEST_ROWS = 4
_BANDWIDTHS = np.geomspace(1 / 200, 1 / 2, 13)  # In units of the slopes' range.


def algorithm_1(
    q: Array,
    phi: Array,
    *,
    beta: float,
    level: float = LEVEL,
    bootstraps: int = BOOTSTRAPS,
    rng: np.random.Generator,
) -> LipschitzEstimate:
    """Lines 2 to 16: L̂ = |W*| + |w*|, from the level set of the slopes' density and its bootstrap."""
    check_size(len(q))
    _check_single_valued(q, phi)
    slopes = largest_slopes(q, phi)
    if not slopes.any():
        return LipschitzEstimate(0.0, 0.0, flat_density())
    kernel, bandwidth = choose_kernel(slopes, rng)
    found = level_set(slopes, kernel, bandwidth, level, beta=beta, bootstraps=bootstraps, rng=rng)
    return LipschitzEstimate(abs(found.edge) + found.margin, 0.0, found.density)


def choose_kernel(slopes: Array, rng: np.random.Generator) -> tuple[str, float]:
    """Line 6: the cross-validated kernel and bandwidth."""
    return cross_validate(slopes, KERNELS, max(np.ptp(slopes), 1e-6 * slopes.max()) * _BANDWIDTHS, rng)


def check_size(rows: int) -> None:
    """Refuse too few samples, or too many for a method whose cost is quadratic in them."""
    if rows < _FEWEST_ROWS:
        raise NotEnoughData(f"Too few samples: the paper's method needs {_FEWEST_ROWS} rows, but has {rows}.")
    if rows > MOST_ROWS:
        raise BadData(
            f"The paper's method compares every pair of rows, so it takes at most {MOST_ROWS:,}, but has "
            f"{rows:,}. Pass fewer, or use method='auto'."
        )


def _check_single_valued(q: Array, phi: Array) -> None:
    """Copies of a sample are harmless, but two values at one q make (12) divide by zero."""
    _, first, group = np.unique(q, axis=0, return_index=True, return_inverse=True)
    if len(first) == 1:
        raise NotEnoughData("Every row of q is the same, so there is no slope to take.")
    differs = np.abs(phi - phi[first[group]]) > 1e-12 * np.abs(phi).max()
    if differs.any():
        row = int(differs.argmax())
        raise NotCertifiable(
            f"Samples {first[group[row]]} and {row} have the same q but different values of φ, so the "
            "paper's slope between them is infinite. method='auto' allows for noise."
        )
