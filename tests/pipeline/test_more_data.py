"""Further rows from the same plant, wherever they lie and however many, must not shrink the safe set."""

from functools import cache

import numpy as np
import pytest

import safe_init as si
from tests.oracles.noisy_pendulum import LIMITS, swing

REACH = np.array([1, 1, 2])


def measured(z, noise, rng):
    return si.Archive(z[:, :2], z[:, 2:], swing(z[:, :2], z[:, 2:]) + noise * rng.uniform(-1, 1, (len(z), 2)))


def scattered(rows, share, centre=0.0):
    return lambda noise, rng: measured((centre + share * rng.uniform(-1, 1, (rows, 3))) * REACH, noise, rng)


def slow_trajectory(noise, rng, rows=6000):
    """A regulator follows a target that takes 3,000 steps to swing once."""
    x, u = np.zeros((rows + 1, 2)), np.zeros((rows, 1))
    for k, push in enumerate(noise * rng.uniform(-1, 1, (rows, 2))):
        u[k] = -np.sin(1.5 * x[k, 0]) + 2 * (0.6 * np.sin(k / 477) - x[k, 0]) - 2 * x[k, 1]
        x[k + 1] = swing(x[k], u[k]) + push
    return si.Archive(x[:-1], u, x[1:])


ADDITIONS = {
    "near rest": scattered(8000, 0.1),
    "at rest": scattered(150_000, 1e-4),
    "at rest, quieter": lambda noise, rng: scattered(30_000, 0.01)(noise / 20, rng),
    "in a corner": scattered(8000, 0.05, 0.8),
    "everywhere": scattered(15_000, 1.0),
    "a slow trajectory": slow_trajectory,
}


def share_of_box(archive, **options):
    states = np.random.default_rng(0).uniform(-1, 1, (40_000, 2))
    return si.certify(archive, LIMITS, **options).contains(states).mean()


@cache
def base(noise, risk=None):
    archive = scattered(1200, 1.0)(noise, np.random.default_rng(0))
    return archive, share_of_box(archive, risk=risk)


@pytest.mark.parametrize("addition", ADDITIONS)
def test_further_rows_do_not_shrink_the_safe_set(addition):
    noise = 0.01
    archive, before = base(noise)
    assert before > 0.5
    assert share_of_box(archive + ADDITIONS[addition](noise, np.random.default_rng(1))) > 0.97 * before
