"""How a seeded policy finds its model, and that other models are left alone."""

import copy
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import safe_init as si
from safe_init.sb3 import seed
from safe_init.sb3.compatibility import PRIVATE_METHODS
from tests.sb3.plants import Plant, certificate, error, states
from tests.sb3.test_seeding import EXACT, act, small

RELEASED = Path(__file__).parents[1] / "released/0.1.0"


def saved(model):
    model.save(file := io.BytesIO())
    file.seek(0)
    return file


def drifted_normalizer():
    env = VecNormalize(si.Shield(DummyVecEnv([Plant]), certificate()), clip_obs=0.5)
    env.obs_rms.update(3 * states())
    return env


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize("route", ["load", "set_env", "deepcopy", "constructor"])
def test_every_route_to_a_model_follows_its_normalizer_and_warms_up(algorithm, route):
    original, env = (
        small(algorithm, VecNormalize(DummyVecEnv([Plant])), critic_warmup=99),
        drifted_normalizer(),
    )
    if route == "load":
        model = algorithm.load(saved(original), env)
    elif route == "constructor":
        short = {"n_steps": 16, "batch_size": 16} if algorithm is PPO else {"learning_starts": 16}
        model = algorithm(original.policy_class, env, policy_kwargs=original.policy_kwargs, **short)
    else:
        model = algorithm.load(saved(original)) if route == "set_env" else copy.deepcopy(original)
        model.set_env(env)
    assert type(model) is algorithm
    act(model, states())  # After `set_env`, the first call takes over the clipping.
    assert error(act(model, env.normalize_obs(states())), states()) < EXACT
    model.learn(32)
    assert error(act(model, env.normalize_obs(states())), states()) < EXACT
    assert model.policy.warm_up.updates > original.policy.warm_up.updates == 0


def test_the_link_does_not_depend_on_the_call_stack():
    class BuiltElsewhere(PPO):
        def _setup_model(self):
            build = self.policy_class
            with ThreadPoolExecutor(1) as pool:
                self.policy_class = lambda *args, **kwargs: pool.submit(build, *args, **kwargs).result()
                super()._setup_model()
            self.policy_class = build

    model = BuiltElsewhere.load(saved(small(PPO, Plant())), si.Shield(Plant(), certificate()))
    assert model.learn(32).policy.warm_up.updates == 2


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(PPO, {"n_steps": 16, "batch_size": 16}), (SAC, {"learning_starts": 28, "buffer_size": 100})],
)
def test_a_plain_model_trains_and_saves_as_without_us(algorithm, options, monkeypatch):
    def train():
        model = algorithm("MlpPolicy", Plant(), seed=0, policy_kwargs={"net_arch": [4]}, **options).learn(32)
        data = json.loads(zipfile.ZipFile(saved(model)).read("data"))
        return model.policy.parameters_to_vector(), data.keys()

    small(algorithm, Plant())
    weights, entries = train()
    unbuilt = algorithm("MlpPolicy", Plant(), _init_setup_model=False)
    assert not hasattr(unbuilt, "policy")
    unbuilt.policy = None
    del unbuilt.policy
    assert not hasattr(unbuilt, "policy")

    monkeypatch.delattr(BaseAlgorithm, "policy")
    plain_weights, plain_entries = train()
    np.testing.assert_array_equal(weights, plain_weights)
    assert entries == plain_entries


@pytest.mark.parametrize(("cls", "name"), [entry[:2] for entry in PRIVATE_METHODS])
def test_a_changed_private_method_is_named(cls, name, monkeypatch):
    monkeypatch.setattr(cls, name, lambda self, other: None)
    with pytest.raises(si.SafeInitError, match=rf"{cls.__name__}.{name}\(.*has {name}\(other\).*pip install"):
        small(PPO, Plant())


def test_loading_checks_the_private_methods_too(monkeypatch):
    monkeypatch.delattr(OffPolicyAlgorithm, "_sample_action")
    with pytest.raises(si.SafeInitError, match=r"_sample_action.*has no such method"):
        SAC.load(RELEASED / "sac")


def test_a_released_agent_follows_its_policy_before_learning_starts():
    model = SAC.load(RELEASED / "sac", learning_starts=10**6)
    model._last_obs = np.zeros((1, 2))
    actions = [model._sample_action(model.learning_starts)[0] for _ in range(200)]
    assert np.std(actions) < 0.4  # Uniform actions have 0.58.


def test_a_released_gsde_agent_keeps_its_noise_when_saved_again():
    first = PPO.load(RELEASED / "ppo_gsde")
    policy, x = PPO.load(saved(first)).policy, torch.tensor([[0.3, -0.2]])
    features = policy.mlp_extractor.forward_actor(policy.extract_features(x))
    expected = features**2 @ policy.log_std.exp() ** 2 + 1e-6
    torch.testing.assert_close(policy.get_distribution(x).distribution.variance, expected)


def test_a_later_format_is_refused(monkeypatch):
    warm_start = small(PPO, Plant()).policy_kwargs["seed"]
    with monkeypatch.context() as patch:
        patch.setattr(seed, "FORMAT", seed.FORMAT + 1)
        stored = cloudpickle.dumps(warm_start)
    with pytest.raises(si.BadData, match="Upgrade safe-init-rl"):
        cloudpickle.loads(stored)
