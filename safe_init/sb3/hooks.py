"""The two places where a seeded model's training differs from a plain one's.

They are set on the model itself, by its policy, so that the model keeps SB3's own class and a plain `load`
brings them back.
"""

import warnings
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from safe_init.errors import BadData
from safe_init.sb3.owner import Owner
from safe_init.wrappers.layers import is_shielded

ENTROPY_SHARE = 0.05  # SAC's first entropy coefficient, in standard deviations of the reward.


def attach(owner: Owner) -> None:
    if owner.model is not None:
        vars(owner.model)["_init_callback"] = _WithSeedCallback(owner)
    if isinstance(owner.model, OffPolicyAlgorithm):
        vars(owner.model)["_sample_action"] = _SampleFromPolicy(owner)


class _SampleFromPolicy:
    """Acts by the policy before `learning_starts` too, where SB3 draws uniformly."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner

    def __call__(self, learning_starts: int, *args: Any, **kwargs: Any) -> Any:
        model: Any = self.owner.model
        return type(model)._sample_action(model, 0, *args, **kwargs)


class _WithSeedCallback:
    """Runs `_SeedCallback` ahead of the user's callbacks."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner

    def __call__(self, *args: Any, **kwargs: Any) -> BaseCallback:
        model: Any = self.owner.model
        own = _SeedCallback()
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


class _SeedCallback(BaseCallback):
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
        if self.warm_up.holds_actor:
            self._level_critic()
            if self.seed.scale_entropy:
                self._scale_entropy()
        return True

    def _on_rollout_end(self) -> None:
        self.rollout_ended = True
        if self.renormalizes:
            self._renormalize_rollout()

    def _renormalize_rollout(self) -> None:
        """Express the rollout in today's statistics: the policy undoes those to find the certified action."""
        stored = self.model.rollout_buffer.observations
        for step, raw in enumerate(self.raw_observations[:-1]):
            observation = self.normalizer.normalize_obs(raw)
            if self.seed.normalized_keys is None:
                stored[step] = observation
            for key in self.seed.normalized_keys or ():
                stored[key][step] = observation[key]

    def _level_critic(self) -> None:
        rewards = self.locals["rewards"] if self.normalizer is None else self.normalizer.get_original_reward()
        cut_short = np.array(
            [info.get("TimeLimit.truncated", False) for info in self.locals["infos"]], dtype=bool
        )
        terminated = np.logical_and(self.locals["dones"], ~cut_short)
        self.warm_up.observe(rewards.astype(np.float64), terminated, self.model.gamma, self.normalizer)

    def _scale_entropy(self) -> None:
        spread = self.warm_up.reward_spread()
        if self.normalizer is not None:
            spread = float(self.normalizer.normalize_reward(np.array(spread)))
        if spread > 0:
            with torch.no_grad():
                self.model.log_ent_coef.fill_(np.log(ENTROPY_SHARE * spread))
