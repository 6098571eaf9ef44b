import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import DummyVecEnv

import safe_init as si
from safe_init.certificate.action_noise import LEVEL, exploration_std
from safe_init.sb3 import ShieldCallback, seed_agent, warm_up
from tests.sb3.plants import HIGH, LOW, U_EQ, X_EQ, A, B, Plant, certificate, error, states
from tests.sb3.test_seeding import EXACT, act, small


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG])
def test_off_policy_warm_up_follows_the_policy(algorithm):
    plant = Plant()
    model = small(algorithm, plant, shield=False, learning_starts=1000).learn(200)
    x, u = map(np.array, zip(*plant.log, strict=True))
    noise = (u - certificate().policy(x)).std(axis=0)
    np.testing.assert_allclose(noise, exploration_std(certificate(), LOW, HIGH), rtol=0.3)
    assert model._n_updates == 0


@pytest.mark.parametrize(
    ("algorithm", "rounds", "steps"), [(PPO, 3, 48), (A2C, 3, 48), (SAC, 32, 48), (TD3, 32, 48)]
)
def test_the_critic_is_fitted_before_the_actor_moves(algorithm, rounds, steps):
    model, x = small(algorithm, Plant(scale=50), gamma=0.9, critic_warmup=rounds).learn(steps), states()
    assert error(act(model, x), x) < EXACT
    rest = torch.tensor(X_EQ[None])
    with torch.no_grad():
        on_policy = algorithm in (PPO, A2C)
        value = model.policy.predict_values(rest) if on_policy else model.critic(rest, model.actor(rest))[0]
    assert value.item() == pytest.approx(50 / (1 - 0.9), rel=0.15)
    before = act(model, x)
    assert not np.array_equal(act(model.learn(16, reset_num_timesteps=False), x), before)


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "rollouts"), [(PPO, {}, 1), (A2C, {}, 100), (A2C, {"n_steps": 250}, 2)]
)
def test_the_default_warm_up_is_a_thousand_steps_whatever_the_rollout(algorithm, kwargs, rollouts):
    model = seed_agent(algorithm, DummyVecEnv([Plant] * 2), certificate(), **kwargs)
    assert model.policy.warm_up.length == rollouts


def test_sacs_entropy_bonus_is_in_the_rewards_units():
    first, second = (
        small(SAC, Plant(scale=scale)).learn(15).log_ent_coef.exp().item() for scale in (1, 1000)
    )
    assert second == pytest.approx(1000 * first, rel=1e-3)


@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3, DDPG])
def test_the_agent_can_learn_an_action_at_the_far_ends_of_the_range(algorithm, monkeypatch):
    monkeypatch.setattr(warm_up, "UPDATES_PER_DOUBLING", 15)
    target, copies = np.array([HIGH[0], LOW[1]]), 8
    settings = {
        PPO: {"n_steps": 8, "batch_size": 64, "n_epochs": 4, "learning_rate": 0.03},
        A2C: {"n_steps": 2, "normalize_advantage": True, "learning_rate": 0.03},
    }.get(algorithm, {"batch_size": 64, "learning_rate": 0.02, "critic_warmup": 20})
    env = DummyVecEnv([lambda: Plant(target)] * copies)
    model = small(algorithm, env, shield=False, **{"critic_warmup": 1} | settings).learn(2000)
    assert (np.abs(act(model, states(200)[:12]) - target) / (HIGH - LOW)).max() < 0.1


def test_exploration_keeps_the_loop_well_inside_the_ellipsoid():
    loud = si.LureModel(A, 20 * B, np.zeros((2, 0)), None, lipschitz=[], x_eq=X_EQ, u_eq=U_EQ)
    proof = si.design(loud, certificate().constraints, alpha=0.9)
    std, rng, x = exploration_std(proof, LOW, HIGH), np.random.default_rng(0), np.zeros((4000, 2))
    for _ in range(60):
        x = x @ A.T + (x @ proof.K.T + std * rng.normal(size=x.shape)) @ loud.B.T
    assert ((x @ proof.P) * x).sum(axis=1).mean() == pytest.approx(LEVEL, rel=0.1)
    ppo = seed_agent(PPO, Plant(), proof, shield=False)
    np.testing.assert_allclose(ppo.policy.log_std.exp().detach(), std, rtol=1e-5)


def test_a_continuous_time_certificate_seeds_without_a_shield():
    model = si.LureModel(
        A - np.eye(2), B, np.zeros((2, 0)), None, lipschitz=[], x_eq=X_EQ, u_eq=U_EQ, continuous=True
    )
    proof, x = si.design(model, certificate().constraints, alpha=0.05), states()
    agent = seed_agent(PPO, Plant(), proof, shield=False)
    np.testing.assert_allclose(act(agent, x), proof.policy(x).clip(LOW, HIGH), atol=1e-4)
    assert agent.policy.log_std.isfinite().all()


def wild(env, shield):
    return small(PPO, env, shield=shield, policy_kwargs={"log_std_init": 6.0}, n_steps=64)


def test_the_callback_logs_totals(tmp_path):
    env = si.Shield(DummyVecEnv([Plant] * 2), certificate())
    model, callback = wild(env, shield=True), ShieldCallback()
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn(256, callback)
    log = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, deletechars="")
    assert 0 < log["shield/interventions"][0] < log["shield/interventions"][1] == env.totals["interventions"]
    assert log["shield/violations"].tolist() == log["shield/unexplained"].tolist() == [0, 0]


@pytest.mark.filterwarnings("ignore:The step from")
@pytest.mark.parametrize("shield", [False, True])
def test_the_callback_counts_what_goes_wrong(shield):
    class Pushed(Plant):
        def step(self, u):
            self.x = self.x + 5 * (self.steps == 9)
            return super().step(u)

    callback = ShieldCallback()
    small(PPO, Pushed(), shield=shield).learn(32, callback)
    assert callback.totals["violations"] == 3
    assert callback.totals.get("unexplained") == (3 if shield else None)
