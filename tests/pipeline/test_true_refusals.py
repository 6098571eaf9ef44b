"""Refusals of many kinds, for random logs in random units: every number in them must be true."""

import numpy as np
import pytest

import safe_init as si
from tests.oracles import flawed_logs
from tests.oracles.claims import Problem, check_claims

LINE, PLANE = si.Constraints.box(-1, 1, -1, 1), flawed_logs.CART_LIMITS


def cart(x, u):
    return x + 0.1 * np.c_[x[:, 1], u[:, 0]]


def unstable(x, u):
    return 1.1 * x + 0.15 * u


def sampled(rng, step=cart, limits=PLANE, rows=1000, change=lambda z: z, noise=lambda shape: 0.0, **options):
    z = change(rng.uniform(*limits.bounds(), (rows, limits.n_states + 1)))
    x, u = z[:, :-1], z[:, -1:]
    return Problem(si.Archive(x, u, step(x, u) + noise(x.shape)), limits, step, options)


def logged(make, **options):
    def problem(rng):
        log = make(rng)
        return Problem(log.archive, log.constraints, None, options)

    return problem


def with_resets(rng):
    return sampled(
        rng, noise=lambda shape: (rng.random((shape[0], 1)) < 0.02) * rng.choice([-0.7, 0.5], shape)
    )


def on_a_circle(rng):
    radius = rng.uniform(0.3, 0.9)
    return sampled(
        rng, change=lambda z: np.c_[radius * np.cos(3 * z[:, 0]), radius * np.sin(3 * z[:, 0]), z[:, 2]]
    )


def with_a_noisy_sensor(rng):
    u = rng.uniform(-1, 1, 1500)
    y = flawed_logs.first_order(4 * u, rng, pole=0.95) + rng.normal(0, 0.06, 1500)
    archive = si.Archive(y[:-1], u[:-1], y[1:])
    return Problem(
        archive, si.Constraints.box(-0.4, 0.4, -1, 1), lambda x, u: 0.95 * x + 0.2 * u, {"memory": False}
    )


REFUSALS = {
    "Too few rows": lambda rng: sampled(rng, rows=40, change=lambda z: 1.2 * z[rng.integers(40, size=300)]),
    "takes only": lambda rng: sampled(
        rng, change=lambda z: np.c_[z[:, :2], np.round(rng.integers(2, 8) * z[:, 2]) / 8]
    ),
    "lies in a gap": lambda rng: sampled(
        rng, change=lambda z: z[np.hypot(z[:, 0], z[:, 1]) > rng.uniform(0.3, 0.5)]
    ),
    "one side": lambda rng: sampled(rng, change=lambda z: z[z[:, 0] > 0.01]),
    "on a circle": on_a_circle,
    "jumps far": with_resets,
    "far from rest": lambda rng: sampled(rng, x_eq=[rng.uniform(-0.5, 0.5), rng.uniform(0.4, 0.7)]),
    "gives a certificate about": lambda rng: sampled(rng, lambda x, u: 0.9 * x + 0.07 * (u + 1), LINE),
    "cannot be stabilised": lambda rng: sampled(rng, lambda x, u: x * [1.07, 1] + u * [0, 0.1]),
    "could be met": lambda rng: sampled(
        rng, unstable, LINE, noise=lambda shape: rng.laplace(0, 0.025, shape)
    ),
    "No risk up to": lambda rng: sampled(
        rng, unstable, LINE, noise=lambda shape: rng.uniform(-0.3, 0.3, shape)
    ),
    "too short to show": lambda rng: sampled(rng, noise=lambda shape: rng.normal(0, 1e-3, shape), risk=1e-4),
    "drifts too slowly": lambda rng: sampled(
        rng, unstable, LINE, noise=lambda shape: rng.normal(0, 1e-4, shape).cumsum(0)
    ),
    "white sensor noise": with_a_noisy_sensor,
    "on or outside the limit": logged(flawed_logs.held_levels),
    "hardly shows u changing": logged(flawed_logs.slow_sweep, memory=False),
    "the action that led to it": logged(flawed_logs.late_action),
    "state is incomplete": logged(flawed_logs.dead_time, memory=False),
    "repeat": logged(flawed_logs.held_sensor),
    "wraps around": logged(flawed_logs.wrapped_angle),
    "No input moves": logged(flawed_logs.weather, x_eq="auto"),
}
# A circle and a full turn are such only in their own units.
IN_FIXED_UNITS = ("on a circle", "wraps around")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("cause", REFUSALS)
def test_every_number_in_a_refusal_is_true(cause, seed):
    rng = np.random.default_rng(seed)
    problem = REFUSALS[cause](rng)
    if cause not in IN_FIXED_UNITS:
        problem = problem.in_units(10 ** rng.uniform(-3, 3, problem.archive.n_states))
    with pytest.raises(si.SafeInitError, match=cause) as refusal:
        problem.certify()
    check_claims(str(refusal.value), problem)


@pytest.mark.parametrize(
    "message",
    ["no rows within the limits have x0 from 0.3 to 0.6.", "u0 takes only 3 values", "It needs 7 more."],
)
def test_the_check_catches_a_false_claim_and_one_that_it_does_not_know(message):
    with pytest.raises(AssertionError):
        check_claims(message, sampled(np.random.default_rng(0)))
