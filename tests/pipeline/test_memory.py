"""From the measured columns of a noisy or delayed rig to a filter that keeps its true state."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy.signal import chirp, lfilter

import safe_init as si
from tests.oracles.rigs import CART, PENDULUM, TANK, Run

RIGS = {
    "clean": CART,
    "delay": CART.but(delay=2),
    "lag": CART.but(lag=0.7),
    "differenced": CART.but(differenced=True),
    "position": CART.but(measured=(0,)),
    "white": CART.but(sensor=0.01),
    "slow": CART.but(sensor=0.01, sensor_pole=0.98),
    "process": PENDULUM.but(process=0.005, dt=0.01),
    "noisy delay": CART.but(sensor=0.003, delay=2),
    "noisy position": CART.but(sensor=0.003, measured=(0,)),
}
SCALAR_LIMITS = si.Constraints.box(-1, 1, -1, 1)


@cache
def log(name, seed=5):
    return RIGS[name].log(seed, seconds=100 if name == "process" else 200)


@cache
def certified(name):
    return si.certify(log(name), RIGS[name].constraints)


@pytest.mark.parametrize("name", RIGS)
def test_the_true_state_keeps_its_limits_and_comes_near_them(name):
    broken, peak, safety = RIGS[name].attack(certified(name), seed=0, episodes=30, seconds=5)
    assert broken == 0
    assert peak > 0.75
    assert safety.totals["unexplained"] <= 2
    assert safety.back_off == 0


@pytest.mark.parametrize(
    ("name", "remembered", "has_observer"),
    [
        ("delay", "u0[-1], u0[-2]", False),
        ("lag", "x1[-1]", False),
        ("position", "x0[-1], u0[-1]", False),
        ("noisy delay", "u0[-1], u0[-2]", True),
    ],
)
def test_the_summary_says_what_was_added_and_why(name, remembered, has_observer):
    summary = str(certified(name))
    assert f"remembers    {remembered}\n" in summary
    assert "the step depends on" in summary
    assert ("an observer averages them" in summary) == has_observer


def test_a_plant_that_needs_no_memory_gets_none():
    assert not certified("clean").has_memory
    assert not si.certify(log("clean"), CART.constraints, memory=True).has_memory


@pytest.mark.parametrize("name", ["white", "process"])
def test_an_observer_keeps_most_of_the_noiseless_safe_set(name):
    rig, clean = RIGS[name], RIGS[name].but(sensor=0.0, process=0.0)
    assert certified(name).memory.observer is not None
    assert rig.share(certified(name)) > 0.6 * rig.share(si.certify(clean.log(5, 100), rig.constraints))


def test_an_observer_is_used_for_room_only_on_request():
    rig = PENDULUM.but(sensor=0.008)
    plain, roomy = (si.certify(rig.log(5), rig.constraints, memory=memory) for memory in (None, True))
    assert not plain.has_memory
    assert rig.share(roomy) > 1.03 * rig.share(plain)


def test_slow_sensor_noise_tightens_the_limits_by_about_its_size():
    assert not certified("slow").has_memory
    assert (certified("slow").sensor_error > 0.03).all()
    assert (certified("slow").sensor_error < 0.1).all()


def test_a_plant_that_no_action_can_harm_is_certified_through_noise():
    rig = TANK.but(sensor=0.01)
    assert rig.attack(si.certify(rig.log(5), rig.constraints), seed=0, episodes=10)[0] == 0


def test_without_memory_the_refusal_names_the_lag():
    with pytest.raises(si.NotCertifiable, match=r"Add 'u0\[-1\]', 'u0\[-2\]' to the state"):
        si.certify(log("delay"), CART.constraints, memory=False)


@pytest.mark.parametrize("name", ["delay", "position", "white", "noisy position"])
def test_check_follows_fresh_runs_and_sees_a_changed_rig(name):
    certificate, fresh, changed = certified(name), log(name, 6), RIGS[name].but(dt=0.09).log(6, 100)
    assert certificate.check(fresh)[fresh.within(certificate.limits)].mean() > 0.999
    assert certificate.covers(fresh).mean() > 0.4
    assert certificate.check(changed)[changed.within(certificate.limits)].mean() < 0.99


def test_the_stateless_methods_name_what_to_use():
    with pytest.raises(si.BadData, match="SafetyFilter"):
        certified("delay").filter([0, 0], [0])
    with pytest.raises(si.BadData, match="check"):
        certified("delay").explains([0, 0], [0], [0, 0])
    with pytest.raises(si.BadData, match="no neighbour in time"):
        certified("delay").check(log("delay")[np.arange(0, 4000, 3)])
    assert certified("position").policy([0.5]).shape == (1,)


@pytest.mark.parametrize("name", ["position", "noisy delay", "noisy position"])
def test_a_batch_acts_as_its_plants_would_alone_even_after_a_pickle(name):
    rig, rng = RIGS[name], np.random.default_rng(0)
    run = Run(rig, rig.starts(3, rng, spread=0.1), rng)
    together, *alone = (si.SafetyFilter(pickle.loads(pickle.dumps(certified(name)))) for _ in range(4))
    for _ in range(40):
        u = together.step(run.reading, np.ones((3, 1)))
        np.testing.assert_allclose(
            u, [one.step(y, [1.0]) for one, y in zip(alone, run.reading, strict=True)], atol=1e-5
        )
        run.step(u[:, 0])


@pytest.mark.parametrize("name", ["position", "white"])
def test_one_missing_reading_is_a_breach_from_which_the_filter_recovers(name):
    rig, rng, safety = RIGS[name], np.random.default_rng(0), si.SafetyFilter(certified(name))
    run = Run(rig, 0 * rig.starts(1, rng), rng)
    with pytest.warns(si.BreachWarning):  # noqa: PT031
        for k in range(60):
            run.step(safety.step(run.reading[0] * (np.nan if k == 10 else 1), [0.1]))
            assert np.abs(run.x).max() < 1
    assert safety.report.explained
    assert safety.report.in_safe_set


def test_a_successor_with_lags_waits_until_its_memory_is_true():
    rig, rng, first = RIGS["delay"], np.random.default_rng(0), certified("delay")
    run, safety, second = (
        Run(rig, np.zeros((1, 2)), rng),
        si.SafetyFilter(first),
        pickle.loads(pickle.dumps(first)),
    )
    in_force = []
    for k in range(12):
        if k == 4:
            safety.switch_to(second)
        run.step(safety.step(run.reading[0], [0.5 * (-1) ** k]))
        in_force.append(safety.certificate is second)
    assert in_force.index(True) in (5, 6)
    assert safety.totals["unexplained"] == 0


def test_a_stated_rate_limit_is_kept():
    certificate, rng = si.certify(log("clean"), CART.constraints, rate_limit=0.3), np.random.default_rng(0)
    run, safety, u = (
        Run(CART, CART.starts(20, rng, spread=0.2), rng),
        si.SafetyFilter(certificate),
        [np.zeros(20)],
    )
    for k in range(150):
        u.append(safety.step(run.reading, np.full((20, 1), (-1.0) ** (k // 40)))[:, 0])
        assert np.abs(run.step(u[-1])).max() <= 1
    assert 0.29 < np.abs(np.diff(u, axis=0)).max() <= 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "yes"}, "memory must be"),
        ({"rate_limit": 0}, "must be positive"),
        ({"rate_limit": [1, 1]}, "rate_limit"),
        ({"rate_limit": 1, "memory": False}, "needs the last action"),
        ({"memory": True, "method": "paper"}, "no memory"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(si.BadData, match=message):
        si.certify(log("clean"), CART.constraints, **options)


def signal(name, rows, rng):
    k = np.arange(rows)
    if name == "held levels":
        return np.repeat(rng.uniform(-1, 1, rows // 8), 8)
    if name == "multisine":
        waves = np.sin(np.outer(k, rng.uniform(0.02, 1.0, 15)) + rng.uniform(0, 7, 15)).sum(axis=1)
        return np.clip(waves / 5, -1, 1)
    if name == "chirps":
        return chirp(k % 500, 0.002, 500, 0.2) * np.repeat(rng.uniform(0.1, 1, rows // 50), 50)
    return np.repeat(rng.choice([-1.0, 1.0], rows), rng.integers(1, 9, rows))[:rows]


@pytest.mark.parametrize("name", ["held levels", "multisine", "chirps", "binary"])
def test_the_signals_of_system_identification_certify_a_noisy_plant_with_dead_time(name):
    rng = np.random.default_rng(3)
    u = signal(name, 4000, rng)
    y = lfilter([0, 0, 0, 0.3], [1, -0.8], u) + 0.002 * rng.standard_normal(len(u))
    prior = si.Prior(control_affine=name == "binary")
    certificate = si.certify(si.Archive(y[:-1], u[:-1], y[1:]), SCALAR_LIMITS, prior=prior)
    assert certificate.memory.input_lags == (2,)

    safety, x, queue, peak = si.SafetyFilter(certificate), 0.0, [0.0, 0.0], 0.0
    for k in range(600):
        queue.append(safety.step([x + 0.002 * rng.standard_normal()], [(-1.0) ** (k // 40)])[0])
        x = 0.8 * x + 0.3 * queue.pop(0)
        peak = max(peak, abs(x))
    assert 0.75 < peak <= 1


def alone(rig, certificate, x, push, steps, switch_at=None):
    """The largest true state in one episode with a filter of its own; 0 if the start is not accepted."""
    run, safety, peak = Run(rig, x[None], np.random.default_rng(0)), si.SafetyFilter(certificate), 0.0
    for k in range(steps if safety.reset(run.reading[0]) else 0):
        if k == switch_at:
            safety.switch_to(pickle.loads(pickle.dumps(certificate)))
        run.step(safety.step(run.reading[0], [push]))
        peak = max(peak, np.abs(run.x).max())
    return peak


@pytest.mark.filterwarnings("error::safe_init.BreachWarning")
def test_a_delay_that_is_empty_at_a_reset_though_u_eq_is_not_zero():
    rig = CART.but(rate=lambda x, force: CART.rate(x, force - 0.35), dt=0.04, sensor=0.001, delay=4)
    certificate = si.certify(rig.log(0), rig.constraints)
    assert (certificate.memory.hold.errors[:4, 1] > 2 * 0.35 * 0.04).all()
    starts = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    starts = starts[certificate.contains(starts)]
    assert 0 < max(alone(rig, certificate, x, -1.0, 60) for x in starts[np.argsort(starts[:, 1])[:12]]) <= 1


@pytest.mark.filterwarnings("error::safe_init.BreachWarning")
def test_a_successor_with_an_observer_forgets_its_made_up_past_first():
    starts = np.random.default_rng(0).uniform(-0.4, 0.4, (6, 2))
    peaks = [alone(RIGS["noisy delay"], certified("noisy delay"), x, 1.0, 150, switch_at=5) for x in starts]
    assert 0.8 < max(peaks) <= 1


def test_resets_that_hide_too_much_are_refused_unless_episodes_start_at_rest():
    rig = PENDULUM.but(measured=(0,), delay=2, start_spread=1.6)
    with pytest.raises(si.NotCertifiable, match=r"No start is safe.*starts_at_rest=True"):
        si.certify(rig.log(0, episode=4), rig.constraints)
    certificate = si.certify(rig.log(0, episode=4), rig.constraints, prior=si.Prior(starts_at_rest=True))
    assert rig.but(start_spread=0.0).attack(certificate, seed=0, episodes=20)[0] == 0


def test_a_limit_that_ties_state_and_action_holds_for_the_true_state_under_white_noise():
    rng, limits = np.random.default_rng(0), SCALAR_LIMITS & si.Constraints([[1.0]], [[1.0]], [0.8])
    u = rng.uniform(-1, 1, 4000)
    y = lfilter([0, 0.4], [1, -0.9], u) + 0.01 * rng.standard_normal(len(u))
    safety, x, sums = (
        si.SafetyFilter(si.certify(si.Archive(y[:-1], u[:-1], y[1:]), limits)),
        np.zeros((20, 1)),
        [],
    )
    for _ in range(100):
        action = safety.step(x + 0.01 * rng.standard_normal(x.shape), np.ones_like(x))
        sums.append(x + action)
        x = 0.9 * x + 0.4 * action
    assert 0.7 < np.max(sums) <= 0.8


def test_the_bound_on_a_change_stays_below_a_rate_limit_that_single_steps_have_passed():
    rng, rate_limit = np.random.default_rng(0), 0.1
    u = np.clip(lfilter([0.05], [1, -0.99], rng.standard_normal(8000)), -1, 1)
    force = np.zeros(len(u) + 1)
    for k, wish in enumerate(u):
        force[k + 1] = force[k] + np.clip(wish - force[k], -rate_limit, rate_limit)
    y = lfilter([0, 0.15], [1, -0.85], force[1:]) + 0.002 * rng.standard_normal(len(u))
    certificate = si.certify(si.Archive(y[:-1], u[:-1], y[1:]), SCALAR_LIMITS)
    assert 0.5 * rate_limit < certificate.memory.max_change[0] < rate_limit
