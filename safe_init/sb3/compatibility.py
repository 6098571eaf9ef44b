"""Checks that the installed Stable-Baselines3 has the private methods that seeding overrides or calls.

A renamed method would leave our override unused, and the agent would quietly lose its warm start.
"""

import inspect

import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from safe_init.errors import SafeInitError

TESTED_VERSION = "2.9"

# Each class, method, and the method's parameters after `self`.
PRIVATE_METHODS: list[tuple[type, str, tuple[str, ...]]] = [
    (BaseAlgorithm, "_init_callback", ("callback", "progress_bar")),
    (OffPolicyAlgorithm, "_sample_action", ("learning_starts", "action_noise", "n_envs")),
    (BaseModel, "_get_constructor_parameters", ()),
    (BaseModel, "_update_features_extractor", ("net_kwargs", "features_extractor")),
    (ActorCriticPolicy, "_get_action_dist_from_latent", ("latent_pi",)),
    (SACPolicy, "_build", ("lr_schedule",)),
    (TD3Policy, "_build", ("lr_schedule",)),
]


def check_private_methods() -> None:
    """Raise `SafeInitError` unless each method exists and has the expected parameters."""
    for cls, name, expected in PRIVATE_METHODS:
        method = getattr(cls, name, None)
        found = tuple(inspect.signature(method).parameters)[1:] if callable(method) else None
        if found != expected:
            instead = "has no such method" if found is None else f"has {name}({', '.join(found)})"
            raise SafeInitError(
                f"Seeding relies on {cls.__name__}.{name}({', '.join(expected)}), but Stable-Baselines3 "
                f"{stable_baselines3.__version__} {instead}. Upgrade safe-init-rl, or run: "
                f'pip install "stable-baselines3=={TESTED_VERSION}.*"'
            )
