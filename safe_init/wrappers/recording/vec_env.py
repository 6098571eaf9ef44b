"""Recording the transitions of an SB3 VecEnv."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from safe_init.wrappers.autoreset import AutoresetTracker
from safe_init.wrappers.recording.buffer import TransitionBuffer
from safe_init.wrappers.signals import StateMap
from safe_init.wrappers.vec_form import VecForm


class VecRecordArchive(VecForm):
    """The form of `RecordArchive` around a VecEnv."""

    def __init__(self, venv: VecEnv, state: StateMap | None = None) -> None:
        VecForm.__init__(self, venv)
        self._buffer = TransitionBuffer(venv, state, venv.num_envs)
        self._copies = AutoresetTracker(venv, self._buffer.reader)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> VecEnvObs:
        self._prepare_reset(seed, options)
        with self._copies.lost_on_error():
            observations = self.venv.reset()
        self._copies.start(observations)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        actions, self._u = self._buffer.executable(actions, self.num_envs)
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        with self._copies.lost_on_error():
            observations, rewards, dones, infos = self.venv.step_wait()
        for i, info in enumerate(infos):
            if self._buffer.has_shield and "shield" in info:
                self._u[i] = self._buffer.actuator.read(info["shield"]["executed"])
        finals = [info.get("terminal_observation") for info in infos]
        self._buffer.add_batch(self._copies.advance(observations, dones, finals), self._u)
        return observations, rewards, dones, infos

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list:
        """Also follows resets of single copies, which is how a shield above draws a new start."""
        results = self.venv.env_method(method_name, *args, indices=indices, **kwargs)
        if method_name == "reset" and self._copies.are_known:
            for i, (observation, _) in zip(self._get_indices(indices), results, strict=True):
                self._copies.place(i, observation)
        elif method_name == "step":  # No row may bridge a step that was not recorded.
            self._copies.forget()
        return results
