"""Certificates with memory, on the user's own state. Violations are counted on the rig's true one."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import safe_init as si
from tests.oracles.rig_env import RATE_LIMIT, RIGS, certified, episodic

pytestmark = [
    pytest.mark.filterwarnings("ignore:The shield has redrawn"),
    pytest.mark.filterwarnings("ignore::safe_init.BreachWarning"),
]
each_rig = pytest.mark.parametrize("name", RIGS)
LENGTHS = (23, 37, 60)


class Episodes(gym.Wrapper):
    """Beneath the shield, it notes each episode's readings and actions, and the true violations."""

    def __init__(self, name, steps=60):
        super().__init__(episodic(name, steps, spread=1.3))
        self.episodes, self.violations, self.peak = [], 0, 0.0

    def reset(self, *, seed=None, options=None):
        self.x, info = self.env.reset(seed=seed)
        self.episodes.append([])
        return self.x, info

    def step(self, action):
        self.episodes[-1].append((self.x, np.array(action)))
        self.x, reward, *rest = self.env.step(action)
        self.violations += rest[-1]["cost"]
        self.peak = max(self.peak, abs(reward) * (len(self.episodes[-1]) > 30))
        return self.x, reward, *rest


def assert_each_episode_stands_alone(copies, name, pushes):
    """Each got the actions of a new filter, which has seen no other episode, redraw or copy."""
    certificate = certified(name)[0]
    for copy, push in zip(copies, pushes, strict=True):
        assert copy.violations == 0
        assert sum(map(bool, copy.episodes)) >= 3
        for episode in filter(None, copy.episodes):
            alone, (readings, actions) = si.SafetyFilter(certificate), zip(*episode, strict=True)
            assert alone.reset(readings[0])
            np.testing.assert_allclose([alone.step(x, push) for x in readings], actions, atol=1e-4)
            if name == "rate":
                assert np.abs(np.diff(np.ravel(actions), prepend=0)).max() <= RATE_LIMIT + 1e-7
    assert max(copy.peak for copy in copies) > 0.6


def test_the_rigs_need_every_kind_of_memory():
    delay, noise, position, rate = (certified(name)[0].memory for name in RIGS)
    assert delay.input_lags == (2,)
    assert noise.observer is not None
    assert position.hold is not None
    assert rate.max_change == [RATE_LIMIT]


@each_rig
def test_one_environment(name):
    env = si.Shield(plant := Episodes(name), certified(name)[0])
    for seed in range(12):
        env.reset(seed=seed)
        for _ in range(60):
            report = env.step([1.0])[4]["shield"]
    assert (report["back_off"], report["steps"]) == (0, 60)
    assert env.totals["redraws"] > 0
    assert_each_episode_stands_alone([plant], name, [[1.0]])


@each_rig
@pytest.mark.parametrize("mode", [*AutoresetMode, "VecEnv"])
def test_each_copy_has_a_memory_of_its_own(name, mode):
    makers, pushes = [partial(Episodes, name, steps) for steps in LENGTHS], np.array([[1.0], [-1.0], [1.0]])
    plants = DummyVecEnv(makers) if mode == "VecEnv" else SyncVectorEnv(makers, autoreset_mode=mode)
    envs = si.Shield(plants, certified(name)[0])
    envs.reset(seed=0)
    for step in range(200):
        ended = envs.step(pushes)[-2]
        if mode != "VecEnv" and step == 30:  # In mid-episode.
            envs.reset(options={"reset_mask": np.array([False, True, False])})
        if mode is AutoresetMode.DISABLED and ended.any():
            envs.reset(options={"reset_mask": ended})
    assert envs.totals["redraws"] > 0
    assert_each_episode_stands_alone(plants.envs, name, pushes)


@each_rig
def test_a_deployed_batch_restarts_the_rows_that_it_is_told_to(name):
    certificate, pushes = certified(name)[0], np.array([[1.0], [-1.0], [1.0]])
    copies, policy = (
        [Episodes(name, steps) for steps in LENGTHS],
        si.SafePolicy(lambda _: pushes, certificate),
    )
    seeds = iter(range(10_000))

    def start(copy):
        while not certificate.contains(copy.reset(seed=next(seeds))[0]):
            pass

    ended = [True] * 3
    for _ in range(200):
        for i in np.flatnonzero(ended):
            start(copies[i])
        policy.reset(ended)
        actions = policy(np.array([copy.x for copy in copies]))
        ended = [copy.step(u)[3] for copy, u in zip(copies, actions, strict=True)]
    assert_each_episode_stands_alone(copies, name, pushes)


@each_rig
def test_a_residual_of_zero_proposes_the_policy(name):
    certificate, plant = certified(name)[0], Episodes(name)
    env = si.ResidualAction(si.Shield(plant, certificate), certificate)
    x, _ = env.reset(seed=0)
    for _ in range(20):
        wish = certificate.policy(x).clip(-1, 1)
        x, *_, info = env.step([0.0])
        np.testing.assert_allclose(info["shield"]["proposed"], wish, atol=1e-6)
    for _ in range(100):
        env.step([1.0])
    assert plant.violations == 0
    assert 0 < env.exploration_std[0] <= 0.15


def test_backing_off_shows_in_every_kind_of_info():
    def weakened():
        env = episodic("rate", spread=0.1)
        env.unwrapped.rig = RIGS["rate"].but(lag=0.5)
        return env

    certificate, push = certified("rate")[0], np.ones((2, 1))
    one, vector, vec = (
        si.Shield(env, certificate)
        for env in (weakened(), SyncVectorEnv([weakened] * 2), DummyVecEnv([weakened] * 2))
    )
    for env in (one, vector, vec):
        env.reset(seed=0)
    for _ in range(5):
        single = one.step(push[0])[-1]["shield"]["back_off"]
        columns = vector.step(push)[-1]["shield"]["back_off"]
        rows = [info["shield"]["back_off"] for info in vec.step(push)[-1]]
    assert single == one.safety_filter.back_off >= 0.05
    assert columns.tolist() == rows == [vec.safety_filter.back_off] * 2
    assert min(rows) >= 0.05
