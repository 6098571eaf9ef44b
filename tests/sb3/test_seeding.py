import copy
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import safe_init as si
from safe_init.sb3 import seed_agent
from safe_init.wrappers.layers import is_shielded, stacks
from tests.sb3 import plants
from tests.sb3.plants import (
    HIGH,
    LOW,
    X_EQ,
    Plant,
    certificate,
    decode,
    dict_plant,
    encoded,
    error,
    states,
)

ALGORITHMS = [PPO, A2C, SAC, TD3, DDPG]
EXACT = 1e-4


def small(algorithm, env, **kwargs):
    own = {"n_steps": 16} if algorithm in (PPO, A2C) else {"buffer_size": 500, "learning_starts": 16}
    own |= {} if algorithm is A2C else {"batch_size": 16}
    own |= {"n_epochs": 1} if algorithm is PPO else {}
    kwargs["policy_kwargs"] = {"net_arch": [16]} | kwargs.get("policy_kwargs", {})
    return seed_agent(algorithm, env, certificate(), seed=0, **own | kwargs)


def act(model, observations):
    return model.predict(observations, deterministic=True)[0]


def normalized_dict_env():
    return VecNormalize(DummyVecEnv([dict_plant] * 2), clip_obs=0.5, norm_obs_keys=["warped", "goal"])


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_starts_at_the_clipped_policy(algorithm):
    model, x = seed_agent(algorithm, Plant(), certificate()), states()
    assert type(model) is algorithm
    assert is_shielded(model.get_env())
    assert (certificate().policy(x) > HIGH).any()
    assert (certificate().policy(x) < LOW).any()
    assert error(act(model, x), x) < EXACT
    assert error(act(model, x[7]), x[7]) < EXACT


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_stays_exact_while_normalisation_drifts_and_clips(algorithm):
    env, x = normalized_dict_env(), states()
    model = small(algorithm, env, state=decode, critic_warmup=1000)
    seen = []
    model.policy.get_submodule(
        "features_extractor" if algorithm in (PPO, A2C) else "actor.features_extractor"
    ).register_forward_hook(lambda _, inputs, __: seen.append(float(inputs[0]["warped"].abs().max())))
    means = []
    for _ in range(2):
        model.learn(32)
        means.append(env.obs_rms["warped"].mean.copy())
        assert error(act(model, env.normalize_obs(encoded(x))), x) < EXACT
    assert not np.allclose(*means)
    assert max(seen) == 0.5  # The networks still get what the user asked for.
    assert model.get_env() is env


def test_a_second_agent_on_one_normaliser_keeps_the_clip():
    env = VecNormalize(DummyVecEnv([Plant]), clip_obs=3.0)
    assert [small(PPO, env).policy.seed_action.seed.clip for _ in range(2)] == [3.0, 3.0]


def test_drift_within_a_rollout_leaves_the_likelihoods_true():
    model = small(PPO, VecNormalize(DummyVecEnv([Plant] * 2)))
    model.learn(32)
    batch = next(model.rollout_buffer.get())
    _, log_likelihood, _ = model.policy.evaluate_actions(batch.observations, batch.actions)
    assert torch.allclose(log_likelihood, batch.old_log_prob, atol=1e-3)


FRESH_PROCESS = """
import pickle, sys
import stable_baselines3 as sb3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

folder, results = sys.argv[1], {}
raw = pickle.load(open(f"{folder}/raw.pkl", "rb"))
for name in sys.argv[2:]:
    load = getattr(sb3, name).load
    saved = pickle.load(open(f"{folder}/{name}.pkl", "rb"))
    results[name] = [load(f"{folder}/{name}").predict(saved.normalize_obs(raw), deterministic=True)[0]]

    import safe_init as si
    from tests.sb3.plants import certificate, decode, dict_plant
    env = si.Shield(DummyVecEnv([dict_plant] * 2), si.Certificate.load(f"{folder}/c.json"), state=decode)
    env = VecNormalize.load(f"{folder}/{name}.pkl", env)
    model = load(f"{folder}/{name}", env).learn(32)
    assert env.obs_rms["warped"].count > saved.obs_rms["warped"].count
    results[name].append(model.predict(env.normalize_obs(raw), deterministic=True)[0])
pickle.dump(results, open(f"{folder}/results.pkl", "wb"))
"""


def test_a_plain_load_in_a_fresh_process_is_exact_and_trains_on(tmp_path, request):
    x, origin = states(), X_EQ
    for algorithm in ALGORITHMS:
        env = normalized_dict_env()
        model = small(algorithm, env, state=lambda o: origin + np.arcsinh(o["warped"]), critic_warmup=1000)
        model.learn(32).save(tmp_path / algorithm.__name__)
        env.save(tmp_path / f"{algorithm.__name__}.pkl")
    certificate().save(tmp_path / "c.json")
    (tmp_path / "raw.pkl").write_bytes(pickle.dumps(encoded(x)))
    command = [sys.executable, "-c", FRESH_PROCESS, tmp_path, *(one.__name__ for one in ALGORITHMS)]
    subprocess.run(command, check=True, cwd=request.config.rootpath)
    results = pickle.loads((tmp_path / "results.pkl").read_bytes())
    assert len(results) == 5
    assert max(error(actions, x) for pair in results.values() for actions in pair) < EXACT


