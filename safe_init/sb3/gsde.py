"""Generalised state-dependent exploration (gSDE) whose noise has the same size in every state.

SB3's gSDE adds the noise Wᵀf(x), where f is the policy's last hidden layer and W is Gaussian. Its standard
deviation is proportional to ‖f(x)‖, which is about zero at the operating point, where a seeded agent starts.
Here the noise is

    scale · Wᵀ g(x) / ‖g(x)‖,  with g = (1, f₂, f₃, …).

It is still a smooth function of the state between two draws of W, and its standard deviation is
`scale` · exp(`log_std`) everywhere.
"""

import torch
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from torch import nn

from safe_init.sb3.seed import WarmStart


class NormalizedSDE(StateDependentNoiseDistribution):
    """The distribution `plain` with features of unit length, and with `scale` for each input."""

    def __init__(self, plain: StateDependentNoiseDistribution, scale: torch.Tensor) -> None:
        squashed = plain.bijector is not None
        super().__init__(plain.action_dim, plain.full_std, plain.use_expln, squashed, plain.learn_features)
        self.latent_sde_dim, self.scale = plain.latent_sde_dim, scale
        # SB3 adds this to the variance in case the features vanish. It would swamp actions in small units.
        self.epsilon = 0.0

    def get_std(self, log_std: torch.Tensor) -> torch.Tensor:
        return self.scale.to(log_std) * super().get_std(log_std)

    def proba_distribution(
        self, mean_actions: torch.Tensor, log_std: torch.Tensor, latent_sde: torch.Tensor
    ) -> "NormalizedSDE":
        features = torch.cat([torch.ones_like(latent_sde[:, :1]), latent_sde[:, 1:]], dim=1)
        return super().proba_distribution(mean_actions, log_std, nn.functional.normalize(features, dim=1))


def normalize_sde(
    plain: StateDependentNoiseDistribution, log_std: torch.Tensor, seed: WarmStart, std: torch.Tensor
) -> StateDependentNoiseDistribution:
    """The distribution that replaces `plain`. It starts at `std`, unless the user gave `log_std_init`."""
    if not seed.normalizes_sde:
        return plain
    if seed.sets_log_std:
        nn.init.zeros_(log_std)
    distribution = NormalizedSDE(plain, std if seed.sets_log_std else torch.ones_like(std))
    distribution.sample_weights(log_std)
    return distribution
