"""Running a function on the copies inside a vector environment, in whichever process they live."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from safe_init._util.arrays import Mask

_LIBRARIES = ("gymnasium.", "stable_baselines3.", "safe_init.")


def library_classes(instance: object) -> frozenset[str]:
    """The names of the classes of Gymnasium, SB3 and safe_init that `instance` is an instance of.

    This is `isinstance` in a form that a worker can send back, and that needs no import of torch. A user's
    subclass counts as its base, and a user's class that merely has the same name does not.
    """
    classes = type(instance).__mro__
    return frozenset(cls.__name__ for cls in classes if cls.__module__.startswith(_LIBRARIES))


def is_vec_env(env: object) -> bool:
    """Whether `env` is an SB3 VecEnv."""
    return "VecEnv" in library_classes(env)


def map_copies(env: Any, function: Callable[..., Any], *args: Any, where: Mask | None = None) -> list[Any]:
    """`function(copy, *args)` for each copy, or for those in `where`. A single environment is its own copy.

    The list is empty where the copies are rows of one array, not environments. `function` must stand at the
    top level of a module that imports this one, and its result must pickle.
    """
    if isinstance(env, gym.Env):
        return [function(env, *args)]
    base = env.unwrapped
    if library_classes(base) & {"DummyVecEnv", "SubprocVecEnv"}:
        indices = None if where is None else np.flatnonzero(where).tolist()
        return list(base.env_method("_safe_init_apply", function, *args, indices=indices))
    if not isinstance(base, SyncVectorEnv | AsyncVectorEnv):
        return []
    if where is None:
        return list(base.call("_safe_init_apply", function, *args))
    # Gymnasium's `call` gives every copy the same arguments, but its `set_attr` tells them apart.
    base.set_attr("_safe_init_selected", where.tolist())
    results = base.call("_safe_init_apply", _if_selected, function, *args)
    return [results[i] for i in np.flatnonzero(where)]


def _apply(env: gym.Env, function: Callable[..., Any], *args: Any) -> Any:
    return function(env, *args)


def _if_selected(env: gym.Env, function: Callable[..., Any], *args: Any) -> Any:
    return function(env, *args) if env.get_wrapper_attr("_safe_init_selected") else None


# A worker only calls its environment's methods by name, and none of those shows the classes of its wrappers,
# so gym.Env gains one. A worker imports this module as it unpickles `function`, before it looks the name up.
gym.Env._safe_init_apply = _apply  # type: ignore[attr-defined]
