"""Recording the transitions of a Gymnasium environment, or of a vector of them."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from safe_init._util.arrays import Array
from safe_init.data.archive import Archive
from safe_init.wrappers.autoreset import AutoresetTracker
from safe_init.wrappers.layers import is_vec_env, layer_names
from safe_init.wrappers.recording.buffer import TransitionBuffer
from safe_init.wrappers.signals import StateMap


class RecordArchive(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Keeps every transition in `.archive`, with the action that the plant really executed.

    `env` is a Gymnasium environment, a Gymnasium vector environment or an SB3 VecEnv, and the result is of
    the same kind. `state` maps one observation to the state. Actions are clipped to the action space.

    >>> env = RecordArchive(gym.make("Pendulum-v1"))
    >>> _ = env.reset(seed=0), env.step([5.0])
    >>> env.archive.u
    array([[2.]])
    """

    def __new__(cls, env: Any = None, state: StateMap | None = None) -> Any:
        if isinstance(env, VectorEnv):
            return VectorRecordArchive(env, state)
        if is_vec_env(env):
            from safe_init.wrappers.recording.vec_env import VecRecordArchive

            return VecRecordArchive(env, state)
        return super().__new__(cls)

    def __init__(self, env: Any, state: StateMap | None = None) -> None:
        self._buffer = TransitionBuffer(env, state)
        gym.utils.RecordConstructorArgs.__init__(self, state=state, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._autoresets = "Autoreset" in layer_names(env)
        self._restarting = False
        self._x: Array | None = None

    @property
    def archive(self) -> Archive:
        """The transitions so far. Any that hold NaN or an infinity are counted in its `skipped`."""
        return self._buffer.archive()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._x = None
        observation, info = self.env.reset(seed=seed, options=options)
        self._x, self._restarting = self._buffer.reader.one(observation), False
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        action, u = self._buffer.executable(action)
        # Should the step raise, the plant may have moved, and the next row must not bridge that.
        x, self._x = self._x, None
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._x = self._buffer.reader.one(observation)
        if "shield" in info:
            u = self._buffer.actuator.read(info["shield"]["executed"])
        if not self._restarting:
            self._buffer.add(x, u, self._x)
        self._restarting = self._autoresets and (terminated or truncated)
        return observation, reward, terminated, truncated, info


class VectorRecordArchive(VectorWrapper):
    """What `RecordArchive` makes of a Gymnasium vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv, state: StateMap | None = None) -> None:
        super().__init__(env)
        self._buffer = TransitionBuffer(env, state, env.num_envs)
        self._copies = AutoresetTracker(env, self._buffer.reader)

    @property
    def archive(self) -> Archive:
        """The transitions so far: those of the first copy in order, then those of the second, and so on."""
        return self._buffer.archive()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        begun = self._copies.reset_mask(options)
        with self._copies.lost_on_error():
            observations, infos = self.env.reset(seed=seed, options=options)
        self._copies.start(observations, begun)
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        actions, u = self._buffer.executable(actions, self.num_envs)
        with self._copies.lost_on_error():
            observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for source in (infos, infos.get("final_info", {})):
            if "shield" in source:
                shielded = source["_shield"]
                u[shielded] = self._buffer.actuator.read(source["shield"]["executed"], self.num_envs)[
                    shielded
                ]
        move = self._copies.advance(
            observations, np.logical_or(terminated, truncated), infos.get("final_obs")
        )
        self._buffer.add_move(move, u)
        return observations, rewards, terminated, truncated, infos
