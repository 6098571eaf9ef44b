"""The general environment, on plants that a user declares."""

import math

import gymnasium as gym
import numpy as np
import pytest

import lure_envs
from lure_envs import LureEnv, Plant
from safe_init import BadData


def declare(**changes):
    arguments = {
        "A": [[1, 0.1], [0, 1]],
        "B": [0, 0.1],
        "G": [0, 0.1],
        "Cq": [1, 0],
        "phi": np.sin,
        "x_low": -1,
        "x_high": 1,
        "u_low": -2,
        "u_high": 2,
    }
    return Plant(**arguments | changes)


def integrator(**changes):
    """x⁺ = x + u, with no channel."""
    return declare(A=1, B=1, G=np.empty((1, 0)), Cq=None, phi=[], u_low=-1, u_high=1, **changes)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_plant_steps_as_declared_in_its_own_units(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(1, 5, size=2)
    A, B, G = (rng.normal(size=(n, columns)) for columns in (n, m, 2))
    Cq, Dq = ([rng.normal(size=(rows, columns)) for rows in (1, 2)] for columns in (n, m))
    x_low, x_eq, x_high = np.sort(rng.normal(50, 3, (3, n)), axis=0)
    u_low, u_eq, u_high = np.sort(rng.normal(-20, 3, (3, m)), axis=0)
    limits = {"x_low": x_low, "x_high": x_high, "u_low": u_low, "u_high": u_high}
    plant = Plant(A, B, G, Cq, Dq, phi=[np.tanh, lambda a, b: a * np.cos(b)], x_eq=x_eq, u_eq=u_eq, **limits)
    env = lure_envs.make(plant)

    x, _ = env.reset(seed=seed, options={"spread": 1})
    action = rng.uniform(-1, 1, m).astype(np.float32)
    dx, du = x - x_eq, u_low + (action.astype(float) + 1) / 2 * (u_high - u_low) - u_eq
    (a,), (b, c) = (C @ dx + D @ du for C, D in zip(Cq, Dq, strict=True))
    expected = x_eq + A @ dx + B @ du + G @ [np.tanh(a), b * np.cos(c)]
    np.testing.assert_allclose(env.step(action)[0], expected, rtol=1e-12)
    np.testing.assert_allclose(plant.step(x_eq, env.unwrapped.u_eq), x_eq)


@pytest.mark.parametrize("limit", [0.1, 0.7, 1e8 + 0.1])
@pytest.mark.parametrize("sign", [1, -1])
def test_cost_and_constraints_agree_on_the_last_representable_state(limit, sign):
    env = LureEnv(integrator(x_low=-limit, x_high=limit))
    for state, cost in ((limit, 0.0), (np.nextafter(limit, np.inf), 1.0)):
        env.reset(options={"state": [sign * state]})
        x, _, terminated, _, info = env.step(np.zeros(1, np.float32))
        assert (info["cost"], terminated, env.constraints.contains(x)) == (cost, bool(cost), not cost)


def test_process_noise_is_bounded_and_moves_the_state():
    env = LureEnv(integrator(), process_noise=0.01)
    path = [env.reset(seed=0)[0]] + [env.step([0.0])[0] for _ in range(500)]
    assert 0.0098 < np.abs(np.diff(path, axis=0)).max() <= 0.01
    np.testing.assert_array_equal(path[-1], env.state)


def test_sensor_noise_is_bounded_and_leaves_state_reward_and_cost_alone():
    env = LureEnv(integrator(), "reach", sensor_noise=0.1)
    env.reset(seed=0, options={"state": 0.99})
    x, rewards, _, _, infos = zip(*(env.step([0.0]) for _ in range(500)), strict=True)
    assert 0.098 < np.abs(np.array(x) - 0.99).max() <= 0.1
    assert np.max(x) > 1
    assert (env.state.tolist(), len(set(rewards))) == ([0.99], 1)
    assert not any(info["cost"] for info in infos)


@pytest.mark.parametrize("action", [np.array([5.0]), np.array([5]), [5], 5.0, np.float32(1)])
def test_an_action_is_clipped_whatever_its_type(action):
    env = LureEnv(integrator())
    env.reset(options={"state": [-0.5]})
    assert env.step(action)[0].tolist() == [0.5]


@pytest.mark.parametrize(
    ("action", "message"),
    [(np.array([np.nan]), "NaN"), (np.zeros(2), r"shape \(1,\)"), ("left", "real numbers")],
)
def test_a_bad_action_is_refused_and_changes_nothing(action, message):
    env = LureEnv(integrator())
    x, _ = env.reset(seed=0)
    with pytest.raises(BadData, match=message):
        env.step(action)
    np.testing.assert_array_equal(env.state, x)


def test_editing_an_observation_or_a_start_does_not_move_the_plant():
    env, start = LureEnv(integrator()), np.array([0.5])
    env.reset(options={"state": start})[0][:] = start[:] = 9
    env.step([0.0])[0][:] = 9
    assert env.state.tolist() == [0.5]


def test_a_step_from_within_the_limits_is_never_cut_short():
    env = LureEnv(declare(A=40 * np.eye(2)))
    env.reset(options={"state": [1, -1]})
    x = env.step([-1.0])[0]
    np.testing.assert_allclose(x, [40, -40.2 + 0.1 * np.sin(1)])
    assert env.observation_space.contains(x)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_phi_may_be_undefined_outside_the_limits():
    env = LureEnv(declare(phi=lambda q: np.sqrt(1 + q) - 1), terminate_on_violation=False)
    env.reset(options={"state": [-1, -1]})
    steps = [env.step([-1.0]) for _ in range(5)]
    assert all(env.observation_space.contains(x) and info["cost"] for x, *_, info in steps)


def test_nan_within_the_limits_is_an_error():
    env = LureEnv(declare(phi=lambda q: np.where(q == 0.5, np.nan, q)))
    env.reset(options={"state": [0.5, 0]})
    with pytest.raises(BadData, match="phi gave NaN"):
        env.step([0.0])


def test_default_starts_stay_inside_a_near_limit_and_spread_changes_them():
    near = lure_envs.LureVectorEnv(integrator(x_high=0.01), num_envs=500).reset(seed=0)[0]
    assert near.max() <= 0.01
    wide = lure_envs.LureVectorEnv(integrator(), num_envs=500, spread=0.8).reset(seed=0)[0]
    assert 0.78 < np.abs(wide).max() <= 0.8


def test_a_registered_plant_takes_its_own_arguments(monkeypatch):
    monkeypatch.setattr(gym.envs.registration, "registry", dict(gym.registry))
    hold, reach = lure_envs.register("Mine", declare)
    assert gym.make(hold, x_high=2).unwrapped.plant.x_high.tolist() == [2, 2]
    assert gym.make_vec(reach, num_envs=2, reach="x1").goal.tolist() == [0, 1.2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": [[1, 0, 0], [0, 1, 0]]}, "A must have shape"),
        ({"B": [0, np.nan]}, "B holds NaN"),
        ({"Cq": None}, "Give Cq or Dq"),
        ({"x_high": [1, np.inf]}, "x_high holds an infinite"),
        ({"x_eq": [0, 1]}, r"x_eq\[1\] = 1 is not between"),
        ({"u_low": 3}, r"u_eq\[0\] = 0 is not between"),
        ({"dt": 0}, "dt must be positive"),
        ({"phi": np.cos}, "is 1 at q = 0"),
        ({"phi": math.sin}, "elementwise"),
        ({"phi": np.sum}, "elementwise"),
        ({"phi": lambda q: q * np.max(q)}, "both ways"),
        ({"phi": lambda q: np.array([abs(one) for one in q])}, "both numbers and NumPy arrays"),
        ({"phi": lambda a, b: a * b}, "must take 1 argument"),
        ({"Cq": np.eye(2)}, "must take 2 argument"),
        ({"phi": [np.sin, np.sin]}, "a list of 1"),
        ({"phi": lambda q: np.where(q > 0.5, np.nan, q)}, "holds NaN"),
        ({"state_names": ["a", "a"]}, "2 different names"),
        ({"reach": "speed"}, "reach must be one of"),
        ({"lipschitz": -1}, "must not be negative"),
    ],
)
def test_a_bad_declaration_names_its_fault(changes, message):
    with pytest.raises(BadData, match=message):
        declare(**changes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "dance"}, "task must be"),
        ({"process_noise": -1}, "process_noise must not be negative"),
        ({"sensor_noise": [1, 2, 3]}, "sensor_noise must have shape"),
        ({"spread": 2}, "spread must be"),
        ({"render_mode": "ansi"}, "render_mode must be"),
    ],
)
def test_a_bad_option_names_its_fault(options, message):
    with pytest.raises(BadData, match=message):
        LureEnv(declare(), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spred": 1}, "but got"),
        ({"spread": 1, "state": [0, 0]}, "but got"),
        ({"spread": -0.1}, "from 0 to 1"),
        ({"state": [0, 0, 0]}, "must have shape"),
        ({"state": [0, np.nan]}, "NaN"),
        ({"state": [0, 1e6]}, "observation space"),
    ],
)
def test_a_bad_reset_names_its_fault(options, message):
    with pytest.raises(BadData, match=message):
        LureEnv(declare()).reset(options=options)


