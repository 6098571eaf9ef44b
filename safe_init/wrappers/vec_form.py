"""What the VecEnv forms of our wrappers share. Importing this module imports SB3, and so torch."""

import inspect
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn


class VecForm(VecEnvWrapper):
    """A VecEnvWrapper that pickles, and that honours a subclass's `step` and `reset`."""

    @staticmethod
    def front_classes(cls: Any, public: Any) -> tuple[type, ...]:
        return () if cls.step is public.step else (_ThroughStep,)

    def _prepare_reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Take Gymnasium's arguments of `reset`, which a subclass may pass on, in the way of a VecEnv."""
        if seed is not None:
            self.seed(seed)
        if options is not None:
            self.set_options(options)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "class_attributes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, class_attributes=dict(inspect.getmembers(type(self))))


class _ThroughStep:
    """Wrappers outside call `step_async` and `step_wait`, which would bypass a subclass's own `step`."""

    _in_step = False

    def step(self, *args: Any, **kwargs: Any) -> VecEnvStepReturn:
        self._in_step = True
        try:
            return super().step(*args, **kwargs)  # type: ignore[misc]
        finally:
            self._in_step = False

    def step_async(self, actions: np.ndarray) -> None:
        if self._in_step:
            super().step_async(actions)  # type: ignore[misc]
        else:
            self._deferred_actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        return super().step_wait() if self._in_step else self.step(self._deferred_actions)  # type: ignore[misc]
