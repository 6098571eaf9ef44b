"""The critic's warm-up: it is fitted while the actor is frozen, and then the actor is released gradually."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from safe_init._util.arrays import Array, Mask

# A soft trust region around the certified action. A smaller one, or slower growth, protects the start from a
# poor critic for longer, and delays learning.
FIRST_RADIUS = 0.05  # In half-ranges of the action.
UPDATES_PER_DOUBLING = 500
DOUBLINGS = 8  # After these, the trust region is dropped.


class WarmUp(nn.Module):
    """Counts the critic's updates, and freezes the actor for the first `length`. It is saved with the policy.

    A new critic misleads an actor in two ways. Its values are near zero, while a policy that already works
    earns about reward / (1 − γ); and its slopes are random. So it starts as a constant, `level`, which is set
    from the rewards seen. Gradient descent then only has to learn the shape.
    """

    updates: torch.Tensor
    sums: torch.Tensor  # Of steps, rewards, squared rewards and terminations.
    level: torch.Tensor

    def __init__(self, length: int, heads: Sequence[Any] = ()) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("updates", torch.tensor(0))
        self.register_buffer("sums", torch.zeros(4, dtype=torch.float64))
        self.register_buffer("level", torch.tensor(0.0, dtype=torch.float64))
        self.watch(heads)

    def watch(self, heads: Sequence[Any]) -> None:
        """Zero the critics' last layers, and keep them so that `observe` can set their biases."""
        self.heads = list(heads)
        for head in self.heads:
            for parameter in head.parameters():
                nn.init.zeros_(parameter)

    @property
    def actor_frozen(self) -> bool:
        return int(self.updates) < self.length

    def reward_std(self) -> float:
        steps, total, squares, _ = self.sums.tolist()
        return float(np.sqrt(max(squares / steps - (total / steps) ** 2, 0.0)))

    @torch.no_grad()
    def observe(
        self, rewards: Array, terminated: Mask, gamma: float, normalizer: VecNormalize | None
    ) -> None:
        """Move the critics' level to the constant value that fits all steps so far. Rewards are raw."""
        self.sums += self.sums.new_tensor([len(rewards), rewards.sum(), rewards @ rewards, terminated.sum()])
        steps, total, _, ends = self.sums.tolist()
        reward = (
            total / steps
            if normalizer is None
            else float(normalizer.normalize_reward(np.array(total / steps)))
        )
        # The steps seen say nothing of a longer horizon than their number, and γ may be 1.
        level = reward / max(1 - gamma * (1 - ends / steps), 1 / steps)
        for head in self.heads:
            head.bias += level - float(self.level)
        self.level.fill_(level)

    def count_update(self, *_: Any) -> None:
        self.updates += 1

    def freeze_actor(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        # The critic's step comes first, and has been counted.
        if int(self.updates) <= self.length:
            optimizer.zero_grad(set_to_none=True)

    def regularized(self, residual: torch.Tensor) -> torch.Tensor:
        """`residual` itself, whose gradient gains a pull towards zero.

        A critic knows only the actions that were tried, and an off-policy actor would soon run past them.
        At the trust region's radius the pull equals a typical gradient, in any units of reward.
        """
        doublings = (int(self.updates) - self.length) / UPDATES_PER_DOUBLING
        if residual.requires_grad and self.length and 0 <= doublings < DOUBLINGS:
            excess = residual.detach() / (FIRST_RADIUS * 2**doublings)
            residual.register_hook(lambda gradient: gradient + gradient.square().mean().sqrt() * excess)
        return residual
