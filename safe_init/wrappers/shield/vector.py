"""The shield around a Gymnasium vector environment."""

from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward, RecordEpisodeStatistics

from safe_init._util.arrays import Array, Mask
from safe_init.errors import BadData, UnsafeState
from safe_init.wrappers.layers import wrappers
from safe_init.wrappers.shield.batch import BatchShield

# A reset of some copies makes these forget the running episodes of all.
_EPISODE_STATISTICS = (RecordEpisodeStatistics, NormalizeReward)


class VectorShield(BatchShield, VectorWrapper):
    """The form of `Shield` around a Gymnasium vector environment, in any autoreset mode.

    `info["shield"]` holds arrays, with Gymnasium's masks: `info["_shield"]` is False where the step only
    reset a copy. Starts are drawn again through `options={"reset_mask": ...}`.
    """

    def __init__(self, env: VectorEnv, **settings: Any) -> None:
        VectorWrapper.__init__(self, env)
        self._configure_batch(env, **settings)
        self._redrawn_layer = _beneath_statistics(env)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        copies, before = self._copies, self._copies.x
        begun = copies.reset_mask(options)
        with copies.lost_on_error():
            result = list(self.env.reset(seed=seed, options=options and dict(options)))
        copies.start(result[0], begun)
        # A copy that is not where the filter last saw it starts afresh too, whatever the mask says.
        where = begun | _changed(before, copies.x) if before.size and not begun.all() else None
        options = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        self._begin(where, options, partial(self._redraw, result, options))
        return result[0], result[1]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        executed = self._safe_actions(actions)
        with self._copies.lost_on_error():
            observations, rewards, terminated, truncated, infos = self.env.step(executed)
            ended = np.logical_or(terminated, truncated)
            step = self._copies.advance(observations, ended, infos.get("final_obs"))
        result = [observations, infos]
        rewards, columns = self._review(step, rewards, partial(self._redraw, result, {}))
        observations, infos = result[0], result[1] | _masked(columns, step.moved)
        if "final_info" in infos:
            copied = {key: rows.copy() for key, rows in columns.items()}
            infos["final_info"] = infos["final_info"] | _masked(copied, step.begun)
        return observations, rewards, terminated, truncated, infos

    def _redraw(self, result: list[Any], options: dict[str, Any], where: Mask) -> Array:
        """Reset the copies in `where`, and update `result`, which is [observations, infos]."""
        before = self._copies.x
        observations, infos = self._redrawn_layer.reset(options=options | {"reset_mask": where.copy()})
        self._copies.start(observations, where)
        if _changed(before, self._copies.x)[~where].any():
            raise UnsafeState(
                "A start is outside the safe set and cannot be drawn again, since a reset with "
                'options={"reset_mask": ...} changes the other copies too. Shield each copy instead.'
            )
        result[:] = observations, _merged(result[1], infos, where)
        return self._copies.x


def _changed(before: Array, after: Array) -> Mask:
    return ((before != after) & ~(np.isnan(before) & np.isnan(after))).any(axis=1)


def _beneath_statistics(env: VectorEnv) -> VectorEnv:
    while isinstance(env, _EPISODE_STATISTICS):
        env = env.env
    for wrapper in wrappers(env):
        if isinstance(wrapper, _EPISODE_STATISTICS):
            name = type(wrapper).__name__
            raise BadData(
                f"{name} would lose count when a start is drawn again. Apply it outside the Shield."
            )
    return env


def _masked(columns: dict[str, Any], present: Mask) -> dict[str, Any]:
    present = present.copy()
    return {"shield": columns | {f"_{key}": present for key in columns}, "_shield": present}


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
