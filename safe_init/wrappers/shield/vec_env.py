"""The shield around an SB3 VecEnv."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from safe_init._util.arrays import Mask
from safe_init.certificate import Certificate
from safe_init.errors import BadData
from safe_init.wrappers.layers import library_name, wrappers
from safe_init.wrappers.shield.batch import Batch
from safe_init.wrappers.shield.guard import Guard, OnBreach
from safe_init.wrappers.signals import StateMap

# A VecEnv resets a single copy only behind its wrappers' backs, which these do not mind.
_ALLOWED_BENEATH = {"VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecRecordArchive"}


class VecShield(VecEnvWrapper):
    """What `Shield` makes of a VecEnv. Each copy's `info["shield"]` is as for a single environment."""

    def __init__(
        self,
        venv: VecEnv,
        certificate: Certificate,
        *,
        state: StateMap | None = None,
        penalty: float = 0.0,
        on_breach: OnBreach = "recover",
        max_resets: int = 100,
    ) -> None:
        super().__init__(venv)
        for wrapper in wrappers(venv):
            if library_name(wrapper) not in _ALLOWED_BENEATH:
                name = type(wrapper).__name__
                raise BadData(
                    f"{name} may change the observations, and would not see a start that is drawn again. "
                    f"Apply Shield to the environment beneath {name}."
                )
        self._batch = Batch(venv, Guard(venv, certificate, state, penalty, on_breach, max_resets))
        self.certificate, self.state_map, self.penalty = certificate, state, self._batch.guard.penalty
        self._redrawn: dict[int, dict] = {}

    @property
    def totals(self) -> dict[str, int]:
        """As `Shield.totals`, over all copies."""
        return dict(self._batch.guard.totals)

    def reset(self) -> VecEnvObs:
        options = self.unwrapped._options  # What set_options left for this reset; it has no getter.
        with self._batch.copies.lost_on_error():
            observations = self.venv.reset()
        self._batch.copies.start(observations)
        self._start_safely(np.ones(self.num_envs, dtype=bool), observations, options)
        return observations

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        if method_name in ("reset", "step"):
            self._batch.copies.forget()
        return self.venv.env_method(method_name, *args, indices=indices, **kwargs)

    def step_async(self, actions: np.ndarray) -> None:
        self._choice = self._batch.choose(actions)
        self.venv.step_async(self._batch.guard.actuator.write(self._choice.safe))

    def step_wait(self) -> VecEnvStepReturn:
        batch, choice = self._batch, self._choice
        with batch.copies.lost_on_error():
            observations, rewards, dones, infos = self.venv.step_wait()
        move = batch.copies.advance(observations, dones, [info.get("terminal_observation") for info in infos])
        record = batch.review(move, choice)
        if self._redrawn or any(dones.tolist()):
            self._start_safely(move.begun, observations)
        batch.report_breach(move, choice, record)
        columns = record.items()
        infos = [{**info, "shield": {key: rows[i] for key, rows in columns}} for i, info in enumerate(infos)]
        return observations, batch.penalised(rewards, choice), dones, infos

    def _start_safely(self, begun: Mask, observations: VecEnvObs, options: list[dict] | None = None) -> None:
        def redraw(unsafe: Mask) -> None:
            for i in np.flatnonzero(unsafe).tolist():
                given = {"options": options[i]} if options and options[i] else {}
                ((observation, redrawn[i]),) = self.venv.env_method("reset", indices=[i], **given)
                _put(observations, i, observation)
            self._batch.copies.start(observations)

        # SubprocVecEnv repeats the info of the start that it drew itself at every step of the episode.
        self._redrawn = redrawn = {i: info for i, info in self._redrawn.items() if not begun[i]}
        self._batch.begin(begun, redraw)
        if redrawn:
            plants = self.unwrapped
            plants.reset_infos = [redrawn.get(i, info) for i, info in enumerate(plants.reset_infos)]


def _put(observations: VecEnvObs, index: int, observation: Any) -> None:
    if isinstance(observations, np.ndarray):
        observations[index] = observation
        return
    for key in observations if isinstance(observations, dict) else range(len(observations)):
        observations[key][index] = observation[key]  # type: ignore[index]