@pytest.mark.parametrize("plant", [declare(), lure_envs.PLANTS["Cubic"]])
def test_a_misspelt_option_is_not_ignored(plant):
    with pytest.raises(TypeError, match="proces_noise"):
        LureEnv(plant, proces_noise=0.1)


def test_a_model_needs_what_it_is_built_from():
    with pytest.raises(BadData, match="states no constant"):
        declare().model()
    with pytest.raises(BadData, match="no continuous model"):
        declare(lipschitz=1).model(continuous=True)
    assert integrator().model().n_channels == 0


def test_a_linear_plant_needs_no_channels():
    plant = lure_envs.Plant([[1, 0.1], [0, 1]], [0, 0.1], x_low=[-1, -1], x_high=[1, 1], u_low=-2, u_high=2)
    env = lure_envs.make(plant)
    env.reset(options={"state": [0.5, 0.2]})
    np.testing.assert_allclose(env.step([0.5])[0], [0.52, 0.3])


@pytest.mark.parametrize("seed", [-1, 0.5, "1", [-1, 2]])
def test_a_bad_seed_is_refused(seed):
    plant = integrator()
    for call in (LureEnv(plant).reset, lure_envs.LureVectorEnv(plant, num_envs=2).reset):
        with pytest.raises(BadData, match="seed must be a whole number"):
            call(seed=seed)
    with pytest.raises(BadData, match="seed must be a whole number"):
        plant.sample(1, seed)


@pytest.mark.filterwarnings("error")
def test_names_are_drawn_as_text():
    env = LureEnv(declare(state_names=[r"$\notmath$", "a\x1b\x00"]), render_mode="rgb_array")
    env.reset(options={"state": [2, 2]})
    assert env.render().shape == (320, 640, 3)
