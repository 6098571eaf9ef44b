"""Learn the Lipschitz constant of one function from samples of it."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, Mask, numbers, share, vector
from safe_init._util.seeds import random_seed
from safe_init.errors import BadData
from safe_init.learning.lipschitz.algorithm_1 import BOOTSTRAPS, LEVEL, algorithm_1
from safe_init.learning.lipschitz.bound import LipschitzEstimate
from safe_init.learning.lipschitz.default import default_estimate

MOST_ROWS = 2_000_000
MOST_COLUMNS = 45
_MOST_BOOTSTRAPS = 20_000


def learn_lipschitz(
    q: ArrayLike,
    phi: ArrayLike,
    *,
    domain: tuple[ArrayLike, ArrayLike] | None = None,
    method: str = "auto",
    beta: float = 1e-4,
    seed: int | None = 0,
    level: float | None = None,
    bootstraps: int | None = None,
) -> LipschitzEstimate:
    """Overestimate L in |φ(a) − φ(b)| ≤ L ‖a − b‖ from samples of φ.

    Args:
        q: N×d arguments, or N numbers.
        phi: The N values of φ, which may be noisy.
        domain: The box (low, high) on which L is to hold; by default, the box that the samples span.
        method: "auto" separates noise from slope. "paper" is Algorithm 1 as printed.
        beta: The confidence parameter. A smaller one gives a more cautious estimate.
        seed: The same samples and seed give the same result. None draws a fresh one.
        level: For "paper" only: the density λ of the level set, by default 1e-4.
        bootstraps: For "paper" only: the number of resamples, by default 100.

    Returns:
        The estimate `.value`, a bound on the `.noise`, and the `.density` of the slopes.

    Raises:
        BadData: An argument is malformed, or q is past the size limits.
        NotEnoughData: The samples are too few, or do not cover `domain`.
        NotCertifiable: With "paper", two samples have the same q but different values.

    Example:
        >>> q = np.linspace(-1, 1, 200)
        >>> 3 <= learn_lipschitz(q, q**3).value <= 3.5
        True
    """
    q, phi = _samples(q, phi)
    beta, rng = share("beta", beta), np.random.default_rng(random_seed("seed", seed))
    box = None if domain is None else _box(domain, q.shape[1])
    inside = np.ones(len(q), dtype=bool) if box is None else _inside(q, *box)
    if method == "paper":
        level, bootstraps = _paper_options(level, bootstraps)
        return algorithm_1(q[inside], phi[inside], beta=beta, level=level, bootstraps=bootstraps, rng=rng)
    if method != "auto":
        raise BadData(f"method must be 'auto' or 'paper', but is {method!r}.")
    if level is not None or bootstraps is not None:
        raise BadData("level and bootstraps belong to method='paper'; the default method sets its own.")
    return default_estimate(q[inside], phi[inside], box, beta=beta, rng=rng)


def _samples(q: ArrayLike, phi: ArrayLike) -> tuple[Array, Array]:
    q, phi = numbers("q", q), numbers("phi", phi)
    if q.ndim not in (1, 2) or not q.size:
        raise BadData(f"q must have shape (N, d) and not be empty, but has shape {q.shape}.")
    if phi.shape not in ((len(q),), (len(q), 1)):
        raise BadData(
            f"phi must have one value for each of the {len(q)} rows of q, but has shape {phi.shape}. "
            "Learn several channels one at a time."
        )
    q = q.reshape(len(q), -1)
    if len(q) > MOST_ROWS or q.shape[1] > MOST_COLUMNS:
        raise BadData(f"q may have at most {MOST_ROWS:,} rows and {MOST_COLUMNS} columns, but is {q.shape}.")
    return q, phi.ravel()


def _box(domain: tuple[ArrayLike, ArrayLike], size: int) -> tuple[Array, Array]:
    try:
        low, high = domain
    except (TypeError, ValueError) as error:
        raise BadData(f"domain must be a pair (low, high), but is {domain!r}.") from error
    low, high = vector("domain's low", low, size), vector("domain's high", high, size)
    if (low >= high).any():
        raise BadData(f"domain's low must be below its high, but is not in column {(low >= high).argmax()}.")
    return low, high


def _inside(q: Array, low: Array, high: Array) -> Mask:
    """Samples beyond the domain say nothing of the constant within it (Remark 4)."""
    rounding = 1e-6 * (high - low)
    inside = ((q >= low - rounding) & (q <= high + rounding)).all(axis=1)
    if not inside.any():
        raise BadData("No row of q lies inside the domain.")
    return np.asarray(inside)


def _paper_options(level: float | None, bootstraps: int | None) -> tuple[float, int]:
    density = numbers("level", LEVEL if level is None else level)
    if density.ndim or density <= 0:
        raise BadData(f"level must be a positive number, but is {level!r}.")
    count = BOOTSTRAPS if bootstraps is None else bootstraps
    if not isinstance(count, Integral) or not 1 <= count <= _MOST_BOOTSTRAPS:
        raise BadData(f"bootstraps must be a whole number from 1 to {_MOST_BOOTSTRAPS:,}, but is {count!r}.")
    return float(density), int(count)
