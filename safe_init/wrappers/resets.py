"""What the shield, the recorder and `collect` need to know about an environment's resets."""

import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from safe_init._util.arrays import Mask
from safe_init.wrappers.copies import library_classes, map_copies
from safe_init.wrappers.layers import wrappers

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
# How many attributes deep to look for generators. Three reaches `env.task.start_space._np_random`; a deeper
# search costs time in a large simulator.
_SEARCH_DEPTH = 3


def abandon_episodes(env: Any, where: Mask | None = None) -> None:
    """Let the running episodes be cut short by a reset, also under `Monitor(allow_early_resets=False)`.

    A Monitor logs an episode only at its last step, so it logs nothing of these.
    """
    map_copies(env, _abandon_episode, where=where)


def random_state(env: Any) -> list[bytes]:
    """The states of the global random generators, and of those that `env` and its copies hold."""
    return [_random_state(env), *([] if isinstance(env, gym.Env) else map_copies(env, _random_state))]


def count_resets(env: Any) -> np.ndarray:
    """For each copy, the number of its resets since this was first called on it."""
    return np.array(map_copies(env, _count_resets))


def _abandon_episode(env: gym.Env) -> None:
    for wrapper in wrappers(env):
        if not getattr(wrapper, "allow_early_resets", True) and "Monitor" in library_classes(wrapper):
            wrapper.needs_reset = True


def _random_state(env: Any) -> bytes:
    held = [found for layer in (*wrappers(env), env.unwrapped) for found in _generators(layer, _SEARCH_DEPTH)]
    return pickle.dumps([random.getstate(), np.random.get_state(), held])  # noqa: NPY002


def _generators(holder: object, depth: int) -> Iterator[object]:
    if isinstance(holder, random.SystemRandom):
        yield holder.random()  # It has no state, and never repeats.
    elif isinstance(holder, _GENERATORS):
        yield holder
    elif depth:
        for value in list(getattr(holder, "__dict__", {}).values()):
            yield from _generators(value, depth - 1)


class _CountedReset:
    def __init__(self, reset: Callable[..., Any]) -> None:
        self.reset, self.calls = reset, 0

    def __call__(self, **kwargs: Any) -> Any:
        self.calls += 1
        return self.reset(**kwargs)


def _count_resets(env: Any) -> int:
    if not isinstance(env.reset, _CountedReset):
        env.reset = _CountedReset(env.reset)
    return env.reset.calls
