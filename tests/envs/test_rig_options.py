"""An input delay, and states that are not measured."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

import safe_init as si

PENDULUM = "lure_envs:Lure/PendulumReach-v0"


def test_an_action_arrives_late_and_a_reset_empties_the_queue():
    env = gym.make("lure_envs:Lure/Reactor-v0", input_delay=3, terminate_on_violation=False)
    plant, actions = env.unwrapped.plant, np.random.default_rng(0).uniform(-1, 1, (8, 1))
    for seed in range(2):
        x, _ = env.reset(seed=seed)
        for action, arrived in zip(actions, [*[plant.u_eq] * 3, *actions], strict=False):
            x = plant.step(x, arrived)
            np.testing.assert_allclose(env.step(action)[0], x)


def test_the_attributes_match_the_observation():
    env, whole = gym.make("lure_envs:Lure/CubicReach-v0", measured=["x3", 0]), gym.make("Lure/CubicReach-v0")
    plant = env.unwrapped
    assert env.reset(options={"state": [0.1, 0.2, 0.3]})[0].tolist() == [0.3, 0.1]
    assert (plant.state_names, plant.goal_index, plant.goal.tolist()) == (("x3", "x1"), 1, [0, 0.6])
    assert plant.constraints.bounds()[1].tolist() == [0.75, 0.5, 1]
    whole.reset(options={"state": [0.1, 0.2, 0.3]})
    assert env.step([1.0])[1] == whole.step([1.0])[1]
    assert plant.prior is plant.full_prior is None
    with pytest.raises(si.BadData, match="measured"):
        _ = plant.true_model


def test_the_cost_is_that_of_the_constraints_on_the_true_state():
    env = gym.make(PENDULUM, measured="theta", sensor_noise=0.3, terminate_on_violation=False)
    plant, seen = env.unwrapped, set()
    env.reset(seed=0, options={"state": [-0.3, 1.9]})
    for _ in range(15):
        reading, *_, info = env.step([1.0])
        assert info["cost"] == (abs(plant.state[0]) > plant.plant.x_high[0])
        assert 0 < abs(reading[0] - plant.state[0]) <= 0.3
        seen.add((info["cost"], bool(plant.plant.within_limits(plant.state))))
    assert seen >= {(0, False), (1, False)}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_does_what_single_ones_do(mode):
    options = {"input_delay": 2, "measured": [0], "spread": 0.0, "max_episode_steps": 30}
    native = gym.make_vec(PENDULUM, 3, autoreset_mode=mode, **options)
    singles = gym.make_vec(PENDULUM, 3, "sync", {"autoreset_mode": mode}, **options)
    np.testing.assert_array_equal(native.reset(seed=0)[0], singles.reset(seed=0)[0])
    for actions in np.random.default_rng(0).uniform([[0.5], [-1], [-1]], [[1], [0], [1]], (80, 3, 1)):
        ours, theirs = native.step(actions), singles.step(actions)
        for one, other in zip(ours[:4], theirs[:4], strict=True):
            np.testing.assert_allclose(one, other, atol=1e-9)
        if mode is AutoresetMode.DISABLED and (ended := ours[2] | ours[3]).any():
            for envs in (native, singles):
                envs.reset(options={"reset_mask": ended})


@pytest.mark.filterwarnings("ignore:.*unwrapped")
def test_the_spec_rebuilds_the_environment():
    env = gym.make(PENDULUM, input_delay=2, measured=("theta",), sensor_noise=[0.01], render_mode="rgb_array")
    check_env(env.unwrapped)
    again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    runs = [[one.reset(seed=0)[0], *(one.step([1.0])[0] for _ in range(5))] for one in (env, again)]
    np.testing.assert_array_equal(*runs)


@pytest.mark.parametrize(
    "options",
    [
        *({"measured": states} for states in ([], [2], [-1], ["speed"], [0, "theta"], [True, False], [0.0])),
        *({"input_delay": steps} for steps in (-1, 1.5, 10**9)),
        {"sensor_noise": [0.1, 0.1], "measured": [0]},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(si.BadData, match=next(iter(options))):
        gym.make(PENDULUM, **options)
