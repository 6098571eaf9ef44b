"""Further rows from the same plant, wherever they lie and however many, must not shrink the safe set."""

from functools import cache

import numpy as np
import pytest

import safe_init as si
from tests.oracles.flawed_logs import CART_LIMITS, Cart
from tests.oracles.known_plants import cubic
from tests.oracles.noisy_pendulum import LIMITS, swing
from tests.oracles.random_plants import clusters, draw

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


def share_of_box(archive, limits=LIMITS, **options):
    """The safe set's share of the state limits, for a certificate that must have no memory."""
    certificate, (low, high) = si.certify(archive, limits, **options), limits.bounds()
    assert not certificate.has_memory
    states = np.random.default_rng(0).uniform(low, high, (40_000, len(low)))[:, : archive.n_states]
    return certificate.contains(states).mean()


@cache
def base(noise):
    archive = scattered(1200, 1.0)(noise, np.random.default_rng(0))
    return archive, share_of_box(archive)


@pytest.mark.parametrize("addition", ADDITIONS)
def test_further_rows_do_not_shrink_the_safe_set(addition):
    noise = 0.01
    archive, before = base(noise)
    assert before > 0.5
    assert share_of_box(archive + ADDITIONS[addition](noise, np.random.default_rng(1))) > 0.97 * before


def test_five_thousand_rows_near_rest_leave_cubic_its_room():
    case, rng = cubic(), np.random.default_rng(0)
    spread = np.repeat([1.0, 0.1], [1000, 5000])[:, None]
    x, u = spread * case.states(6000, rng), spread * rng.uniform(-1, 1, (6000, 1))
    archive = si.Archive(x, u, case.step(x, u))
    before, after = (share_of_box(rows, case.constraints) for rows in (archive[:1000], archive))
    assert after > 0.97 * before > 0.75


@pytest.mark.parametrize("seed", [0, 3])
def test_clusters_anywhere_leave_a_random_plant_its_room(seed):
    case, archive, prior = draw(seed, "uniform")
    rng, n = np.random.default_rng(seed), archive.n_states
    z = clusters(case.low, case.high, rng)
    more = archive + si.Archive(z[:, :n], z[:, n:], case.step(z, rng))
    before, after = (share_of_box(rows, case.constraints, prior=prior) for rows in (archive, more))
    assert after > 0.97 * before


@cache
def episodes_with_jumps():
    archive = Cart().log(30, 100)
    return archive, share_of_box(archive, CART_LIMITS)


@pytest.mark.parametrize("seed", range(4))
def test_smooth_actions_added_to_a_log_with_jumps_cost_no_room_and_add_no_memory(seed):
    rng, (archive, before) = np.random.default_rng(seed), episodes_with_jumps()
    episodes, steps = [(1, 12_000), (60, 300), (4, 2000), (200, 30)][seed]
    smooth = Cart().tracking(
        episodes, steps, reach=rng.uniform(0.05, 0.9), rate=10 ** rng.uniform(-2.5, -1.3)
    )
    assert share_of_box(smooth + archive if seed % 2 else archive + smooth, CART_LIMITS) > 0.97 * before
