"""One call that starts an SB3 agent at the certified policy."""

import copy
import inspect
import math
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3 import A2C, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, unwrap_vec_normalize
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from safe_init._util.seeds import random_seed
from safe_init.certificate import Certificate
from safe_init.certificate.action_noise import exploration_std
from safe_init.data.archive import Archive
from safe_init.errors import BadData
from safe_init.sb3.compatibility import check_private_methods
from safe_init.sb3.normalization import clip_of
from safe_init.sb3.off_policy import SeededSACPolicy, SeededTD3Policy
from safe_init.sb3.on_policy import SeededActorCriticPolicy
from safe_init.sb3.seed import WarmStart
from safe_init.sets.ellipsoid import half_widths
from safe_init.wrappers.layers import is_shielded, of_shields, wrappers
from safe_init.wrappers.seedable import check_same_shield, check_seedable, state_map
from safe_init.wrappers.shield.single import Shield
from safe_init.wrappers.signals import Actuator, StateMap, StateReader

Model = TypeVar("Model", bound=BaseAlgorithm)

_SEEDED: dict[type[BasePolicy], type[BasePolicy]] = {
    ActorCriticPolicy: SeededActorCriticPolicy,
    SACPolicy: SeededSACPolicy,
    TD3Policy: SeededTD3Policy,
}
# How long only the critic learns. Longer gives the actor a better first critic, but delays learning.
ON_POLICY_WARMUP_STEPS = 1000
OFF_POLICY_WARMUP_UPDATES = 500


def seed_agent(
    algorithm: type[Model],
    env: gym.Env | VecEnv | str,
    certificate: Certificate,
    *,
    state: StateMap | None = None,
    shield: bool = True,
    penalty: float = 0.0,
    grow_from: Archive | None = None,
    critic_warmup: int | None = None,
    policy: str | type[BasePolicy] | None = None,
    **kwargs: Any,
) -> Model:
    """An ordinary SB3 model whose deterministic action is `certificate.policy`, clipped to the action space.

    Args:
        algorithm: PPO, A2C, SAC, TD3, DDPG, or a subclass of one.
        env: A Gymnasium environment, its id, or a VecEnv. A VecNormalize is changed in place: the shield goes
            beneath it, and the policy takes over its `clip_obs`.
        certificate: What the agent starts from, and is shielded by.
        state: Maps one observation, before any VecNormalize, to the state.
        shield: Whether to shield `env`, if that is not done already with this certificate.
        penalty: The weight of the squared correction in the reward, for the shield that this call adds.
        grow_from: The certificate's archive, for that shield, which then grows its safe set during training.
        critic_warmup: For how many rollouts (PPO, A2C) or gradient steps (the others) only the critic learns.
        policy: The name or class of the SB3 policy to seed. The default fits the observation space.
        kwargs: Go to `algorithm`, and overrule every default that seeding would choose.

    Returns:
        An untrained instance of `algorithm`. It saves and loads as any SB3 model does.

    Raises:
        BadData: An argument is invalid, or the environment's spaces or wrappers do not fit the certificate.
        SafeInitError: The installed SB3 lacks a private method that seeding relies on.

    Example:
        >>> import lure_envs
        >>> env = lure_envs.make(lure_envs.Plant(1.1, 0.5, x_low=-1, x_high=1, u_low=-1, u_high=1))
        >>> agent = seed_agent(PPO, env, certificate, seed=0)
        >>> action, _ = agent.predict(np.array([0.1]), deterministic=True)
        >>> np.allclose(action, certificate.policy([0.1]), atol=1e-4)
        True
    """
    check_private_methods()  # Before `env` is changed.
    family = _family(algorithm)
    if "seed" in kwargs:
        kwargs["seed"] = random_seed("seed", kwargs["seed"], bits=32)
    env = gym.make(env) if isinstance(env, str) else env
    if not isinstance(env, gym.Env | VecEnv):
        raise BadData(f"SB3 trains on a Gymnasium environment or on its own VecEnv, not on {env!r}.")
    check_seedable(env, certificate)
    if certificate.is_discrete and family not in (PPO, A2C):
        raise BadData(f"{algorithm.__name__} needs continuous actions. For discrete ones, seed PPO or A2C.")
    if isinstance(env.action_space, spaces.Discrete) and env.action_space.start:
        raise BadData(f"SB3 numbers discrete actions from 0, so it cannot act in {env.action_space}.")
    if shield:
        check_same_shield(env, certificate)
    adds_shield = shield and not is_shielded(env)
    if (penalty or grow_from is not None) and not adds_shield:
        option = "penalty" if penalty else "grow_from"
        raise BadData(f"{option} is for a shield that seed_agent adds, and it adds none. Give it to Shield.")
    relabels = issubclass(kwargs.get("replay_buffer_class") or object, HerReplayBuffer)
    if relabels and any([penalty, *of_shields(env, "penalty")]):
        raise BadData("HerReplayBuffer computes rewards afresh, and would drop the penalty. Leave it at 0.")
    if critic_warmup is not None and not (isinstance(critic_warmup, int | np.integer) and critic_warmup >= 0):
        raise BadData(f"critic_warmup must be a whole number, 0 or more, but is {critic_warmup!r}.")

    normalizer = _observation_normalizer(env)
    raw_space = env.observation_space if normalizer is None else normalizer.venv.observation_space
    state = state_map(env, state)
    _check_state(state, raw_space, certificate)
    policy_class = _seeded_class(algorithm, policy, raw_space)
    policy_kwargs = dict(kwargs.pop("policy_kwargs", None) or {})
    actuator = Actuator(env)
    std = exploration_std(certificate, actuator.low, actuator.high) / (actuator.high - actuator.low) * 2
    sees_state = state is None and normalizer is None and "features_extractor_class" not in policy_kwargs
    policy_kwargs["seed"] = WarmStart(
        K=certificate.at_start.K.tolist(),
        x_eq=certificate.x_eq.tolist(),
        u_eq=certificate.u_eq.tolist(),
        std=std.tolist(),
        sets_log_std="log_std_init" not in policy_kwargs,
        normalizes_sde=True,
        extent=_extent(certificate, grow_from is not None).tolist()
        if sees_state and policy in (None, "MlpPolicy")
        else None,
        raw_space=raw_space,
        state=state,
        normalized=normalizer is not None,
        normalized_keys=None if normalizer is None else normalizer.norm_obs_keys,
        clip=math.inf if normalizer is None else clip_of(normalizer),
        critic_warmup=_warmup(family, env, kwargs) if critic_warmup is None else int(critic_warmup),
        scale_entropy=family is SAC and "ent_coef" not in kwargs,
        shielded=shield or is_shielded(env),
        angles=certificate.angles.indices,
    )
    if family is SAC:  # A first value, until some rewards have been seen.
        kwargs.setdefault("ent_coef", "auto_0.01")
    if family is TD3:
        shape = actuator.shape
        kwargs.setdefault("action_noise", NormalActionNoise(np.zeros(shape), std.reshape(shape)))
    if adds_shield:
        env = _shielded(env, certificate, state=state, penalty=penalty, grow_from=grow_from)
    return algorithm(policy_class, env, policy_kwargs=policy_kwargs, **kwargs)


