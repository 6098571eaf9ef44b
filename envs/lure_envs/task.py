"""What the single and the vector environment share: the plant, the reward, the starts and the noise."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from lure_envs.checks import Array, finite
from lure_envs.plant import Plant
from safe_init import BadData, LureModel, Prior

if TYPE_CHECKING:
    from lure_envs.rendering import Renderer

PlantSource = Plant | Callable[..., Plant] | str

EPISODE_STEPS = 200
START_SHARE = 0.1  # Default starts lie within this share of each half-width from the operating point.
GOAL_SHARE = 1.2  # Of the way to the limit. Above 1, so that the reward tempts an agent to cross it.
HOLD_SHARPNESS = 4.0  # A larger one pays more for precision, and gives less signal far away.
OBSERVED_HALF_WIDTHS = 5.0  # The least extent of the observation space, from the middle of the limits.


class Task:
    """A plant with a reward, starts and noise. Both environments inherit these arguments and attributes.

    Args:
        plant: A `Plant`, a function that returns one, or that function's "module:name".
        task: "hold" rewards staying at the operating point; "reach" pulls one state across its limit.
        terminate_on_violation: Whether a state outside the limits ends the episode.
        process_noise: The bound on uniform noise added to each next state, in the state's units.
        sensor_noise: The same for each observation.
        spread: The share of the state box that starts are drawn from when `reset` gets no options.
        render_mode: None or "rgb_array".
        parameters: Passed to the function that returns the plant.

    Attributes:
        goal: The state that the reward pulls to. In a Reach task it differs from `x_eq` in one coordinate.
        goal_index: That coordinate, or None in a Hold task.
        prior: A, B and G, in deviations from (`x_eq`, `u_eq`) and in the action's units.
        full_prior: The same with q declared.
    """

    def __init__(
        self,
        plant: PlantSource,
        task: str = "hold",
        *,
        terminate_on_violation: bool = True,
        process_noise: ArrayLike = 0.0,
        sensor_noise: ArrayLike = 0.0,
        spread: float | None = None,
        render_mode: str | None = None,
        **parameters: Any,
    ) -> None:
        if task not in ("hold", "reach"):
            raise BadData(f"task must be 'hold' or 'reach', but is {task!r}.")
        if render_mode not in (None, "rgb_array"):
            raise BadData(f"render_mode must be None or 'rgb_array', but is {render_mode!r}.")
        self.plant = plant = _declared(plant, parameters)
        self.task, self.render_mode = task, render_mode
        self.terminate_on_violation = bool(terminate_on_violation)
        self.process_noise = _noise_bound("process_noise", process_noise, plant.n_states)
        self.sensor_noise = _noise_bound("sensor_noise", sensor_noise, plant.n_states)

        self.constraints, self.x_eq, self.u_eq = plant.constraints, plant.x_eq, plant.u_eq
        self.dt, self.state_names, self.action_names = plant.dt, plant.state_names, plant.action_names
        self.prior = Prior(plant.A, plant.B, plant.G)
        self.full_prior = Prior(plant.A, plant.B, plant.G, plant.Cq, plant.Dq)

        self.goal_index = plant.state_names.index(plant.reach) if task == "reach" else None
        pulled = np.arange(plant.n_states) == self.goal_index
        self.goal = finite("goal", plant.x_eq + pulled * GOAL_SHARE * (plant.x_high - plant.x_eq))

        self._hold_weights = HOLD_SHARPNESS**2 / (plant.n_states * plant.half_width**2)
        self._start_box = self._spread_box(spread)
        self._state_bounds = self._bounds_for_runaways()
        self._has_process_noise, self._has_sensor_noise = (
            bool(self.process_noise.any()),
            bool(self.sensor_noise.any()),
        )

    @property
    def true_model(self) -> LureModel:
        """The plant's model, with its true constants and the process noise. For tests and plots."""
        return self.plant.model(disturbance=self.process_noise)

    def reward(self, x: Array) -> Array:
        """The reward for arriving at a state.

        Args:
            x: One state or a batch.

        Returns:
            A number from 0 to 1 for each state.

        Example:
            >>> task = Task("lure_envs.plants:cubic")
            >>> float(task.reward(task.x_eq))
            1.0
        """
        i = self.goal_index
        if i is None:
            error = x - self.x_eq
            return np.exp(-((error * error).dot(self._hold_weights) ** 0.5))
        closeness = 1 - abs(x.T[i].T - self.goal[i]) / (self.goal[i] - self.plant.x_low[i])
        return closeness * closeness * (closeness > 0)

    def _spaces(self) -> tuple[Box, Box]:
        # float64, so that the observation is the very number that the limits are checked on.
        low, high = self._state_bounds
        observations = Box(low - self.sensor_noise, high + self.sensor_noise, dtype=np.float64)
        return observations, Box(-1.0, 1.0, (self.plant.n_inputs,), dtype=np.float32)

    def _starts(self, options: dict[str, Any] | None, rng: np.random.Generator, *batch: int) -> Array:
        options = options or {}
        if len(options) > 1 or options.keys() - {"spread", "state"}:
            raise BadData(f"reset takes the option 'spread' or the option 'state', but got {list(options)}.")
        shape = (*batch, self.plant.n_states)
        if "state" in options:
            return self._given_start(options["state"], shape)
        low, high = self._spread_box(options["spread"]) if options else self._start_box
        return rng.uniform(low, high, shape)

    def _given_start(self, state: ArrayLike, shape: tuple[int, ...]) -> Array:
        x = np.atleast_1d(finite("state", state))
        if x.shape not in (shape, shape[-1:]):
            raise BadData(f"state must have shape {shape}, but has shape {x.shape}.")
        low, high = self._state_bounds
        if ((x < low) | (x > high)).any():
            i = int(np.nonzero((x < low) | (x > high))[-1][0])
            raise BadData(
                f"state must lie in the observation space, where entry {i} is from "
                f"{low[i]:.4g} to {high[i]:.4g}."
            )
        return np.broadcast_to(x, shape).copy()

    def _spread_box(self, spread: float | None) -> tuple[Array, Array]:
        plant = self.plant
        if spread is None:
            below = above = START_SHARE * plant.half_width
        else:
            share = finite("spread", spread)
            if share.ndim or not 0 <= share <= 1:
                raise BadData(f"spread must be a number from 0 to 1, but is {spread!r}.")
            below, above = share * (plant.x_eq - plant.x_low), share * (plant.x_high - plant.x_eq)
        return np.maximum(plant.x_eq - below, plant.x_low), np.minimum(plant.x_eq + above, plant.x_high)

    def _actions(self, action: ArrayLike, *batch: int) -> Array:
        """The actions as they are executed: checked, and clipped to [−1, 1]."""
        u, shape = finite("action", action), (*batch, self.plant.n_inputs)
        if u.shape != shape and (*u.shape, 1) != shape:
            raise BadData(f"action must have shape {shape}, but has shape {u.shape}.")
        return u.reshape(shape).clip(-1.0, 1.0)

    def _advance(self, xu: Array, rng: np.random.Generator) -> Array:
        x = self.plant.advance(xu)
        return x + self.process_noise * rng.uniform(-1, 1, x.shape) if self._has_process_noise else x

    def _observe(self, x: Array, rng: np.random.Generator) -> Array:
        return x + self.sensor_noise * rng.uniform(-1, 1, x.shape) if self._has_sensor_noise else x.copy()

    def _bounds_for_runaways(self) -> tuple[Array, Array]:
        """A box that stops a runaway state, set well beyond where a step from within the limits lands."""
        plant = self.plant
        middle = (plant.x_low + plant.x_high) / 2
        furthest = np.abs(plant.step(*plant.sample(256)) - middle).max(axis=0) + self.process_noise
        distance = plant.half_width * np.maximum(
            OBSERVED_HALF_WIDTHS, np.ceil(3 * furthest / plant.half_width)
        )
        return middle - distance, middle + distance

    def _clip_runaway(self, x: Array, x_next: Array) -> Array:
        """`x_next`, clipped to `_state_bounds`. Where φ is undefined outside the limits, x stays."""
        undefined = np.asarray(np.isnan(x_next).any(axis=-1, keepdims=True))
        if (undefined[..., 0] & self.plant.within_limits(x)).any():
            raise BadData("phi gave NaN at a state within the limits.")
        return np.where(undefined, x, x_next).clip(*self._state_bounds)

    @cached_property
    def _renderer(self) -> Renderer:
        from lure_envs.rendering import Renderer  # Matplotlib is slow to import.

        return Renderer(self.plant, self.goal, self.goal_index)

    def _frame_rate(self) -> int:
        """Real time, as far as a video can show it."""
        return min(max(round(1 / self.dt), 10), 60)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_renderer"}


def _noise_bound(name: str, value: ArrayLike, size: int) -> Array:
    bound = finite(name, value, size)
    if bound.min() < 0:
        raise BadData(f"{name} must not be negative, but holds {bound.min():g}.")
    return bound


def _declared(source: PlantSource, parameters: dict[str, Any]) -> Plant:
    if isinstance(source, Plant):
        if parameters:
            raise TypeError(f"Unexpected arguments for an environment of a ready Plant: {list(parameters)}.")
        return source
    declare = pkgutil.resolve_name(source) if isinstance(source, str) else source
    plant = declare(**parameters) if callable(declare) else declare
    if not isinstance(plant, Plant):
        raise BadData(f"plant must be a Plant or a function that returns one, but gave {type(plant)}.")
    return plant
