"""Wrappers are recognised by their class, also inside the copies of a vector environment."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import safe_init as si
from tests.wrappers.plants import certificate, cubic

VECTORS = {
    "single": lambda makers: makers[0](),
    "sync": SyncVectorEnv,
    "async": partial(AsyncVectorEnv, context="fork"),
    "dummy": DummyVecEnv,
    "subproc": partial(SubprocVecEnv, start_method="fork"),
}


@pytest.fixture(params=VECTORS)
def around(request):
    """Makes each kind of environment from the cubic plant in a given wrapper."""
    made = []

    def make(wrap):
        certificate()  # Designed once, before any fork.
        made.append(VECTORS[request.param]([lambda: wrappers.TimeLimit(wrap(cubic()), 25)]))
        return made[-1]

    yield make
    for env in made:
        env.close()


def named(name, base=gym.Wrapper, **members):
    """A user's class. It cannot be pickled, so a worker cannot send it."""
    return type(name, (base,), members)


@pytest.mark.parametrize("wrap", [si.RecordArchive, lambda env: si.Shield(env, certificate())])
def test_a_subclass_of_a_refused_wrapper_is_refused(around, wrap):
    with pytest.raises(si.BadData, match="StickyAction"):
        wrap(around(lambda env: named("Sluggish", wrappers.StickyAction)(env, 0.5)))


def test_a_subclass_of_shield_is_a_shield(around):
    env = around(lambda env: named("Guardian", si.Shield)(env, certificate()))
    assert si.is_shielded(env)
    with pytest.raises(si.BadData, match="already shielded"):
        si.Shield(env, certificate())


@pytest.mark.parametrize("name", ["Shield", "StickyAction", "RescaleAction"])
def test_a_namesake_is_not_taken_for_the_librarys_wrapper(around, name):
    env = around(named(name))
    assert not si.is_shielded(env)
    assert si.is_shielded(si.Shield(env, certificate()))


def test_a_strangers_info_is_not_taken_for_a_shields(around):
    def step(self, action):
        *result, info = self.env.step(action)
        return *result, {**info, "shield": {"executed": np.zeros(1)}}

    env = si.RecordArchive(around(named("Shield", step=step)))
    env.reset()
    env.step([0.5] if isinstance(env, gym.Env) else np.full((1, 1), 0.5))
    assert env.archive.u.tolist() == [[0.5]]


def test_action_wrappers_are_known_by_their_class(around):
    def over_shield(wrapper):
        return around(lambda env: wrapper(si.Shield(env, certificate())))

    assert len(si.RecordArchive(over_shield(named("ActionLogger"))).archive) == 0
    with pytest.raises(si.BadData, match="lies between"):
        si.RecordArchive(over_shield(named("Halve", gym.ActionWrapper, action=lambda self, u: u / 2)))


def test_observation_wrappers_are_known_by_their_class(around):
    double = named("Double", gym.ObservationWrapper, observation=lambda self, x: 2 * x)

    def with_names(wrapper):
        env = around(lambda env: wrapper(named("Named", state_names=("a", "b", "c"))(env)))
        return si.RecordArchive(env).archive.state_names == ("a", "b", "c")

    assert with_names(named("ObservationLogger"))
    assert not with_names(double)


def test_a_subclass_of_clip_action_keeps_the_plants_bounds(around):
    archive = si.RecordArchive(around(named("Saturate", wrappers.ClipAction))).archive
    assert np.ravel(archive.action_bounds).tolist() == [-1, 1]


def test_classes_are_seen_in_a_spawned_worker_that_has_not_imported_safe_init():
    def make():
        class Sluggish(gym.wrappers.StickyAction):
            pass

        return Sluggish(gym.make("Pendulum-v1"), 0.5)

    env = AsyncVectorEnv([make], context="spawn")
    with pytest.raises(si.BadData, match="Sluggish, a StickyAction"):
        si.RecordArchive(env)
    env.close()
