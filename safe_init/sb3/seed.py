"""The warm start that a seeded policy stores, and the way from an observation to the certified action.

observation → undo VecNormalize → state x → u_eq + K (x − x_eq) → scale and clip to [−1, 1]
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from safe_init.errors import BadData
from safe_init.sb3.certified_policy import CertifiedPolicy
from safe_init.sb3.normalization import Normalization
from safe_init.sb3.owner import Owner
from safe_init.wrappers.signals import StateReader

FORMAT = 2  # Of a saved `WarmStart`. Format 1 lacks `normalizes_sde` and `angles`.
# tanh never reaches ±1, so a squashed policy starts this far inside. Closer is more exact, but learns slower.
TANH_MARGIN = 1e-4


@dataclass(frozen=True, kw_only=True)
class WarmStart:
    """All that a seeded policy is built from, and saved with: the entry `seed` of `policy_kwargs`.

    It holds lists instead of arrays, since SB3 compares those arguments with ==.
    """

    K: list[list[float]]
    x_eq: list[float]
    u_eq: list[float]
    std: list[float]  # The exploration noise to start with, in half-ranges of the actions.
    sets_log_std: bool  # False where the user gave `log_std_init`.
    normalizes_sde: bool  # False for agents of format 1, whose gSDE weights were learned without it.
    extent: list[float] | None  # The networks see (x − x_eq) / extent; None leaves their input alone.
    raw_space: spaces.Space  # The observations that `state` takes.
    state: Callable[[Any], Any] | None = field(compare=False)
    normalized: bool  # Whether a VecNormalize changes those observations.
    normalized_keys: list[str] | None  # The keys of a Dict that it changes.
    clip: float  # Its `clip_obs`.
    critic_warmup: int
    scale_entropy: bool  # Whether SAC's entropy coefficient starts from the rewards' standard deviation.
    shielded: bool
    angles: tuple[int, ...] = ()  # The states that wrap at 2π.

    def __reduce__(self) -> tuple[Any, ...]:
        # `policy.save` uses plain pickle, which cannot store a lambda.
        return _restore, (FORMAT, cloudpickle.dumps(vars(self)))


def _restore(version: int, fields: bytes) -> WarmStart:
    """Unpickle a `WarmStart`. Saved agents name this function."""
    if version not in range(1, FORMAT + 1):
        raise BadData(
            f"This agent was saved in format {version}, but this safe-init-rl reads formats 1 to {FORMAT}. "
            "Upgrade safe-init-rl."
        )
    return WarmStart(**{"normalizes_sde": False} | cloudpickle.loads(fields))


class SeedAction(nn.Module):
    """The certified action for a batch of the policy's observations, scaled and clipped to [−1, 1]."""

    middle: torch.Tensor
    half_range: torch.Tensor
    std: torch.Tensor

    def __init__(self, seed: WarmStart, action_space: spaces.Box | spaces.Discrete) -> None:
        super().__init__()
        self.seed = seed
        self.owner = Owner()
        self.feedback = CertifiedPolicy(seed)
        self.normalization = (
            Normalization(seed.raw_space, seed.normalized_keys, seed.clip, self.owner)
            if seed.normalized
            else None
        )
        if isinstance(action_space, spaces.Discrete):
            ends: Any = action_space.start, action_space.start + action_space.n - 1
        else:
            ends = action_space.low, action_space.high
        low, high = (torch.tensor(np.ravel(end)).double() for end in ends)
        self.register_buffer("middle", (high + low) / 2)
        self.register_buffer("half_range", (high - low) / 2)
        self.register_buffer("std", torch.tensor(seed.std))

    def forward(self, observation: PyTorchObs) -> torch.Tensor:
        return ((self.feedback(self._states(observation)) - self.middle) / self.half_range).clamp(-1, 1)

    def before_tanh(self, observation: PyTorchObs) -> torch.Tensor:
        return self(observation).clamp(TANH_MARGIN - 1, 1 - TANH_MARGIN).atanh().float()

    def prepare_inputs_of(self, policy: nn.Module) -> None:
        """Clip what the networks see, as VecNormalize would have, or scale it to the ellipsoid."""
        if self.seed.normalized or self.seed.extent is not None:
            for module in policy.modules():
                if isinstance(module, BaseFeaturesExtractor):
                    module.register_forward_pre_hook(self._prepare)

    def _prepare(self, _: nn.Module, arguments: tuple[Any, ...]) -> PyTorchObs:
        (observation,) = arguments
        if self.normalization is not None:
            return self.normalization.clip(observation)
        deviation = self.feedback.deviation(observation.reshape(observation.shape[0], -1))
        return (deviation / deviation.new_tensor(self.seed.extent)).float()

    def _states(self, observation: PyTorchObs) -> torch.Tensor:
        if self.normalization is not None:
            observation = self.normalization.undo(observation)
        if self.seed.state is None:
            assert isinstance(observation, torch.Tensor)
            return observation.reshape(observation.shape[0], -1).double()
        if torch.jit.is_tracing():
            raise BadData(
                "A policy with a NumPy `state` function cannot be traced: it would become a constant."
            )
        reader = StateReader(self.seed.state, size=len(self.seed.x_eq))
        states = [reader.one(one) for one in _unbatch(observation, self.seed.raw_space)]
        return torch.as_tensor(np.array(states), device=self.middle.device)


def _unbatch(batch: Any, space: spaces.Space) -> list[Any]:
    """The observations one by one, in the types and shapes in which the environment gave them."""
    if isinstance(space, spaces.Dict):
        columns = [_unbatch(batch[key], part) for key, part in space.items()]
        return [dict(zip(space.keys(), row, strict=True)) for row in zip(*columns, strict=True)]
    assert space.shape is not None
    array = batch.detach().cpu().numpy().astype(space.dtype)
    if len(space.shape) == 3 and array.shape[1:] != space.shape:
        array = np.moveaxis(array, 1, -1)  # SB3 puts an image's channels first.
    return list(array.reshape(-1, *space.shape))
