"""One plant as a Gymnasium environment."""

from __future__ import annotations

from operator import le
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from lure_envs.task import PlantSource, Task
from safe_init._util.arrays import Array


class LureEnv(Task, gym.Env):
    """The observation is the state, and `info["cost"]` is 1.0 when the true state, `.state`, breaks a limit.

    See `Task` for the options. It has no time limit of its own: `gym.make` and `lure_envs.make` add one.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, plant: PlantSource, task: str = "hold", **options: Any) -> None:
        super().__init__(plant, task, **options)
        self.metadata = {**self.metadata, "render_fps": self._frame_rate()}
        self.observation_space, self.action_space = self._spaces()
        self.state = self.x_eq.copy()
        self._action, self._steps = self.u_eq.tolist(), 0
        self._low, self._high = self.plant.x_low.tolist(), self.plant.x_high.tolist()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start near the operating point, or as `options={"spread": share}` or `{"state": x}` says."""
        super().reset(seed=seed)
        self.state = self._starts(options, self.np_random)
        self._action, self._steps = self.u_eq.tolist(), 0
        return self._observe(self.state, self.np_random), {}

    def step(self, action: ArrayLike) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        # On a handful of numbers, comparing lists is several times faster than comparing arrays.
        rng, u = self.np_random, self._executed(action)
        x = self._advance(np.array(self.state.tolist() + u), rng)
        values = x.tolist()
        violated = not (all(map(le, self._low, values)) and all(map(le, values, self._high)))
        if violated:
            x = self._confine(self.state, x)
        self.state, self._action = x, u
        self._steps += 1
        terminated = violated and self.terminate_on_violation
        return self._observe(x, rng), float(self.reward(x)), terminated, False, {"cost": float(violated)}

    def render(self) -> Any:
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
