"""The seeded policy of PPO and A2C."""

from typing import Any

import torch
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from safe_init.sb3.hooks import attach
from safe_init.sb3.seed import Seed, SeedAction
from safe_init.sb3.warm_up import WarmUp


class SeededActorCriticPolicy(ActorCriticPolicy):
    """A Gaussian around the certified action plus the network's output, which starts at zero."""

    def __init__(self, *args: Any, seed: Seed, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seed_action = SeedAction(seed, self.action_space)  # type: ignore[arg-type]
        self.seed_action.prepare_inputs_of(self)
        self.warm_up = WarmUp(seed.critic_warmup, [self.value_net])
        with torch.no_grad():
            for parameter in self.action_net.parameters():
                parameter.zero_()
            if seed.sets_log_std:
                self.log_std.copy_(self._log_std_for(self.seed_action.std))
        attach(self.seed_action.owner)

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
        seed, log_std = self.seed_action, self.log_std
        # In units of the noise, a gradient step changes the policy as little as it does a plain agent's.
        residual = seed.std * self.action_net(latent_pi)
        if self.warm_up.holds_actor:
            residual, log_std = residual.detach(), log_std.detach()  # type: ignore[assignment]
        if self.squash_output:
            mean = seed.before_tanh(self._observation) + residual
        else:
            mean = (seed.middle + seed.half_range * (seed(self._observation) + residual)).float()
        if self.use_sde:
            return self.action_dist.proba_distribution(mean, log_std, latent_pi)
        return self.action_dist.proba_distribution(mean, log_std)

    def _log_std_for(self, std: torch.Tensor) -> torch.Tensor:
        if not self.squash_output:
            std = std * self.seed_action.half_range
        if self.use_sde:  # The noise is a sum over the latent features, and may be shared by all inputs.
            features, inputs = self.log_std.shape
            std = (std if inputs > 1 else std.min()) / features**0.5
        return std.log()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "seed": self.seed_action.seed,
            "share_features_extractor": self.share_features_extractor,
        }
