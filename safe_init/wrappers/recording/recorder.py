"""`RecordArchive`, and its form around one environment."""

from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.vector import VectorEnv

from safe_init._util.arrays import Array
from safe_init.data.archive import Archive
from safe_init.wrappers.copies import is_vec_env
from safe_init.wrappers.forms import take_form
from safe_init.wrappers.layers import classes_in
from safe_init.wrappers.recording.buffer import TransitionBuffer
from safe_init.wrappers.recording.vector import VectorRecordArchive
from safe_init.wrappers.signals import StateMap


class SingleRecordArchive(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """The form of `RecordArchive` around one environment."""

    def __init__(self, env: Any, state: StateMap | None = None) -> None:
        self._buffer = TransitionBuffer(env, state)
        gym.utils.RecordConstructorArgs.__init__(self, state=state, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._autoresets = "Autoreset" in classes_in(env)
        self._next_step_resets = False
        self._x: Array | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._x = None
        observation, info = self.env.reset(seed=seed, options=options)
        self._x, self._next_step_resets = self._buffer.reader.one(observation), False
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        action, u = self._buffer.executable(action)
        # Should the step raise, the plant may have moved, and the next row must not bridge that.
        x, self._x = self._x, None
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._x = self._buffer.reader.one(observation)
        if self._buffer.has_shield and "shield" in info:
            u = self._buffer.actuator.read(info["shield"]["executed"])
        if not self._next_step_resets:
            self._buffer.add(x, u, self._x)
        self._next_step_resets = self._autoresets and (terminated or truncated)
        return observation, reward, terminated, truncated, info


class RecordArchive(SingleRecordArchive):
    """Keeps every transition in `.archive`, with the action that the plant really executed.

    The result is of the same kind as `env`, for a subclass too. No transition spans a reset.

    Args:
        env: a Gymnasium environment, a Gymnasium vector environment or an SB3 VecEnv.
        state: the map from one observation to the state. By default, the identity.

    Raises:
        BadData: the action space is neither a Box nor a Discrete, or a wrapper in `env` hides the plant.

    Example:
        >>> env = RecordArchive(gym.make("Pendulum-v1"))
        >>> _ = env.reset(seed=0), env.step([0.5]), env.step([-1.0])
        >>> env.archive.u.tolist()
        [[0.5], [-1.0]]
    """

    def __init__(self, env: Any, state: StateMap | None = None) -> None:
        if isinstance(env, VectorEnv):
            take_form(self, RecordArchive, VectorRecordArchive)
        elif is_vec_env(env):
            from safe_init.wrappers.recording.vec_env import VecRecordArchive

            take_form(self, RecordArchive, VecRecordArchive)
        super().__init__(env, state)

    @property
    def archive(self) -> Archive:
        """The transitions so far, copy by copy. Any with NaN or an infinity are counted in its `skipped`."""
        return self._buffer.archive()

    # These two pass on to the form, so that a subclass's `RecordArchive.step(self, u)` reaches the right one.

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Reset the environment. The transitions so far are kept.

        Args:
            seed, options: for the environment's `reset`.

        Returns:
            What that returns.

        Example:
            >>> env = RecordArchive(gym.make("Pendulum-v1"))
            >>> _ = env.reset(seed=0), env.step([0.5]), env.reset()
            >>> len(env.archive)
            1
        """
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        """Execute an action, clipped to the action space, and record the transition.

        Args:
            action: one action, or a batch with one for each copy.

        Returns:
            What the environment's `step` returns.

        Raises:
            BadData: the action has the wrong shape.

        Example:
            >>> env = RecordArchive(gym.make("Pendulum-v1"))
            >>> _ = env.reset(seed=0), env.step([5.0])
            >>> env.archive.u.tolist()
            [[2.0]]
        """
        return super().step(action)
