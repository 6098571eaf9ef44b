"""A subclass of Shield or RecordArchive takes effect on every kind of environment."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

import safe_init as si
from tests.wrappers.plants import certificate, cubic

KINDS = {gym.Env: cubic, VectorEnv: lambda: SyncVectorEnv([cubic]), VecEnv: lambda: DummyVecEnv([cubic])}


class Gentle(si.Shield, gym.utils.RecordConstructorArgs):
    def __init__(self, env, gain):
        gym.utils.RecordConstructorArgs.__init__(self, gain=gain)
        self.gain, self.resets = gain, 0
        super().__init__(env, certificate())

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        return super().reset(seed=seed, options=options)

    def step(self, action):
        return super().step(self.gain * action)


class GentleRecorder(si.RecordArchive):
    """It names its base, as Gymnasium's wrappers do, and its first argument is not the environment."""

    def __init__(self, gain, env):
        si.RecordArchive.__init__(self, env)
        self.gain, self.resets = gain, 0

    def reset(self, **kwargs):
        self.resets += 1
        return si.RecordArchive.reset(self, **kwargs)

    def step(self, action):
        return si.RecordArchive.step(self, self.gain * action)


@pytest.mark.parametrize(
    "clone", [lambda env: env, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]
)
@pytest.mark.parametrize("kind", KINDS)
def test_subclasses_take_effect_and_are_of_their_environments_kind(kind, clone):
    env = clone(GentleRecorder(0.5, Gentle(KINDS[kind](), 0.25)))
    shield = env.venv if kind is VecEnv else env.env
    env.reset(seed=0, options={"state": [0, 0, 0]})
    env.step(np.ones((1, 1)))
    assert (env.archive.x.tolist(), env.archive.u.tolist()) == ([[0, 0, 0]], [[0.125]])
    assert (env.resets, shield.resets, shield.totals["steps"]) == (1, 1, 1)
    for wrapper, cls in ((env, GentleRecorder), (shield, Gentle)):
        assert isinstance(wrapper, cls)
        assert [other for other in KINDS if isinstance(wrapper, other)] == [kind]
    assert si.is_shielded(env)


def test_step_and_step_wait_each_run_once_beneath_another_vec_wrapper():
    class Counting(Gentle):
        waits = 0

        def step_wait(self):
            self.waits += 1
            return super().step_wait()

    shield = Counting(DummyVecEnv([cubic]), 0.25)
    env = VecNormalize(shield)
    env.reset()
    proposed = [outer.step(np.ones((1, 1)))[3][0]["shield"]["proposed"].item() for outer in (env, shield)]
    assert (proposed, shield.waits) == ([0.25, 0.25], 2)


def test_a_subclass_that_is_also_a_single_wrapper_is_refused_on_a_vector():
    class Both(gym.RewardWrapper, si.Shield):
        def __init__(self, env):
            si.Shield.__init__(self, env, certificate())

    with pytest.raises(si.BadData, match=r"RewardWrapper.*each copy"):
        Both(SyncVectorEnv([cubic]))


def test_a_subclass_with_its_own_arguments_is_rebuilt_from_its_spec():
    env = gym.make(Gentle(cubic(), 0.25).spec)
    assert (type(env), env.gain) == (Gentle, 0.25)
