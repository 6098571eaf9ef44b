"""Many copies of a plant, stepped together in NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from lure_envs.checks import Array, Mask, optional_seed, whole_number
from lure_envs.task import EPISODE_STEPS, PlantSource, Task
from safe_init import BadData


class LureVectorEnv(Task, VectorEnv):
    """Copies that behave as a `SyncVectorEnv` of `LureEnv` does, but share one random generator.

    `.state` holds the true states.

    Args:
        plant, task, options: As for `Task`.
        num_envs: The number of copies.
        max_episode_steps: The time limit, or None for none.
        autoreset_mode: Any of Gymnasium's three.

    Raises:
        BadData: An option is invalid.

    Example:
        >>> envs = LureVectorEnv("lure_envs.plants:cubic", num_envs=4)
        >>> envs.reset(seed=0)[0].shape
        (4, 3)
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        plant: PlantSource,
        task: str = "hold",
        *,
        num_envs: int = 1,
        max_episode_steps: int | None = EPISODE_STEPS,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **options: Any,
    ) -> None:
        super().__init__(plant, task, **options)
        self.num_envs = whole_number("num_envs", num_envs, 1)
        unlimited = max_episode_steps in (None, -1)  # gym.make spells it -1.
        self.max_episode_steps = (
            None if unlimited else whole_number("max_episode_steps", max_episode_steps, 1)
        )
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {
            "autoreset_mode": self.autoreset_mode,
            "render_fps": self._frame_rate(),
        }
        self.single_observation_space, self.single_action_space = self._spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

        self.state = np.tile(self.plant.x_eq, (self.num_envs, 1))
        self._observations = self.state[:, self.measured]
        self._executed = np.tile(self.u_eq, (self.num_envs, 1))
        self._queue = np.tile(self.u_eq, (self.input_delay, self.num_envs, 1))
        self._steps = np.zeros(self.num_envs, dtype=int)
        self._ended = np.zeros(self.num_envs, dtype=bool)
        self._started = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """As `LureEnv.reset`. "state" is one state or one for each copy; "reset_mask" picks the copies."""
        options = dict(options or {})
        chosen = np.asarray(options.pop("reset_mask", np.ones(self.num_envs, dtype=bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise BadData(f"reset_mask must be {self.num_envs} booleans, one for each copy.")
        if not (self._started or chosen.all()):
            raise gym.error.ResetNeeded("Reset every copy once before resetting some with reset_mask.")
        super().reset(seed=self._one_seed(seed))
        self._restart(chosen, self._starts(options, self.np_random, self.num_envs)[chosen])
        self._started = True
        return self._observations.copy(), {}

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Mask, Mask, dict[str, Any]]:
        """As `LureEnv.step`, with one row for each copy. Raises `ResetNeeded` if a copy awaits its reset."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset before step.")
        if self.autoreset_mode is AutoresetMode.DISABLED and self._ended.any():
            raise gym.error.ResetNeeded("Autoreset is disabled: reset the ended copies with reset_mask.")
        resetting = self._ended
        violated = self._move(self._actions(actions, self.num_envs)) & ~resetting
        rewards = self.reward(self.state) * ~resetting
        terminated = violated & self.terminate_on_violation
        truncated = (self._steps >= (self.max_episode_steps or np.inf)) & ~resetting
        self._ended = ended = terminated | truncated

        restarting = ended.copy() if self.autoreset_mode is AutoresetMode.SAME_STEP else resetting
        info = _costs(violated, ~restarting)
        if restarting.any():
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                info |= self._final_info(violated, restarting)
            self._restart(restarting, self._starts(None, self.np_random, int(restarting.sum())))
        return self._observations.copy(), rewards, terminated, truncated, info

    def render(self) -> Any:
        """As `LureEnv.render`, with one picture for each copy."""
        if self.render_mode is None:
            gym.logger.warn("Nothing is rendered: make the environment with render_mode='rgb_array'.")
            return None
        copies = zip(self.state, self._executed, self._steps, strict=True)
        return tuple(self._renderer.frame(x, u, int(step), copy) for copy, (x, u, step) in enumerate(copies))

    def _move(self, u: Array) -> Mask:
        """Step every copy, and tell which of them are now outside the limits."""
        if self.input_delay:
            u, self._queue = self._queue[0], np.concatenate([self._queue[1:], u[None]])
        # Stored column by column: NumPy is several times slower along many short rows.
        x = self._advance(np.vstack((self.state.T, u.T)).T, self.np_random)
        violated = ~self.plant.within_limits(x)
        if (outside := np.flatnonzero(violated)).size:
            x[outside] = self._clip_runaway(self.state[outside], x[outside])
            if not self._measures_all:
                violated[outside] = self._breaks_constraints(x[outside])
        self.state, self._executed = x, u
        self._observations = self._observe(x, self.np_random)
        self._steps += 1
        return violated

    def _restart(self, mask: Mask, starts: Array) -> None:
        chosen = np.flatnonzero(mask)
        self.state = self.state.copy("F")  # A caller may hold the last one.
        self.state[chosen], self._observations[chosen] = starts, self._observe(starts, self.np_random)
        self._executed[chosen], self._steps[chosen], self._ended[chosen] = self.u_eq, 0, False
        self._queue[:, chosen] = self.u_eq

    def _final_info(self, violated: Mask, ended: Mask) -> dict[str, Any]:
        last = np.full(self.num_envs, None, dtype=object)
        for copy in np.flatnonzero(ended):
            last[copy] = self._observations[copy].copy()
        return {
            "final_obs": last,
            "_final_obs": ended.copy(),
            "final_info": _costs(violated, ended.copy()),
            "_final_info": ended.copy(),
        }

    def _one_seed(self, seed: Any) -> int | None:
        """Gymnasium's own vector environments also take a seed for each copy: fold those into one."""
        if isinstance(seed, str) or not np.iterable(seed):
            return optional_seed(seed)
        seed = [optional_seed(part) for part in seed]
        if len(seed) != self.num_envs:
            raise BadData(f"seed must be one integer or {self.num_envs}, but has {len(seed)}.")
        given = [part for part in seed if part is not None]
        return int(np.random.SeedSequence(given).generate_state(1, np.uint64)[0]) if given else None


def _costs(violated: Mask, present: Mask) -> dict[str, Any]:
    return {"cost": (violated & present).astype(float), "_cost": present}
