"""The seeded policy of PPO and A2C, with the mean clip(u_eq + K (x − x_eq)) + residual(x)."""

from typing import Any

import torch
from stable_baselines3.common.distributions import (
    CategoricalDistribution,
    Distribution,
    StateDependentNoiseDistribution,
)
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from safe_init.sb3.gsde import normalize_sde
from safe_init.sb3.hooks import install
from safe_init.sb3.seed import SeedAction, WarmStart
from safe_init.sb3.warm_up import WarmUp

# With two levels, this gives the other one a chance of 12% or more. Less is too certain to learn from.
LEAST_STD_IN_LEVELS = 0.5


class SeededActorCriticPolicy(ActorCriticPolicy):
    """The policy of PPO and A2C: a Gaussian around the certified action plus a learned residual.

    Discrete actions get a categorical distribution, whose most likely action is the certified one.

    `seed_agent` chooses this class. Name it yourself only to load a policy that was saved on its own.

    Args:
        seed: The warm start that `seed_agent` makes from the certificate.
        args, kwargs: Those of SB3's `ActorCriticPolicy`.

    Raises:
        SafeInitError: The installed SB3 lacks a private method that seeding relies on.

    Example:
        >>> from stable_baselines3 import PPO
        >>> import lure_envs
        >>> from safe_init.sb3 import seed_agent
        >>> env = lure_envs.make(lure_envs.Plant(1.1, 0.5, x_low=-1, x_high=1, u_low=-1, u_high=1))
        >>> seed_agent(PPO, env, certificate).policy.save("policy.pth")
        >>> policy = SeededActorCriticPolicy.load("policy.pth")
        >>> action, _ = policy.predict(np.array([0.1]), deterministic=True)
        >>> np.allclose(action, certificate.policy([0.1]), atol=1e-4)
        True
    """

    def __init__(self, *args: Any, seed: WarmStart, **kwargs: Any) -> None:
        install()
        super().__init__(*args, **kwargs)
        self.seed_action = SeedAction(seed, self.action_space)  # type: ignore[arg-type]
        self.seed_action.prepare_inputs_of(self)
        self.warm_up = WarmUp(seed.critic_warmup, [self.value_net])
        for parameter in self.action_net.parameters():
            torch.nn.init.zeros_(parameter)
        std = self.seed_action.std * (1.0 if self.squash_output else self.seed_action.half_range)
        if isinstance(self.action_dist, StateDependentNoiseDistribution):
            self.action_dist = normalize_sde(self.action_dist, self.log_std, seed, std)
        elif seed.sets_log_std and not isinstance(self.action_dist, CategoricalDistribution):
            self.log_std.data.copy_(std.log())

    def forward(
        self, obs: torch.Tensor, deterministic: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        self._observation: PyTorchObs = obs
        return super().forward(obs, deterministic)

    def evaluate_actions(
        self, obs: PyTorchObs, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        self._observation = obs
        return super().evaluate_actions(obs, actions)

    def get_distribution(self, obs: PyTorchObs) -> Distribution:
        self._observation = obs
        return super().get_distribution(obs)

    def _get_action_dist_from_latent(self, latent_pi: torch.Tensor) -> Distribution:
        if isinstance(self.action_dist, CategoricalDistribution):
            return self.action_dist.proba_distribution(self._logits(latent_pi))
        seed, log_std = self.seed_action, self.log_std
        # Scaled by the noise, so that a gradient step gives about the same KL divergence as a plain agent's.
        residual = seed.std * self.action_net(latent_pi)
        if self.warm_up.actor_frozen:
            residual, log_std = residual.detach(), log_std.detach()  # type: ignore[assignment]
        if self.squash_output:
            mean = seed.before_tanh(self._observation) + residual
        else:
            mean = (seed.middle + seed.half_range * (seed(self._observation) + residual)).float()
        if self.use_sde:
            return self.action_dist.proba_distribution(mean, log_std, latent_pi)
        return self.action_dist.proba_distribution(mean, log_std)

    def _logits(self, latent_pi: torch.Tensor) -> torch.Tensor:
        """A Gaussian's log density at each level, about the certified action, plus a learned residual."""
        seed, residual = self.seed_action, self.action_net(latent_pi)
        levels = torch.linspace(-1, 1, residual.shape[-1], device=residual.device)
        std = (seed.half_range * seed.std).clamp(min=LEAST_STD_IN_LEVELS)
        start = -0.5 * ((levels - seed(self._observation)) * seed.half_range / std) ** 2
        return start.float() + (residual.detach() if self.warm_up.actor_frozen else residual)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "seed": self.seed_action.seed,
            "share_features_extractor": self.share_features_extractor,
        }
