"""Functions with known Lipschitz constants, and a second estimator to compare ours with."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import weibull_max

from safe_init import learn_lipschitz
from safe_init.learning.lipschitz.level_set import largest_slopes


@dataclass(frozen=True)
class Case:
    """A function on [−1, 1]ᵈ, with its exact constant there."""

    name: str
    kind: str
    dimensions: int
    function: Callable[[np.ndarray], np.ndarray]
    constant: float


def norm(q):
    return np.linalg.norm(q, axis=1)


CASES = [
    Case("cubic", "smooth", 1, lambda q: q[:, 0] ** 3, 3),
    Case("sine", "smooth", 1, lambda q: np.sin(6 * q[:, 0]), 6),
    Case("tanh", "steep", 1, lambda q: np.tanh(10 * q[:, 0]), 10),
    Case("exponential", "steep", 1, lambda q: np.exp(3 * q[:, 0]), 3 * np.e**3),
    Case("dead-zone", "kinked", 1, lambda q: q[:, 0] - np.clip(q[:, 0], -0.4, 0.4), 1),
    Case("product", "smooth", 2, lambda q: q[:, 0] * q[:, 1], 2**0.5),
    Case("bump", "steep", 2, lambda q: np.exp(-8 * norm(q) ** 2), 4 * np.e**-0.5),
    Case("saturation", "kinked", 2, lambda q: np.clip(2 * q[:, 0] - q[:, 1], -1, 1), 5**0.5),
    Case("cone", "kinked", 3, norm, 1),
    Case("bowl-3", "smooth", 3, lambda q: norm(q) ** 2, 2 * 3**0.5),
    Case("sine-of-sum", "smooth", 4, lambda q: np.sin(q.sum(axis=1)), 2),
    Case("bowl-6", "smooth", 6, lambda q: norm(q) ** 2, 2 * 6**0.5),
    Case("friction", "steep", 2, lambda q: np.arctan(12 * q[:, 0]) + 5 * q[:, 1], 13),
    Case("ramp", "kinked", 3, lambda q: np.maximum(q[:, 0] + 2 * q[:, 2] - 0.5, 0), 5**0.5),
    Case("coupling", "smooth", 5, lambda q: np.sin(2 * q[:, 0] - 2 * q[:, 1]) + q[:, 2] * q[:, 4], 10**0.5),
    # The method's settings were chosen without the last three.
    Case("quintic", "steep", 1, lambda q: q[:, 0] ** 5 - q[:, 0], 4),
    Case("logistic", "steep", 3, lambda q: 1 / (1 + np.exp(-12 * q[:, 1] + 5 * q[:, 2] - 3)), 3.25),
    Case("swing", "smooth", 2, lambda q: q[:, 1] * np.sin(2 * q[:, 0]), 2),
]
NOISE_SHARES = (0.0, 0.01)


def sample(case, noise_share, seed, samples=500):
    """Uniform samples, with Gaussian noise whose standard deviation is a share of the function's range."""
    rng = np.random.default_rng([seed, *case.name.encode()])
    q = rng.uniform(-1, 1, (samples, case.dimensions))
    phi = case.function(q)
    return q, phi + noise_share * np.ptp(phi) * rng.normal(size=samples)


def default(q, phi, seed):
    return learn_lipschitz(q, phi, domain=(-1, 1), seed=seed).value


def reverse_weibull(q, phi, seed, groups=25):
    """After Wood and Zhang: the upper end of a reverse Weibull law fitted to the largest slopes of groups."""
    parts = np.array_split(np.random.default_rng(seed).permutation(len(q)), groups)
    maxima = np.array([largest_slopes(q[part], phi[part]).max() for part in parts])
    top, spread = maxima.max(), np.ptp(maxima)
    if spread < 1e-9 * top:
        return top
    with warnings.catch_warnings(action="ignore"):
        _, end, _ = weibull_max.fit((maxima - top) / spread, 1.5, loc=0.1, scale=0.5)
    return top + spread * end


def ratios(method, case, noise_share, seeds, samples=500):
    """Estimate over truth, for each seed."""
    return (
        np.array([method(*sample(case, noise_share, seed, samples), seed) for seed in seeds]) / case.constant
    )
