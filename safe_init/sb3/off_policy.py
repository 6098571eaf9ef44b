"""The seeded policies of SAC, TD3 and DDPG."""

from typing import Any

import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from safe_init.sb3.hooks import attach
from safe_init.sb3.seed import Seed, SeedAction
from safe_init.sb3.warm_up import WarmUp


class _SACActor(sac.Actor):
    """tanh of a Gaussian around atanh(certified action) plus the network's output, which starts at zero."""

    def __init__(self, *args: Any, seed_action: SeedAction, warm_up: WarmUp, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seed_action, self.warm_up = seed_action, warm_up
        if isinstance(self.mu, nn.Sequential):  # gSDE's clip belongs on the sum, not on the residual.
            self.mu = self.mu[0]
        _start_at(self.mu, 0.0)
        chosen = seed_action.seed.sets_log_std
        log_std = seed_action.std.log() if chosen else torch.tensor(self.log_std_init)
        if isinstance(self.log_std, nn.Linear):
            _start_at(self.log_std, log_std)
        elif chosen:  # gSDE's noise is a sum over the latent features.
            nn.init.constant_(self.log_std, float(log_std.min() - torch.tensor(len(self.log_std)).log() / 2))

    def get_action_dist_params(
        self, obs: PyTorchObs
    ) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
        residual, log_std, extras = super().get_action_dist_params(obs)
        seed = self.seed_action.before_tanh(obs)
        mean = seed + self.warm_up.tethered(residual)
        if self.use_sde and self.clip_mean > 0:
            limit = seed.abs().clamp(min=self.clip_mean)
            mean = mean.clamp(-limit, limit)
        return mean, log_std, extras

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "seed_action": self.seed_action,
            "warm_up": self.warm_up,
        }


class _TD3Actor(td3.Actor):
    """The certified action plus the network's output, which starts at zero and can span the whole range."""

    def __init__(self, *args: Any, seed_action: SeedAction, warm_up: WarmUp, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seed_action, self.warm_up = seed_action, warm_up
        _start_at(self.mu[-2], 0.0)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        action = self.seed_action(obs).float() + self.warm_up.tethered(2 * super().forward(obs))
        # The gradient passes the clip, or an action that is pushed past a bound could never come back.
        return action + (action.clamp(-1, 1) - action).detach()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "seed_action": self.seed_action,
            "warm_up": self.warm_up,
        }


class _SeededActorAndCritics(nn.Module):
    """What SAC's and TD3's policies share: both build an actor, critics and their targets in `_build`."""

    actor_class: type[sac.Actor | td3.Actor]

    def __init__(self, *args: Any, seed: Seed, **kwargs: Any) -> None:
        self._seed = seed
        super().__init__(*args, **kwargs)

    def _build(self: Any, lr_schedule: Schedule) -> None:
        self.seed_action = SeedAction(self._seed, self.action_space)
        self.warm_up = WarmUp(self._seed.critic_warmup)
        super()._build(lr_schedule)  # type: ignore[misc]
        self.seed_action.prepare_inputs_of(self)
        self.warm_up.watch(
            [network[-1] for network in self.critic.q_networks + self.critic_target.q_networks]
        )
        self.actor.optimizer.register_step_pre_hook(self.warm_up.hold_actor)
        self.critic.optimizer.register_step_post_hook(self.warm_up.count_update)
        attach(self.seed_action.owner)

    def make_actor(self: Any, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return self.actor_class(**kwargs, seed_action=self.seed_action, warm_up=self.warm_up).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"seed": self._seed}  # type: ignore[misc]


class SeededSACPolicy(_SeededActorAndCritics, sac.SACPolicy):
    """SAC's policy, starting at the certified action."""

    actor_class = _SACActor


class SeededTD3Policy(_SeededActorAndCritics, td3.TD3Policy):
    """The policy of TD3 and DDPG, starting at the certified action."""

    actor_class = _TD3Actor


@torch.no_grad()
def _start_at(layer: Any, output: torch.Tensor | float) -> None:
    layer.weight.zero_()
    layer.bias[:] = output
