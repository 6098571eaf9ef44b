import pickle
from dataclasses import replace

import numpy as np
import pytest

import safe_init as si
from safe_init.errors import BreachWarning
from tests.wrappers.plants import certificate, cubic


def push(observation):
    return np.ones(1, dtype=np.float32)


@pytest.mark.filterwarnings("error")
def test_keeps_a_bare_plant_within_its_limits():
    policy = pickle.loads(pickle.dumps(si.SafePolicy(push, certificate())))
    env = cubic(max_episode_steps=100)
    x, _ = env.reset(options={"state": [0, 0, 0]})
    actions = []
    for _ in range(100):
        actions.append(policy(x))
        x, *_, info = env.step(actions[-1])
        assert (info["cost"], actions[-1].dtype) == (0, np.float32)
    assert actions[0] == 1 > actions[-1]


def test_takes_sb3_pairs_batches_and_a_state_map():
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 3))
    x = x[certificate().contains(x)]

    def predict(observations, deterministic):
        return np.full((len(observations["twice"]), 1), float(deterministic)), None

    policy = si.SafePolicy(predict, certificate(), state=lambda observation: observation["twice"] / 2)
    actions = policy({"twice": 2 * x}, deterministic=True)
    np.testing.assert_allclose(actions, [certificate().filter(row, [1.0]) for row in x])
    assert actions.min() < 1


def test_warns_once_outside_the_safe_set():
    policy = si.SafePolicy(push, certificate())
    with pytest.warns(BreachWarning, match="outside the safe set") as caught:
        actions = [policy([0.5, 0.75, 0.75]) for _ in range(3)]
    assert len(caught) == 1
    assert -1 <= actions[0] < 0


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda: si.SafePolicy(object(), certificate()), r"\.predict"),
        (lambda: si.SafePolicy(push, certificate())([0, 0]), "2 entries"),
        (lambda: si.SafePolicy(np.copy, certificate())([0, 0, 0]), "1 numbers"),
        (lambda: si.SafePolicy(push, replace(certificate(), action_bounds=(-0.5, 0.5))), "cannot execute"),
    ],
)
def test_refusals_name_their_cause(use, cause):
    with pytest.raises(si.BadData, match=cause):
        use()
