"""What lies beneath one of our wrappers, in a Gymnasium environment, a vector of them, or SB3's VecEnv."""

import math
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from safe_init.errors import BadData

SHIELDS = {"Shield", "VectorShield", "VecShield"}

_LIBRARIES = ("gymnasium.", "stable_baselines3.", "safe_init.")
_IN_THE_WAY = {
    "NormalizeObservation": "rescales the state, by statistics that drift",
    "VecNormalize": "rescales the state, by statistics that drift",
    "DelayObservation": "shows a state that the plant has already left",
    "StickyAction": "executes other actions than it is given",
    "RepeatAction": "holds an action for several steps, and hides the states between",
    "MaxAndSkipObservation": "holds an action for several steps, and hides the states between",
    "DictInfoToList": "changes the form of `info`",
}


def is_vec_env(env: object) -> bool:
    """Whether `env` is an SB3 VecEnv, found without importing torch."""
    return any(kind.__name__ == "VecEnv" for kind in type(env).__mro__)


def is_shielded(env: Any) -> bool:
    """Whether a `Shield` is among the wrappers of `env`, or of every copy in a vector environment."""
    return all(SHIELDS.intersection(stack) for stack in stacks(env))


def of_shields(env: Any, name: str) -> list[Any]:
    """An attribute of the shield around `env`, or of that around each of its copies."""
    outer = [getattr(layer, name) for layer in wrappers(env) if library_name(layer) in SHIELDS]
    return outer or (call_copies(env, "get_wrapper_attr", name) if is_shielded(env) else [])


def wrappers(env: Any) -> Iterator[Any]:
    """The wrappers of `env` itself, outermost first; not those of its copies."""
    while env is not env.unwrapped:
        yield env
        env = env.env if isinstance(env, gym.Wrapper | VectorWrapper) else env.venv


def stacks(env: Any) -> list[list[str]]:
    """For each copy of the plant, the names of the wrappers above it, outermost first."""
    outer = [library_name(wrapper) for wrapper in wrappers(env) if not _only_scales_rewards(wrapper)]
    # A copy may live in another process, and its text is the one account of its wrappers that always travels.
    copies = [] if isinstance(env, gym.Env) else call_copies(env, "__str__")
    return [outer + re.findall(r"<(\w+)(?=<)", text) for text in copies] or [outer]


def layer_names(env: Any) -> set[str]:
    return set().union(*stacks(env))


def library_name(wrapper: object) -> str:
    """The name of a wrapper's class; for a user's class, that of the library's class that it extends."""
    return next(kind.__name__ for kind in type(wrapper).__mro__ if kind.__module__.startswith(_LIBRARIES))


def call_copies(env: Any, method: str, *args: Any) -> list[Any]:
    """A method's result on each copy. Empty where the copies are rows of one array, not environments."""
    if isinstance(env, gym.Env):
        return [env.get_wrapper_attr(method)(*args)]
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return list(env.unwrapped.call(method, *args))
    if library_name(env.unwrapped) in ("DummyVecEnv", "SubprocVecEnv"):
        return env.unwrapped.env_method(method, *args)
    return []


def plant_attribute(env: Any, name: str) -> Any:
    """An attribute of the plant, such as its time step, or None if it has none."""
    found = call_copies(env, "has_wrapper_attr", name)
    if found and all(found):
        return call_copies(env, "get_wrapper_attr", name)[0]
    return getattr(env.unwrapped, name, None)


def time_step(env: Any) -> float | None:
    dt = plant_attribute(env, "dt")
    return float(dt) if isinstance(dt, Real) and 0 < float(dt) < math.inf else None


def check_layers(env: Any, user: str) -> None:
    """Refuse an `env` through which `user`, one of our wrappers, cannot see the plant as it is."""
    if not (isinstance(env, gym.Env | VectorEnv) or is_vec_env(env)):
        raise BadData(f"{user} needs a Gymnasium environment, a vector of them or a VecEnv, not {env!r}.")
    for name in sorted(layer_names(env) & _IN_THE_WAY.keys()):
        raise BadData(
            f"{name} {_IN_THE_WAY[name]}, so {user} cannot work through it. "
            f"Apply {user} to the environment beneath {name}."
        )


def _only_scales_rewards(wrapper: Any) -> bool:
    return library_name(wrapper) == "VecNormalize" and not wrapper.norm_obs
