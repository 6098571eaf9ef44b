"""Recovers the raw observation from behind VecNormalize, as mean + std · observation.

The statistics drift during training, so they are read anew at each call. Clipping cannot be undone, so it is
moved from the wrapper into the policy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from safe_init.sb3.owner import Owner


def clip_of(normalizer: VecNormalize) -> float:
    """The `clip_obs` that the user chose, even if an earlier agent has taken it over."""
    if np.isfinite(normalizer.clip_obs):
        return float(normalizer.clip_obs)
    return float(vars(normalizer).get("policy_clip_obs", np.inf))


def take_over_clipping(normalizer: VecNormalize) -> None:
    """Turn off the wrapper's clipping. The policy clips for its networks, but not to find the state."""
    vars(normalizer).update(policy_clip_obs=clip_of(normalizer), clip_obs=np.inf)


class Normalization(nn.Module):
    """The statistics of the model's VecNormalize as they are now; without one, as they were when saved."""

    def __init__(self, space: Any, keys: list[str] | None, clip: float, owner: Owner) -> None:
        super().__init__()
        self.owner, self.limit, self.keys = owner, clip, keys
        shapes = [space.shape] if self.keys is None else [space[key].shape for key in self.keys]
        for i, shape in enumerate(shapes):
            self.register_buffer(f"moments{i}", torch.tensor(np.array([np.zeros(shape), np.ones(shape)])))
        self.register_state_dict_pre_hook(_follow_before_saving)

    def follow(self) -> None:
        """Copy the current statistics, if the policy has a model and that has a VecNormalize."""
        normalizer = None if self.owner.model is None else self.owner.model.get_vec_normalize_env()
        if normalizer is None or not normalizer.norm_obs:
            return
        if np.isfinite(normalizer.clip_obs):
            take_over_clipping(normalizer)
        running: Any = normalizer.obs_rms
        parts = [running] if self.keys is None else [running[key] for key in self.keys]
        for moments, part in zip(self.buffers(), parts, strict=True):
            moments.copy_(torch.from_numpy(np.array([part.mean, np.sqrt(part.var + normalizer.epsilon)])))

    def undo(self, observation: PyTorchObs) -> PyTorchObs:
        self.follow()
        return self._map(lambda value, moments: moments[0] + moments[1] * value.double(), observation)

    def clip(self, observation: PyTorchObs) -> PyTorchObs:
        return self._map(lambda value, _: value.clamp(-self.limit, self.limit), observation)

    def _map(self, change: Callable[..., torch.Tensor], observation: Any) -> PyTorchObs:
        if self.keys is None:
            return change(observation, next(self.buffers()))
        pairs = zip(self.keys, self.buffers(), strict=True)
        return {**observation, **{key: change(observation[key], moments) for key, moments in pairs}}


def _follow_before_saving(module: Normalization, *_: Any) -> None:
    module.follow()
