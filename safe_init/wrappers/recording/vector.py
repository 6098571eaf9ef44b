"""Recording the transitions of a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from safe_init.wrappers.autoreset import AutoresetTracker
from safe_init.wrappers.recording.buffer import TransitionBuffer
from safe_init.wrappers.signals import StateMap


class VectorRecordArchive(VectorWrapper):
    """The form of `RecordArchive` around a Gymnasium vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv, state: StateMap | None = None) -> None:
        VectorWrapper.__init__(self, env)
        self._buffer = TransitionBuffer(env, state, env.num_envs)
        self._copies = AutoresetTracker(env, self._buffer.reader)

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
            if self._buffer.has_shield and "shield" in source:
                executed = self._buffer.actuator.read(source["shield"]["executed"], self.num_envs)
                u = np.where(source["_shield"][:, None], executed, u)
        ended = np.logical_or(terminated, truncated)
        self._buffer.add_batch(self._copies.advance(observations, ended, infos.get("final_obs")), u)
        return observations, rewards, terminated, truncated, infos
