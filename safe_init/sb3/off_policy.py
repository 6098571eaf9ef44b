"""The seeded policies of SAC, TD3 and DDPG: the certified action plus a residual that starts at zero."""

from typing import Any

import torch
from stable_baselines3.common.distributions import StateDependentNoiseDistribution
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from safe_init.sb3.gsde import normalize_sde
from safe_init.sb3.hooks import install
from safe_init.sb3.seed import SeedAction, WarmStart
from safe_init.sb3.warm_up import WarmUp


class _SACActor(sac.Actor):
    """tanh of a Gaussian around atanh(certified action) plus the network's output, which starts at zero."""

    def __init__(self, *args: Any, seed_action: SeedAction, warm_up: WarmUp, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.seed_action, self.warm_up = seed_action, warm_up
        if isinstance(self.mu, nn.Sequential):  # gSDE's clip belongs on the sum, not on the residual.
            self.mu = self.mu[0]
        _set_constant_output(self.mu, 0.0)
        seed, std = seed_action.seed, seed_action.std
        if isinstance(self.action_dist, StateDependentNoiseDistribution):
            self.action_dist = normalize_sde(self.action_dist, self.log_std, seed, std)  # type: ignore[arg-type]
        else:
            _set_constant_output(self.log_std, std.log() if seed.sets_log_std else self.log_std_init)

    def get_action_dist_params(
        self, obs: PyTorchObs
    ) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
        residual, log_std, extras = super().get_action_dist_params(obs)
        certified = self.seed_action.before_tanh(obs)
        mean = certified + self.warm_up.regularized(residual)
        if self.use_sde and self.clip_mean > 0:
            limit = certified.abs().clamp(min=self.clip_mean)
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
        _set_constant_output(self.mu[-2], 0.0)

    def forward(self, obs: torch.Tensor) -> torch.Tensor:
        action = self.seed_action(obs).float() + self.warm_up.regularized(2 * super().forward(obs))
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

    def __init__(self, *args: Any, seed: WarmStart, **kwargs: Any) -> None:
        install()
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
        self._hook_optimizers()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._hook_optimizers()

    def _hook_optimizers(self: Any) -> None:
        # A deep copy of a torch optimiser has lost its hooks, and this mark with them.
        if not hasattr(self.critic.optimizer, "warms_up"):
            self.critic.optimizer.warms_up = True
            self.actor.optimizer.register_step_pre_hook(self.warm_up.freeze_actor)
            self.critic.optimizer.register_step_post_hook(self.warm_up.count_update)

    def make_actor(self: Any, features_extractor: BaseFeaturesExtractor | None = None) -> Any:
        kwargs = self._update_features_extractor(self.actor_kwargs, features_extractor)
        return self.actor_class(**kwargs, seed_action=self.seed_action, warm_up=self.warm_up).to(self.device)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"seed": self._seed}  # type: ignore[misc]


class SeededSACPolicy(_SeededActorAndCritics, sac.SACPolicy):
    """SAC's policy, starting at the certified action.

    `seed_agent` chooses this class. Name it yourself only to load a policy that was saved on its own.

    Args:
        seed: The warm start that `seed_agent` makes from the certificate.
        args, kwargs: Those of SB3's `SACPolicy`.

    Raises:
        SafeInitError: The installed SB3 lacks a private method that seeding relies on.

    Example:
        >>> from stable_baselines3 import SAC
        >>> import lure_envs
        >>> from safe_init.sb3 import seed_agent
        >>> env = lure_envs.make(lure_envs.Plant(1.1, 0.5, x_low=-1, x_high=1, u_low=-1, u_high=1))
        >>> seed_agent(SAC, env, certificate).policy.save("policy.pth")
        >>> policy = SeededSACPolicy.load("policy.pth")
        >>> action, _ = policy.predict(np.array([0.1]), deterministic=True)
        >>> np.allclose(action, certificate.policy([0.1]), atol=1e-4)
        True
    """

    actor_class = _SACActor


class SeededTD3Policy(_SeededActorAndCritics, td3.TD3Policy):
    """The policy of TD3 and DDPG, starting at the certified action.

    `seed_agent` chooses this class. Name it yourself only to load a policy that was saved on its own.

    Args:
        seed: The warm start that `seed_agent` makes from the certificate.
        args, kwargs: Those of SB3's `TD3Policy`.

    Raises:
        SafeInitError: The installed SB3 lacks a private method that seeding relies on.

    Example:
        >>> from stable_baselines3 import TD3
        >>> import lure_envs
        >>> from safe_init.sb3 import seed_agent
        >>> env = lure_envs.make(lure_envs.Plant(1.1, 0.5, x_low=-1, x_high=1, u_low=-1, u_high=1))
        >>> seed_agent(TD3, env, certificate).policy.save("policy.pth")
        >>> policy = SeededTD3Policy.load("policy.pth")
        >>> action, _ = policy.predict(np.array([0.1]), deterministic=True)
        >>> np.allclose(action, certificate.policy([0.1]), atol=1e-4)
        True
    """

    actor_class = _TD3Actor


@torch.no_grad()
def _set_constant_output(layer: Any, output: torch.Tensor | float) -> None:
    layer.weight.zero_()
    layer.bias[:] = output