def _extent(certificate: Certificate, grows: bool) -> np.ndarray:
    """About how far the safe set reaches in each state, or will once it has grown."""
    n, predictive = certificate.n_states, certificate.predictive
    extent = predictive.model.scale[:n] if predictive else half_widths(certificate.at_start.P)
    limits = np.ptp(certificate.constraints.bounds(), axis=0)[:n] / 2
    return np.where(grows & np.isfinite(limits), np.minimum(limits, 5 * extent), extent)


def _family(algorithm: object) -> type[BaseAlgorithm]:
    for family in (PPO, A2C, SAC, TD3):
        if isinstance(algorithm, type) and issubclass(algorithm, family):
            return family
    raise BadData(f"algorithm must be one of the classes PPO, A2C, SAC, TD3 and DDPG, but is {algorithm!r}.")


def _warmup(family: type[BaseAlgorithm], env: Any, kwargs: dict[str, Any]) -> int:
    if family in (SAC, TD3):
        return OFF_POLICY_WARMUP_UPDATES
    n_steps = kwargs.get("n_steps", inspect.signature(family).parameters["n_steps"].default)
    return math.ceil(ON_POLICY_WARMUP_STEPS / (n_steps * (env.num_envs if isinstance(env, VecEnv) else 1)))


def _seeded_class(algorithm: type[BaseAlgorithm], policy: Any, space: spaces.Space) -> type[BasePolicy]:
    names = algorithm.policy_aliases
    if policy is None:
        policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "MlpPolicy"
    plain = names.get(policy, policy)
    base = next(kind for kind in _SEEDED if issubclass(names["MlpPolicy"], kind))
    if not (isinstance(plain, type) and issubclass(plain, base)):
        raise BadData(
            f"policy must be one of {list(names)} or a subclass of {base.__name__}, not {policy!r}."
        )
    seeded = _SEEDED[base]
    if plain is base:
        return seeded
    for name in ("make_actor", "_get_action_dist_from_latent"):
        if getattr(plain, name, None) is not getattr(base, name, None):
            raise BadData(
                f"{plain.__name__} overrides {name}, where the certified action is added. "
                "Use ResidualAction instead."
            )
    return type(f"Seeded{plain.__name__}", (seeded, plain), {})


def _observation_normalizer(env: Any) -> VecNormalize | None:
    layers = list(wrappers(env))
    normalizers = [layer for layer in layers if isinstance(layer, VecNormalize) and layer.norm_obs]
    if not normalizers:
        return None
    above = layers[: layers.index(normalizers[-1])]
    for layer in above:
        if isinstance(layer, VecFrameStack | VecNormalize):
            raise BadData(
                f"{type(layer).__name__} lies outside VecNormalize, so the state cannot be recovered from "
                "what the agent sees. Use one VecNormalize, as the last wrapper that changes observations."
            )
    return normalizers[0]


def _check_state(state: StateMap | None, space: spaces.Space, certificate: Certificate) -> None:
    size = StateReader(state, space, certificate.n_states).size
    if state is None:
        return
    space = copy.deepcopy(space)
    space.seed(0)
    # The environment may never give this observation, so only a proper answer of the wrong size is a fault.
    try:
        with np.errstate(all="ignore"):
            x = np.array(state(space.sample()), dtype=np.float64)
    except Exception:
        return
    if np.isfinite(x).all():
        StateReader(np.ravel, size=size).one(x)


def _shielded(env: Any, certificate: Certificate, **settings: Any) -> Any:
    if isinstance(env, gym.Env) and not is_wrapped(env, Monitor):
        env = Monitor(env)  # SB3 would add it outside, and log returns less the penalty.
    normalizer = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    if normalizer is None:
        return Shield(env, certificate, **settings)
    normalizer.venv = Shield(normalizer.venv, certificate, **settings)  # type: ignore[assignment]
    return env
