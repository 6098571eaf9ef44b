import pickle
import warnings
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


@pytest.mark.filterwarnings("error")
def test_unrelated_observations_come_in_any_order_and_batch_size():
    rng = np.random.default_rng(0)
    policy = si.SafePolicy(lambda x: np.ones((*x.shape[:-1], 1)), certificate())
    for batch in [(), (3,), (3,), (1,), (), (), (5,), (0,)] * 2:
        x = rng.uniform(-0.2, 0.2, (*batch, 3))
        np.testing.assert_array_equal(policy(x), certificate().filter(x, [1.0]))
        if batch == (3,):
            policy.reset([True, False, False])


def counting_agent(observation, state=None, episode_start=None, deterministic=False):
    """A recurrent `predict` as SB3 has it. Its action is a hundredth of the steps since the episode began."""
    (age,) = state or (np.zeros(len(observation)),)
    age = age if episode_start is None else np.where(episode_start, 0, age)
    return age[:, None] / 100, (age + 1,)


def ages(policy, rows=2, **kwargs):
    return (100 * policy(np.zeros((rows, 3)), **kwargs)).round().ravel().tolist()


def test_a_recurrent_agent_keeps_its_hidden_state_until_reset():
    policy = si.SafePolicy(counting_agent, certificate())
    assert [ages(policy) for _ in range(3)] == [[0, 0], [1, 1], [2, 2]]
    policy.reset(np.array([False, True]))
    assert [ages(policy) for _ in range(2)] == [[3, 0], [4, 1]]
    policy.reset()
    assert [ages(policy) for _ in range(2)] == [[0, 0], [1, 1]]
    assert ages(policy, rows=3) == [0, 0, 0]


def test_the_callers_own_hidden_state_wins():
    policy = si.SafePolicy(counting_agent, certificate())
    ages(policy)
    assert ages(policy, state=(np.array([7, 9]),)) == [7, 9]
    assert ages(policy, episode_start=np.array([True, False])) == [0, 10]
    assert ages(policy, state=None) == [0, 0]


def test_a_function_that_takes_no_hidden_state_is_given_none():
    policy = si.SafePolicy(lambda observation: counting_agent(observation), certificate())
    assert [ages(policy) for _ in range(2)] == [[0, 0], [0, 0]]


def test_rows_are_reset_by_a_mask_that_predict_can_take():
    policy = si.SafePolicy(lambda observation, state=None: counting_agent(observation, state), certificate())
    ages(policy)
    for where, cause in [([0, 1], "mask"), ([True], "mask"), ([True, False], "episode_start")]:
        with pytest.raises(si.BadData, match=cause):
            policy.reset(where)


def test_with_memory_calls_are_consecutive_steps_until_reset(monkeypatch):
    monkeypatch.setattr(si.Certificate, "has_memory", True, raising=False)
    policy = si.SafePolicy(lambda x: np.zeros((2, 1)), certificate())
    rest, jumped = np.zeros((2, 3)), np.array([[0, 0, 0], [0.1, 0, 0]])
    with warnings.catch_warnings(action="error"):
        policy(rest), policy(rest)
        policy.reset([False, True])
        policy(jumped)
        assert policy.safety_filter.counts["steps"] == [2, 0]
        policy.reset()
        policy(rest)
    with pytest.warns(BreachWarning, match="does not fit"):
        policy(jumped)
    assert policy.safety_filter.counts["unexplained"] == [0, 1]
