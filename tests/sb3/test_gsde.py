"""The size of gSDE's noise, measured on the actions that an agent samples."""

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, PPO, SAC

import safe_init as si
from tests.sb3.plants import HIGH, LOW, X_EQ, Plant, certificate
from tests.sb3.test_seeding import act, small

DRAWS = 2000
STATES = X_EQ + np.array([[0, 0], [1e-3, 0], [0.02, -0.03], [-0.03, 0.01]])


def noise(model, x):
    """Each of many copies has its own draw of the weights."""
    model.policy.reset_noise(DRAWS)
    return model.predict(np.tile(x, (DRAWS, 1)))[0] - act(model, x)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (PPO, {}),
        (PPO, {"full_std": False, "use_expln": True}),
        (PPO, {"squash_output": True}),
        (A2C, {}),
        (A2C, {"net_arch": []}),
        (SAC, {}),
        (SAC, {"net_arch": [256, 256], "use_expln": True}),
    ],
)
def test_the_noise_has_the_intended_size_at_rest_and_elsewhere(algorithm, options, tmp_path):
    model = small(algorithm, Plant(), use_sde=True, policy_kwargs=options)
    model.save(tmp_path / "model")
    intended = si.exploration_std(certificate(), LOW, HIGH)
    for agent in (model, algorithm.load(tmp_path / "model")):
        for x in STATES:
            # tanh shrinks the noise by its slope, with or without gSDE.
            slope = 1 - agent.policy.scale_action(act(agent, x)) ** 2 if agent.policy.squash_output else 1
            np.testing.assert_allclose(noise(agent, x).std(axis=0), slope * intended, rtol=0.15)


def test_the_noise_is_a_function_of_the_state_between_draws():
    model = small(PPO, Plant(), use_sde=True)
    first, again = (model.predict(STATES)[0] - act(model, STATES) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert np.ptp(first, axis=0).min() > 1e-3


def test_a_users_log_std_sets_the_noise_and_its_likelihood():
    model = small(PPO, Plant(), use_sde=True, policy_kwargs={"log_std_init": -8.0})
    np.testing.assert_allclose(noise(model, X_EQ).std(axis=0), np.exp(-8), rtol=0.1)
    stated = model.policy.get_distribution(torch.tensor(STATES)).distribution.stddev
    np.testing.assert_allclose(stated.detach(), np.exp(-8), rtol=1e-4)
