"""The shield around a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward, RecordEpisodeStatistics

from safe_init._util.arrays import Mask
from safe_init.certificate import Certificate
from safe_init.errors import BadData, UnsafeState
from safe_init.wrappers.layers import wrappers
from safe_init.wrappers.shield.batch import Batch
from safe_init.wrappers.shield.guard import Guard, OnBreach
from safe_init.wrappers.signals import StateMap

# A reset of some copies makes these forget the running episodes of all.
_BOOKKEEPERS = (RecordEpisodeStatistics, NormalizeReward)


class VectorShield(VectorWrapper):
    """What `Shield` makes of a Gymnasium vector environment, in any autoreset mode.

    `info["shield"]` holds arrays, with Gymnasium's masks: `info["_shield"]` is False where the step only
    reset a copy. Starts are drawn again through `options={"reset_mask": ...}`.
    """

    def __init__(
        self,
        env: VectorEnv,
        certificate: Certificate,
        *,
        state: StateMap | None = None,
        penalty: float = 0.0,
        on_breach: OnBreach = "recover",
        max_resets: int = 100,
    ) -> None:
        super().__init__(env)
        self._batch = Batch(env, Guard(env, certificate, state, penalty, on_breach, max_resets))
        self._redrawn_layer = _beneath_bookkeepers(env)
        self.certificate, self.state_map, self.penalty = certificate, state, self._batch.guard.penalty

    @property
    def totals(self) -> dict[str, int]:
        """As `Shield.totals`, over all copies."""
        return dict(self._batch.guard.totals)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        copies = self._batch.copies
        begun = copies.reset_mask(options)
        with copies.lost_on_error():
            observations, infos = self.env.reset(seed=seed, options=options and dict(options))
        copies.start(observations, begun)
        return self._start_safely(begun, observations, infos, options or {})

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        batch = self._batch
        choice = batch.choose(actions)
        with batch.copies.lost_on_error():
            step = self.env.step(batch.guard.actuator.write(choice.safe))
        observations, rewards, terminated, truncated, infos = step
        move = batch.copies.advance(
            observations, np.logical_or(terminated, truncated), infos.get("final_obs")
        )
        record = batch.review(move, choice)
        observations, infos = self._start_safely(move.begun, observations, infos, {})
        batch.report_breach(move, choice, record)
        infos = infos | _masked(record, move.moved)
        if "final_info" in infos:
            infos["final_info"] = infos["final_info"] | _masked(record, move.begun)
        return observations, batch.penalised(rewards, choice), terminated, truncated, infos

    def _start_safely(self, begun: Mask, observations: Any, infos: dict, options: dict) -> tuple[Any, dict]:
        copies = self._batch.copies

        def redraw(unsafe: Mask) -> None:
            nonlocal observations, infos
            others = copies.x[~unsafe]
            observations, fresh = self._redrawn_layer.reset(options=options | {"reset_mask": unsafe.copy()})
            copies.start(observations, unsafe)
            if not np.array_equal(copies.x[~unsafe], others, equal_nan=True):
                raise UnsafeState(
                    "A start is outside the safe set and cannot be drawn again, since a reset with "
                    'options={"reset_mask": ...} changes the other copies too. Shield each copy instead.'
                )
            infos = _merged(infos, fresh, unsafe)

        self._batch.begin(begun, redraw)
        return observations, infos


def _beneath_bookkeepers(env: VectorEnv) -> VectorEnv:
    while isinstance(env, _BOOKKEEPERS):
        env = env.env
    for wrapper in wrappers(env):
        if isinstance(wrapper, _BOOKKEEPERS):
            name = type(wrapper).__name__
            raise BadData(
                f"{name} would lose count when a start is drawn again. Apply it outside the Shield."
            )
    return env


def _masked(record: dict[str, Any], present: Mask) -> dict[str, Any]:
    arrays, present = {key: np.array(rows) for key, rows in record.items()}, present.copy()
    return {"shield": arrays | {f"_{key}": present for key in record}, "_shield": present}


def _merged(infos: dict[str, Any], fresh: dict[str, Any], rows: Mask) -> dict[str, Any]:
    """`infos`, with the given rows taken from `fresh`."""
    merged = dict(infos)
    for key, value in fresh.items():
        if isinstance(value, dict):
            value = _merged(infos.get(key, {}), value, rows)
        elif key in infos and np.shape(value)[:1] == rows.shape:
            value = np.where(rows.reshape(-1, *[1] * (np.ndim(value) - 1)), value, infos[key])
        merged[key] = value
    return merged
