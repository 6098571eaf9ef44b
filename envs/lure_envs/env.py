"""One plant as a Gymnasium environment."""

from __future__ import annotations

from collections import deque
from operator import le
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from lure_envs.checks import Array, optional_seed
from lure_envs.task import PlantSource, Task


class LureEnv(Task, gym.Env):
    """One plant, whose observation is its state, or the `measured` part of it.

    `info["cost"]` is 1.0 when the true state, `.state`, breaks `constraints`. There is no time limit:
    `gym.make` and `lure_envs.make` add one.

    Args:
        plant, task, options: As for `Task`.

    Raises:
        BadData: An option is invalid.

    Example:
        >>> env = LureEnv("lure_envs.plants:cubic")
        >>> x, _ = env.reset(options={"state": [0, 0, 0]})
        >>> env.step([1.0])[0].tolist()
        [0.0, 0.1, 0.0]
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, plant: PlantSource, task: str = "hold", **options: Any) -> None:
        super().__init__(plant, task, **options)
        self.metadata = {**self.metadata, "render_fps": self._frame_rate()}
        self.observation_space, self.action_space = self._spaces()
        self._restart(self.plant.x_eq.copy())
        self._low, self._high = self.plant.x_low.tolist(), self.plant.x_high.tolist()

    def _restart(self, x: Array) -> None:
        self.state, self._steps = x, 0
        self._action: list[float] = self.u_eq.tolist()
        self._queue = deque([self._action] * self.input_delay)

    @property
    def true_observation(self) -> Array:
        """The measured states, without the sensor's noise."""
        return self.state[self.measured]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start an episode, by default near the operating point.

        Args:
            seed: For the starts and the noise.
            options: `{"spread": share}` draws from that share of the state box; `{"state": x}` sets the
                true state, measured or not.

        Returns:
            The observation, and an empty info.

        Raises:
            BadData: The seed or an option is invalid.
        """
        super().reset(seed=optional_seed(seed))
        self._restart(self._starts(options, self.np_random))
        return self._observe(self.state, self.np_random), {}

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Apply an action for one step.

        Args:
            action: One number for each input. It is clipped to [−1, 1].

        Returns:
            Gymnasium's observation, reward, terminated, truncated and info.

        Raises:
            BadData: The action has the wrong shape, or is not finite.
        """
        # On a handful of numbers, comparing lists is several times faster than comparing arrays.
        rng, u = self.np_random, self._executed(action)
        if self._queue:
            self._queue.append(u)
            u = self._queue.popleft()
        x = self._advance(np.array(self.state.tolist() + u), rng)
        values = x.tolist()
        violated = not (all(map(le, self._low, values)) and all(map(le, values, self._high)))
        if violated:
            x = self._clip_runaway(self.state, x)
            violated = self._measures_all or bool(self._breaks_constraints(x))
        self.state, self._action = x, u
        self._steps += 1
        terminated = violated and self.terminate_on_violation
        return self._observe(x, rng), float(self.reward(x)), terminated, False, {"cost": float(violated)}

    def render(self) -> Any:
        """A 320×640×3 picture of the state and its limits, or None without `render_mode="rgb_array"`."""
        if self.render_mode is None:
            gym.logger.warn("Nothing is rendered: make the environment with render_mode='rgb_array'.")
            return None
        return self._renderer.frame(self.state, np.array(self._action), self._steps)

    def _executed(self, action: ArrayLike) -> list[float]:
        if type(action) is np.ndarray and action.shape == self.u_eq.shape and action.dtype.kind == "f":
            values: list[float] = action.tolist()
            for value in values:
                if not -1.0 <= value <= 1.0:
                    break
            else:
                return values
        return self._actions(action).tolist()