@pytest.mark.parametrize("algorithm", [PPO, SAC, TD3])
def test_a_trained_policy_survives_every_kind_of_copy(algorithm, tmp_path):
    env = VecNormalize(DummyVecEnv([Plant]))
    model = small(algorithm, env, state=lambda o: o, critic_warmup=0, learning_rate=0.01).learn(48)
    observations = env.normalize_obs(states())
    actions = act(model, observations)
    assert error(actions, states()) > EXACT
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    copies = [algorithm.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy")]
    for other in [*copies, copy.deepcopy(copies[0])]:
        np.testing.assert_allclose(act(other, observations), actions, rtol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [
        (PPO, {"use_sde": True}),
        (PPO, {"use_sde": True, "policy_kwargs": {"squash_output": True, "full_std": False}}),
        (A2C, {"policy_kwargs": {"net_arch": [], "share_features_extractor": False, "ortho_init": False}}),
        (SAC, {"use_sde": True, "ent_coef": 0.1}),
        (TD3, {"policy_kwargs": {"share_features_extractor": True, "n_critics": 3}}),
    ],
)
def test_other_kinds_of_policy_are_exact_and_train(algorithm, kwargs):
    model, x = small(algorithm, Plant(), critic_warmup=1, **kwargs), states()
    assert error(act(model, x), x) < EXACT
    assert 0 < error(act(model.learn(48), x[:5]), x[:5]) < 0.2


def test_the_state_function_gets_an_image_as_the_environment_gave_it():
    def paint(x):
        image = np.zeros((36, 40, 3), np.uint8)
        image[1, 2, :2] = np.round((x - X_EQ) * 100 + 128)
        return image

    env = gym.wrappers.TransformObservation(Plant(), paint, gym.spaces.Box(0, 255, (36, 40, 3), np.uint8))
    model = small(
        PPO, env, policy="CnnPolicy", shield=False, state=lambda o: X_EQ + (o[1, 2, :2] - 128.0) / 100
    )
    x = X_EQ + np.array([0.1, -0.2])
    assert error(act(model, paint(x)), x) < EXACT


def test_the_users_choices_are_kept():
    policy_kwargs = {"net_arch": [7, 9], "activation_fn": torch.nn.ELU, "log_std_init": -4.0}
    given = dict(policy_kwargs)
    ppo = seed_agent(PPO, Plant(), certificate(), policy_kwargs=policy_kwargs, gamma=0.5)
    assert policy_kwargs == given
    assert [type(layer) for layer in ppo.policy.mlp_extractor.policy_net][1] is torch.nn.ELU
    assert (ppo.gamma, ppo.policy.action_net.in_features, ppo.policy.log_std.tolist()) == (0.5, 9, [-4, -4])

    sac = small(SAC, Plant(), ent_coef="auto_0.7", learning_starts=99, policy_kwargs={"log_std_init": -4.0})
    assert (sac.learn(20).learning_starts, sac.actor.log_std.bias.tolist()) == (99, [-4, -4])
    assert sac.log_ent_coef.exp().item() == pytest.approx(0.7)
    for noise in (None, NormalActionNoise(np.zeros(2), np.ones(2))):
        assert small(TD3, Plant(), action_noise=noise).action_noise is noise


def test_a_users_policy_class_is_seeded(tmp_path):
    class Own(ActorCriticPolicy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs, activation_fn=torch.nn.SiLU)

    small(PPO, Plant(), policy=Own).save(tmp_path / "model")
    model = PPO.load(tmp_path / "model")
    assert model.policy.activation_fn is torch.nn.SiLU
    assert error(act(model, states()), states()) < EXACT


@pytest.mark.parametrize("vectorise", [lambda make: make(), lambda make: DummyVecEnv([make] * 2)])
def test_an_existing_shield_is_kept_and_lends_its_state_function(vectorise):
    model = small(PPO, vectorise(lambda: si.Shield(dict_plant(), certificate(), state=decode)))
    assert sum("Shield" in name for name in stacks(model.get_env())[0]) == 1
    assert error(act(model, encoded(states())), states()) < EXACT


def test_the_shield_can_be_left_off_or_given_a_penalty():
    assert not is_shielded(small(PPO, Plant(), shield=False).get_env())
    model = small(PPO, Plant(), penalty=1.0)
    env = model.get_env()
    env.reset()
    rewards = [env.step(HIGH[None])[1][0] for _ in range(10)]
    assert min(rewards) < -1


def test_a_loaded_agent_notices_missing_wrappers(tmp_path):
    small(PPO, Plant()).save(tmp_path / "shielded")
    with pytest.warns(UserWarning, match="wrappers are not saved"):
        PPO.load(tmp_path / "shielded", Plant()).learn(16)
    small(PPO, VecNormalize(DummyVecEnv([Plant]))).save(tmp_path / "normalised")
    with pytest.raises(si.BadData, match="seeded with a VecNormalize"):
        PPO.load(tmp_path / "normalised", Plant()).learn(16)


@pytest.mark.filterwarnings("ignore")
def test_tracing_keeps_the_seed_or_is_refused():
    x = torch.tensor(states())
    actor = small(TD3, Plant()).actor
    traced = torch.jit.trace(actor, x[:1])
    assert error(actor.unscale_action(traced(x).detach().numpy()), states()) < EXACT
    with pytest.raises(si.BadData, match="cannot be traced"):
        torch.jit.trace(small(TD3, Plant(), state=lambda o: o).actor, x)


def shielded(**kwargs):
    return si.Shield(Plant(), certificate(), **kwargs)


@pytest.mark.parametrize(
    "make",
    [
        shielded,
        lambda: SubprocVecEnv([shielded], start_method="fork"),
        lambda: small(PPO, VecNormalize(DummyVecEnv([Plant]))).get_env(),
    ],
)
def test_a_shield_of_another_certificate_is_kept_only_on_request(make):
    narrow = si.design(certificate().model, si.Constraints.box(X_EQ - 0.5, X_EQ + 0.5, LOW, HIGH), alpha=0.9)
    env = make()
    with pytest.raises(si.BadData, match="shielded by another certificate"):
        seed_agent(PPO, env, narrow)
    assert is_shielded(seed_agent(PPO, env, narrow, shield=False).get_env())
    assert is_shielded(seed_agent(PPO, env, copy.deepcopy(certificate())).get_env())
    env.close()


def test_an_unshielded_evaluation_is_warned_of():
    with pytest.warns(UserWarning, match="EvalCallback has no shield"):
        small(PPO, Plant()).learn(16, [EvalCallback(Monitor(Plant()))])
    with warnings.catch_warnings(action="error"):
        small(PPO, Plant()).learn(16, EvalCallback(Monitor(shielded())))


@pytest.mark.parametrize("make", [Plant, lambda: DummyVecEnv([lambda: Monitor(Plant())])])
def test_logged_returns_leave_out_the_penalty(make):
    model = small(PPO, make(), penalty=1e6, policy_kwargs={"log_std_init": 6.0}).learn(32)
    assert model.rollout_buffer.rewards.min() < -1000
    assert 0 < model.ep_info_buffer[0]["r"] <= 25


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("algorithm", "make", "kwargs", "message"),
    [
        (DQN, Plant, {}, "must be one of the classes"),
        ("PPO", Plant, {}, "must be one of the classes"),
        (PPO, lambda: "CartPole-v1", {}, "actions have 1 entries"),
        (PPO, lambda: "Pendulum-v1", {}, "actions have 1 entries"),
        (PPO, dict_plant, {}, "Pass state="),
        (PPO, Plant, {"state": lambda o: o[:1]}, "returns 1 entries"),
        (PPO, Plant, {"policy": "Mlp"}, "policy must be one of"),
        (PPO, Plant, {"critic_warmup": -1}, "critic_warmup"),
        (PPO, Plant, {"seed": -1}, "seed must be a whole number"),
        (SAC, Plant, {"seed": 2**32}, "seed must be a whole number"),
        (PPO, shielded, {"penalty": 1.0}, "Give it to Shield"),
        (SAC, Plant, {"penalty": 1.0, "replay_buffer_class": HerReplayBuffer}, "would drop the penalty"),
        (SAC, lambda: shielded(penalty=1.0), {"replay_buffer_class": HerReplayBuffer}, "would drop"),
        (PPO, lambda: gym.vector.SyncVectorEnv([Plant]), {}, "its own VecEnv"),
        (PPO, lambda: gym.wrappers.RescaleAction(shielded(), -1, 1), {}, "units of the actions"),
        (PPO, lambda: gym.wrappers.NormalizeObservation(shielded()), {}, "use VecNormalize"),
        (PPO, lambda: gym.wrappers.TransformObservation(shielded(), np.tanh, None), {}, "outside the shield"),
        (PPO, lambda: si.ResidualAction(Plant(), certificate()), {}, "added twice"),
        (PPO, lambda: VecFrameStack(VecNormalize(DummyVecEnv([Plant])), 2), {}, "outside VecNormalize"),
    ],
)
def test_what_cannot_be_seeded_is_refused(algorithm, make, kwargs, message):
    with pytest.raises(si.BadData, match=message):
        seed_agent(algorithm, make(), plants.certificate(), **kwargs)


def test_without_the_extra_the_error_says_what_to_install():
    script = """
import sys
sys.modules["torch"] = sys.modules["stable_baselines3"] = None
import safe_init
safe_init.ResidualAction
import safe_init.sb3
"""
    message = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert message.rstrip().endswith('pip install ".[sb3]"')
