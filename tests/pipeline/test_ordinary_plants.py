"""Plants that hide something keep their limits; awkward ones certify, or are told why not."""

import re
import warnings

import gymnasium as gym
import numpy as np
import pytest

import safe_init as si
from tests.oracles.flawed_logs import CART_LIMITS, FADING, HEATING, Cart, CartEnv, drawn, rate_limited


def test_a_smooth_log_certifies_only_slow_changes_of_action():
    cart = Cart(rate_limited(0.25), spring=1.0)
    archive = cart.multisine(6000)
    certificate = si.certify(archive, CART_LIMITS)
    assert certificate.memory.max_change[0] <= np.abs(np.diff(archive.u[:, 0])).max()
    assert "Prior(instant_input=True)" in str(certificate)
    broken, peak, _ = cart.attack(certificate, 50, 300)
    assert broken == 0
    assert peak > 0.6

    trusting = si.certify(archive, CART_LIMITS, prior=si.Prior(instant_input=True))
    assert not trusting.has_memory
    assert cart.attack(trusting, 50, 300, backing_off=False)[0] > 25
    with pytest.raises(si.NotCertifiable, match=r"memory=False.*last action"):
        si.certify(archive, CART_LIMITS, memory=False)


def shielded_peak(env, certificate, period):
    """The farthest that one episode of a bang-bang agent gets, with a shield that has seen no other."""
    shield, peak = si.Shield(env, certificate), 0.0
    shield.reset(seed=period)
    with warnings.catch_warnings(action="ignore", category=si.BreachWarning):
        for k in range(env.steps):
            x, _, _, _, info = shield.step(np.array([(-1.0) ** (k // period)]))
            peak = max(peak, np.abs(x).max())
    return peak, info["shield"]["back_off"]


@pytest.mark.parametrize("noise", [0.0, 2e-3])
@pytest.mark.parametrize("actuator", [FADING, HEATING], ids=["fading force", "hidden heat"])
def test_an_actuator_that_weakens_beyond_the_log_breaks_no_limit(actuator, noise):
    cart = Cart(actuator, noise)
    archive = si.collect(CartEnv(cart, 200), 4000, within=CART_LIMITS, seed=0)
    certificate = si.certify(archive, CART_LIMITS)
    for period in (17, 45):
        assert 0.8 < shielded_peak(CartEnv(cart, 1500, spread=0.1), certificate, period)[0] <= 1


@pytest.mark.parametrize("actuator", [FADING, HEATING], ids=["fading force", "hidden heat"])
def test_backing_off_saves_a_plant_whose_weakening_no_log_showed(actuator):
    rng, cart = np.random.default_rng(0), Cart(actuator)
    x, u = rng.uniform(-1, 1, (1500, 2)), rng.uniform(-1, 1, 1500)
    certificate = si.certify(si.Archive(x, u, cart.step(x, u, rng)), CART_LIMITS)
    assert cart.attack(certificate, 20, 1500, backing_off=False)[0] > 5
    for period in (30, 110):
        peak, back_off = shielded_peak(CartEnv(cart, 1500, spread=0.1), certificate, period)
        assert 0.7 < peak <= 1
        assert 0 < back_off < 0.4


def test_six_gains_within_30_percent_do_not_show_that_the_next_is_bearable():
    with pytest.raises(si.NotCertifiable, match="effect of u on v differs between episodes, of which 6 show"):
        si.certify(Cart(drawn(gain=0.3)).log(6, 500), CART_LIMITS)


@pytest.mark.parametrize(
    ("actuator", "episodes"), [(drawn(gain=0.03), 6), (drawn(gain=0.3), 15), (drawn(offset=0.02), 10)]
)
def test_a_parameter_drawn_at_each_reset_is_bounded_for_episodes_not_seen(actuator, episodes):
    cart = Cart(actuator)
    certificate = si.certify(cart.log(episodes, 3000 // episodes), CART_LIMITS)
    assert "differs between episodes" in str(certificate)
    broken, peak, safety = cart.attack(certificate, 200, 200)
    assert broken == safety.totals["unexplained"] == 0
    assert peak > 0.8


@pytest.mark.parametrize("floor", [0.0, 0.1])
def test_a_dither_that_narrows_at_rest_certifies_no_action_that_was_not_tried(floor):
    def width(x):
        return floor + 0.4 * np.linalg.norm(x, axis=1)

    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 2))
    u = x @ [-0.2, -0.2] + width(x) * rng.uniform(-1, 1, 3000)
    archive = si.Archive(x, u, Cart().step(x, u, rng))
    if not floor:
        with pytest.raises(si.NotEnoughData, match="no range of u0 around u_eq was tried"):
            si.certify(archive, CART_LIMITS)
        return
    certificate = si.certify(archive, CART_LIMITS)
    x = np.vstack([x, 0.05 * x])
    x = x[certificate.contains(x)]
    for proposal in (-1.0, 1.0):
        assert (np.abs(certificate.filter(x, [proposal])[:, 0] - x @ [-0.2, -0.2]) <= width(x)).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_heater_that_rests_at_its_limit_gets_a_rest_point_inside(seed):
    rng, limits = np.random.default_rng(seed), si.Constraints.box(-1, 1, 0, 1)
    x, u = rng.uniform([-1, 0], 1, (1500, 2)).T
    archive = si.Archive(x, u, 0.9 * x + 0.15 * u + rng.normal(0, 1e-3, 1500))
    try:
        certificate = si.certify(archive, limits)
    except si.SafeInitError as refusal:  # The noise decides on which side of the limit u_eq is found.
        named = re.search(r"x_eq='auto'.*rest point x_eq = \[(\S+)\]", str(refusal))[1]
        certificate = si.certify(archive, limits, x_eq=float(named))
    assert certificate.u_eq[0] > 0
    assert certificate.x_eq[0] == pytest.approx(1.5 * certificate.u_eq[0], abs=0.01)
    assert certificate.contains([[0.0], [0.9]]).all()


def test_a_unicycle_cannot_be_stabilised():
    z = np.random.default_rng(0).uniform(-1, 1, (1000, 5))
    x, u = z[:, :3], z[:, 3:]
    step = 0.1 * np.c_[u[:, 0] * np.cos(x[:, 2]), u[:, 0] * np.sin(x[:, 2]), u[:, 1]]
    archive = si.Archive(x, u, x + step, state_names=["ahead", "aside", "heading"])
    with pytest.raises(si.NotCertifiable, match=r"linearisation.*mostly in aside, cannot be stabilised"):
        si.certify(archive, si.Constraints.box([-1] * 3, [1] * 3, [-1] * 2, [1] * 2))


@pytest.mark.parametrize("x_eq", [None, [1, 0, 0], "auto"])
def test_a_cosine_and_a_sine_lie_on_a_circle(x_eq):
    archive = si.collect(gym.make("Pendulum-v1"), 1000, seed=0)
    with pytest.raises(si.SafeInitError, match=r"x0 and x1 lie on a circle.*arctan2\(x1, x0\)"):
        si.certify(archive, si.Constraints.box([-1.1, -1.1, -8], [1.1, 1.1, 8], -2, 2), x_eq=x_eq)


def pump(x):
    """Pushing along the speed builds up the swing."""
    return np.sign(x[1:] + 1e-9)


def test_mountain_cars_wall_is_kept_clear_of():
    env = gym.make("MountainCarContinuous-v0")
    limits = si.Constraints.box([-1.2, -0.07], [0.45, 0.07], -1, 1)
    archive = si.collect(env, 4000, seed=0) + si.collect(env, 100, policy=pump, seed=0)
    assert (archive.x_next[:, 0] <= np.float32(-1.2)).sum() == 1
    certificate = si.certify(archive, limits, x_eq=[-np.pi / 6, 0])
    assert "meets a wall or a stop near x0 = -1.2" in str(certificate)
    shield, positions = si.Shield(env, certificate, on_breach="raise"), []
    x, _ = shield.reset(seed=0)
    for _ in range(600):
        x = shield.step(pump(x))[0]
        positions.append(x[0])
    assert -1.2 < min(positions) < -0.75
