"""The shield around one environment."""

from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.vector import VectorEnv

from safe_init._util.arrays import Array
from safe_init.certificate import Certificate
from safe_init.wrappers.layers import is_vec_env, layer_names
from safe_init.wrappers.shield.guard import COUNTS, Guard, OnBreach, Record
from safe_init.wrappers.shield.vector import VectorShield
from safe_init.wrappers.signals import StateMap


class Shield(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces each unsafe action by the nearest safe one, and checks each step against the model.

    `env` is a Gymnasium environment, a Gymnasium vector environment or an SB3 VecEnv, and the result is of
    the same kind. It must be the layer that was recorded, and `state` the same map from one observation to
    the state. `penalty` times the squared correction is taken off the reward. A start outside the safe set is
    drawn again, at most `max_resets` times. When a step breaks the model, `on_breach="recover"` warns once
    and goes on, and `"raise"` raises `UnsafeState`.

    Each step's `info["shield"]` holds `proposed`, `executed`, `intervened`, `in_safe_set` (the new state),
    `explained` and `violated`, with the episode's counts of `steps`, `interventions`, `unexplained`,
    `outside` and `violations`.
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, VectorEnv):
            return VectorShield(env, *args, **kwargs)
        if is_vec_env(env):
            from safe_init.wrappers.shield.vec_env import VecShield

            return VecShield(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(
        self,
        env: Any,
        certificate: Certificate,
        *,
        state: StateMap | None = None,
        penalty: float = 0.0,
        on_breach: OnBreach = "recover",
        max_resets: int = 100,
    ) -> None:
        if isinstance(certificate, dict):  # As `spec` recorded it.
            from safe_init.storage import from_document

            certificate = from_document(certificate)
        self._guard = Guard(env, certificate, state, penalty, on_breach, max_resets)
        gym.utils.RecordConstructorArgs.__init__(
            self,
            state=state,
            penalty=self._guard.penalty,
            on_breach=on_breach,
            max_resets=int(max_resets),
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self.certificate, self.state_map, self.penalty = certificate, state, self._guard.penalty
        self._autoresets = "Autoreset" in layer_names(env)
        self._restarting = False
        self._x: Array | None = None
        self._episode = dict.fromkeys(COUNTS, 0)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """Holds the certificate as plain data, since arrays would break `spec.to_json()` and so Minari."""
        if "certificate" not in self._saved_kwargs:
            from safe_init.storage import to_document

            self._saved_kwargs["certificate"] = to_document(self.certificate)
        return super().spec

    @property
    def totals(self) -> dict[str, int]:
        """The episode's counts summed over the shield's life, with those of `episodes` and `redraws`."""
        return dict(self._guard.totals)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        guard, self._x = self._guard, None
        observation, info = self.env.reset(seed=seed, options=options and dict(options))
        redraws = 0
        while not self.certificate.contains(x := guard.reader.one(observation)):
            guard.allow_redraw(redraws, x)
            observation, info = self.env.reset(options=options and dict(options))
            redraws += 1
            guard.totals["redraws"] += 1
        guard.totals["episodes"] += 1
        self._x, self._restarting, self._episode = x, False, dict.fromkeys(COUNTS, 0)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict]:
        guard, x = self._guard, self._x
        if x is None:
            raise ResetNeeded("The shield does not know the state: call reset before step.")
        if self._restarting:
            observation, info = self.reset()
            return observation, 0.0, False, False, info
        proposed = guard.actuator.read(action)
        u = self.certificate.filter(x, proposed)
        intervened = u.tolist() != proposed.tolist()
        executed = guard.actuator.write(u)
        self._x = None  # Stays so if the step raises, since the plant may have moved.
        observation, reward, terminated, truncated, info = self.env.step(executed.copy())
        self._x = guard.reader.one(observation)
        self._restarting = self._autoresets and (terminated or truncated)
        if intervened and guard.penalty:
            reward = float(reward) - float(guard.fine(proposed, u))
        record = self._review(x, u, self._x, intervened)
        record["proposed"], record["executed"] = proposed.reshape(executed.shape), executed
        return observation, reward, terminated, truncated, {**info, "shield": record}

    def _review(self, x: Array, u: Array, x_next: Array, intervened: bool) -> Record:
        explained = bool(self.certificate.explains(x, u, x_next))
        inside = bool(self.certificate.contains(x_next))
        violated = False
        self._count("steps", 1)
        self._count("interventions", intervened)
        # An episode that has never left the safe set has kept the constraints.
        if not (explained and inside) or self._episode["outside"]:
            violated = bool(self._guard.violated(x, u, x_next))
            self._count("unexplained", not explained)
            self._count("outside", not inside)
            self._count("violations", violated)
        if not (explained and inside):
            self._guard.report_breach(x, u, x_next, explained)
        return Record(
            self._episode, intervened=intervened, in_safe_set=inside, explained=explained, violated=violated
        )

    def _count(self, name: str, happened: int) -> None:
        self._episode[name] += happened
        self._guard.totals[name] += happened
