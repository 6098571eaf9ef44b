"""Connects a seeded policy to its model, and changes that model's training in two places.

The policy needs its model for the current statistics of VecNormalize. The model needs a callback that warms
up the critic and, if it is off-policy, must follow the policy before `learning_starts`.

SB3 gives a policy neither its model nor its environment, and a plain `PPO.load` calls nothing of ours with
the model as an argument. But every algorithm assigns `self.policy`. So the first seeded policy to be built
makes `BaseAlgorithm.policy` a descriptor, which stores the value as usual and connects it if it is seeded.
The two hooks are attributes of that one model, which keeps SB3's own class. Saved agents name their classes.
"""

import warnings
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from safe_init.errors import BadData
from safe_init.sb3.compatibility import check_private_methods
from safe_init.sb3.owner import Owner
from safe_init.sb3.seed import SeedAction
from safe_init.wrappers.layers import is_shielded

# SAC's first entropy coefficient, in standard deviations of the reward. A larger one explores more, but soon
# outweighs the reward and drives the actor from the certified policy.
ENTROPY_SHARE = 0.05


def install() -> None:
    """Check SB3's private methods, and watch `model.policy` from now on. Calling it again is harmless."""
    check_private_methods()
    BaseAlgorithm.policy = _PolicyAttribute()  # type: ignore[assignment]


class _PolicyAttribute:
    """An ordinary attribute, except that a seeded policy is connected to the first model that it joins."""

    def __get__(self, model: BaseAlgorithm | None, cls: type) -> Any:
        if model is None:
            return self
        if "policy" not in vars(model):
            raise AttributeError(f"{cls.__name__!r} object has no attribute 'policy'")
        return vars(model)["policy"]

    def __set__(self, model: BaseAlgorithm, policy: Any) -> None:
        vars(model)["policy"] = policy
        seed_action = getattr(policy, "seed_action", None)
        if isinstance(seed_action, SeedAction) and seed_action.owner.model is None:
            _connect(model, seed_action)

    def __delete__(self, model: BaseAlgorithm) -> None:
        self.__get__(model, type(model))
        del vars(model)["policy"]


def _connect(model: BaseAlgorithm, seed_action: SeedAction) -> None:
    owner = seed_action.owner
    owner.model = model
    if seed_action.normalization is not None:
        seed_action.normalization.follow()
    vars(model)["_init_callback"] = _WithSeedCallback(owner)
    if isinstance(model, OffPolicyAlgorithm):
        vars(model)["_sample_action"] = _SampleFromPolicy(owner)


class _SampleFromPolicy:
    """Replaces `_sample_action`: follows the policy before `learning_starts` too, where SB3 is uniform."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner

    def __call__(self, learning_starts: int, *args: Any, **kwargs: Any) -> Any:
        model: Any = self.owner.model
        return type(model)._sample_action(model, 0, *args, **kwargs)


class _WithSeedCallback:
    """Replaces `_init_callback`: runs `_WarmStartCallback` ahead of the user's callbacks."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner

    def __call__(self, *args: Any, **kwargs: Any) -> BaseCallback:
        model: Any = self.owner.model
        own = _WarmStartCallback()
        own.init_callback(model)
        users = type(model)._init_callback(model, *args, **kwargs)
        if own.seed.shielded and _evaluates_unshielded(users):
            warnings.warn(
                "The environment of an EvalCallback has no shield, so nothing keeps the constraints while "
                "the agent is evaluated. Wrap it in safe_init.Shield.",
                stacklevel=2,
            )
        both = CallbackList([own, users])
        both.model = model  # `init_callback` would set the user's callbacks up a second time.
        return both


def _evaluates_unshielded(callback: BaseCallback | None) -> bool:
    if isinstance(callback, CallbackList):
        return any(map(_evaluates_unshielded, callback.callbacks))
    if isinstance(callback, EvalCallback) and not is_shielded(callback.eval_env):
        return True
    return isinstance(callback, EventCallback) and _evaluates_unshielded(callback.callback)


class _WarmStartCallback(BaseCallback):
    """Checks the wrappers, drives the critic's warm-up, and keeps a rollout in step with VecNormalize."""

    model: Any
    rollout_ended = False

    def _init_callback(self) -> None:
        self.seed, self.warm_up = self.model.policy.seed_action.seed, self.model.policy.warm_up
        self.normalizer = self.model.get_vec_normalize_env()
        self.renormalizes = self.seed.normalized and isinstance(self.model, OnPolicyAlgorithm)
        if self.seed.normalized != (self.normalizer is not None and self.normalizer.norm_obs):
            raise BadData(
                f"This agent was seeded {'with' if self.seed.normalized else 'without'} a VecNormalize on "
                "its observations, and must train in the same way."
            )
        if self.seed.shielded and not is_shielded(self.training_env):
            warnings.warn(
                "This agent was shielded, but its present environment is not: wrappers are not saved with a "
                "model. Nothing keeps the constraints until the environment is wrapped in safe_init.Shield.",
                stacklevel=2,
            )

    def _on_training_end(self) -> None:
        self._count_rollout()

    def _count_rollout(self) -> None:
        # SB3 trains on a rollout after `on_rollout_end`, so it counts only once the next thing begins.
        if self.rollout_ended and isinstance(self.model, OnPolicyAlgorithm):
            self.warm_up.count_update()
        self.rollout_ended = False

    def _on_rollout_start(self) -> None:
        self._count_rollout()
        if self.renormalizes:
            self.raw_observations = [self.normalizer.get_original_obs()]

    def _on_step(self) -> bool:
        if self.renormalizes:
            self.raw_observations.append(self.normalizer.get_original_obs())
        if self.warm_up.actor_frozen:
            self._set_critic_baseline()
            if self.seed.scale_entropy:
                self._scale_entropy()
        return True

    def _on_rollout_end(self) -> None:
        self.rollout_ended = True
        if self.renormalizes:
            self._renormalize_rollout()

    def _renormalize_rollout(self) -> None:
        """Normalise the rollout with the current statistics, since those are what the policy will undo."""
        stored = self.model.rollout_buffer.observations
        for step, raw in enumerate(self.raw_observations[:-1]):
            observation = self.normalizer.normalize_obs(raw)
            if self.seed.normalized_keys is None:
                stored[step] = observation
            for key in self.seed.normalized_keys or ():
                stored[key][step] = observation[key]

    def _set_critic_baseline(self) -> None:
        rewards = self.locals["rewards"] if self.normalizer is None else self.normalizer.get_original_reward()
        truncated = np.array(
            [info.get("TimeLimit.truncated", False) for info in self.locals["infos"]], dtype=bool
        )
        terminated = np.logical_and(self.locals["dones"], ~truncated)
        self.warm_up.observe(rewards.astype(np.float64), terminated, self.model.gamma, self.normalizer)

    def _scale_entropy(self) -> None:
        std = self.warm_up.reward_std()
        if self.normalizer is not None:
            std = float(self.normalizer.normalize_reward(np.array(std)))
        if std > 0:
            with torch.no_grad():
                self.model.log_ent_coef.fill_(np.log(ENTROPY_SHARE * std))
