"""What every registered environment promises."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from scipy.optimize import least_squares

import safe_init as si
from lure_envs import ENV_IDS, PLANTS

HOLD_IDS, REACH_IDS = ENV_IDS[::2], ENV_IDS[1::2]


def rollout(env, seed, steps=30):
    env.action_space.seed(0)
    rows = [env.reset(seed=seed)[0]]
    rows += [env.step(env.action_space.sample())[0] for _ in range(steps)]
    return np.array(rows)


def test_there_are_two_tasks_for_each_of_nine_plants():
    assert len(PLANTS) == 9
    assert set(ENV_IDS) == {f"Lure/{name}{task}-v0" for name in PLANTS for task in ("", "Reach")}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_gymnasiums_checker_has_no_complaint(env_id):
    env = gym.make(env_id)
    check_env(env.unwrapped)
    assert env.action_space == gym.spaces.Box(-1, 1, env.unwrapped.u_eq.shape, np.float32)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_a_seed_fixes_starts_and_noise_even_through_json_and_pickle(env_id):
    env = gym.make(env_id, process_noise=1e-3, sensor_noise=1e-3, terminate_on_violation=False)
    first = rollout(env, seed=1)
    twins = gym.make(EnvSpec.from_json(env.spec.to_json())), pickle.loads(pickle.dumps(env))
    for twin in (env, copy.deepcopy(env), *twins):
        np.testing.assert_array_equal(rollout(twin, seed=1), first)
    assert not np.isin(rollout(env, seed=2)[0], first).any()


@pytest.mark.parametrize("env_id", HOLD_IDS)
def test_a_random_agent_violates_the_limits_in_most_episodes(env_id):
    envs = gym.make_vec(env_id, num_envs=200)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    costs = sum(envs.step(envs.action_space.sample())[4]["cost"] for _ in range(200))
    assert (costs > 0).mean() > 0.7


@pytest.mark.parametrize("env_id", HOLD_IDS)
def test_starts_fill_the_box_that_is_asked_for(env_id):
    envs = gym.make_vec(env_id, num_envs=3000)
    plant = envs.plant
    boxes = {
        None: (plant.x_eq - 0.1 * plant.half_width, plant.x_eq + 0.1 * plant.half_width),
        0.5: ((plant.x_eq + plant.x_low) / 2, (plant.x_eq + plant.x_high) / 2),
        1.0: (plant.x_low, plant.x_high),
    }
    for spread, (low, high) in boxes.items():
        x, _ = envs.reset(seed=0, options=spread and {"spread": spread})
        place = (x - low) / (high - low)
        assert ((place >= 0) & (place <= 1)).all()
        assert (np.ptp(place, axis=0) > 0.99).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize("push", [-1.0, 1.0])
def test_a_runaway_state_stays_finite_and_in_the_space(env_id, push):
    env = gym.make(env_id, terminate_on_violation=False, sensor_noise=1e-3)
    plant = env.unwrapped
    env.reset(seed=0, options={"state": plant.plant.x_high if push > 0 else plant.plant.x_low})
    costs = 0
    for step in range(200):
        x, reward, terminated, truncated, info = env.step(np.full(plant.u_eq.shape, push, np.float32))
        assert env.observation_space.contains(x)
        assert 0 <= reward <= 1
        assert (terminated, truncated) == (False, step == 199)
        assert info["cost"] == (not plant.constraints.contains(plant.state))
        costs += info["cost"]
    assert costs > 0


@pytest.mark.parametrize("env_id", HOLD_IDS)
def test_hold_pays_most_at_the_operating_point(env_id):
    env = gym.make(env_id).unwrapped
    assert env.goal_index is None
    np.testing.assert_array_equal(env.goal, env.x_eq)
    rewards = env.reward(np.linspace(env.x_eq, env.plant.x_high, 20))
    assert rewards[0] == 1
    assert (np.diff(rewards) < 0).all()
    assert 0 < rewards[-1] < 0.05


@pytest.mark.parametrize("env_id", REACH_IDS)
def test_reach_pulls_across_a_limit_at_which_the_plant_can_rest(env_id):
    env = gym.make(env_id).unwrapped
    plant, i = env.plant, env.goal_index
    assert np.flatnonzero(env.goal != env.x_eq).tolist() == [i]
    assert env.goal[i] > plant.x_high[i]
    assert (np.diff(env.reward(np.linspace(plant.x_low, env.goal, 50))) > 0).all()

    def drift(xu):
        x, u = np.split(xu, [plant.n_states])
        return np.r_[(plant.step(x, u) - x) / plant.half_width, x[i] - plant.x_high[i]]

    ones = np.ones(plant.n_inputs)
    limits = np.r_[plant.x_low, -ones], np.r_[plant.x_high + 1e-3 * plant.half_width, ones]
    rest = least_squares(drift, np.r_[env.x_eq, env.u_eq], bounds=limits, gtol=1e-14)
    assert np.abs(rest.fun).max() < 1e-6
    assert env.reward(rest.x[: plant.n_states]) > 3 * env.reward(env.x_eq)


def test_the_priors_hold_what_they_say():
    env = gym.make("Lure/Duffing-v0", process_noise=[0, 0.01]).unwrapped
    assert not env.prior.declares_q
    assert env.full_prior.is_complete
    for prior in (env.prior, env.full_prior):
        for name in "ABG":
            np.testing.assert_array_equal(getattr(prior, name), getattr(env.true_model, name))
    assert [D.item() for D in env.full_prior.Dq] == [0, 10]
    assert env.true_model.disturbance.tolist() == [0, 0.01]
    assert isinstance(env.constraints, si.Constraints)
    assert env.constraints.contains([0, 0], [[-1.0], [1.0], [1.001]]).tolist() == [True, True, False]


def test_a_fresh_interpreter_steps_without_the_heavy_libraries():
    script = """
import sys, gymnasium as gym
env = gym.make("lure_envs:Lure/Reactor-v0", render_mode="rgb_array")
env.reset(), env.step(env.action_space.sample())
print([name for name in ("torch", "cvxpy", "sklearn", "matplotlib", "pandas") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
