"""An upright pendulum with three laws of noise, and the true risk of a certificate for it."""

from collections.abc import Callable

import numpy as np

import safe_init as si
from safe_init._util.arrays import Array

LIMITS = si.Constraints.box([-1, -1], [1, 1], -2, 2)
SIZE = 0.002
LAWS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Array]] = {
    "bounded": lambda rng, shape: rng.uniform(-1, 1, shape),
    "Gaussian": lambda rng, shape: rng.standard_normal(shape) / 2,
    "Student's t, 3": lambda rng, shape: rng.standard_t(3, shape) / 3,
}


def swing(x: Array, u: Array) -> Array:
    """An upright pendulum."""
    return x + 0.1 * np.stack([x[..., 1], np.sin(1.5 * x[..., 0]) + u[..., 0]], axis=-1)


def noisy_log(rows: int, law: str, place: str, seed: int, size: float = SIZE) -> si.Archive:
    rng = np.random.default_rng(seed)
    x, u = rng.uniform(-1, 1, (rows, 2)), rng.uniform(-2, 2, (rows, 1))
    before, after = size * LAWS[law](rng, (2, rows, 2))
    return si.Archive(x + (place == "sensor") * before, u, swing(x, u) + after)


def fresh_risk(certificate: si.Certificate, fresh: si.Archive) -> float:
    """The share of fresh steps in the certified region that leave the model."""
    rows = fresh[certificate.limits.contains(fresh.x, fresh.u)]
    return float(1 - certificate.explains(rows.x, rows.u, rows.x_next).mean())
