"""How a start is drawn again: under a Monitor, when that cannot help, and when it biases returns."""

import random
import warnings
from functools import partial
from itertools import cycle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import safe_init as si

pytestmark = pytest.mark.filterwarnings("ignore:The shield has redrawn")

MODEL = si.LureModel(A=0.9, B=0.5, G=1, Cq=1, lipschitz=0.01)
CERTIFICATE = si.design(MODEL, si.Constraints.box(-1, 1, -1, 1), alpha=0.9)
SAFE, EDGE, UNSAFE = 0.0, 0.95, 2.0


class Tank(gym.Env):
    """`draw(env)` gives each start. An episode has three steps."""

    observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, draw):
        self.draw, self.resets = draw, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.age = np.array([self.draw(self)]), 0
        self.resets += 1
        return self.x, {}

    def step(self, action):
        self.x, self.age = 0.9 * self.x + 0.5 * action, self.age + 1
        return self.x, 1.0, False, self.age == 3, {}


def in_turn(*starts):
    starts = cycle(starts)
    return Tank(lambda _: next(starts))


def strictly_monitored(*starts):
    return Monitor(in_turn(*starts), allow_early_resets=False)


def test_a_redraw_passes_a_strict_monitor_but_the_users_early_reset_does_not():
    monitor = strictly_monitored(UNSAFE, SAFE)
    env = si.Shield(monitor, CERTIFICATE)
    for _ in range(2):
        env.reset()
        for _ in range(3):
            env.step([0.0])
    assert (monitor.get_episode_lengths(), env.totals["redraws"]) == ([3, 3], 2)
    env.reset()
    with pytest.raises(RuntimeError, match="before done"):
        env.reset()


def test_a_strict_monitor_allows_a_reset_after_no_start_was_found():
    env = si.Shield(strictly_monitored(UNSAFE, SAFE), CERTIFICATE, max_resets=0)
    with pytest.raises(si.UnsafeState):
        env.reset()
    assert env.reset()[0] == SAFE


@pytest.mark.parametrize(
    "vectorise",
    [
        partial(SyncVectorEnv, autoreset_mode="SameStep"),
        partial(AsyncVectorEnv, autoreset_mode="SameStep", context="fork"),
        DummyVecEnv,
        partial(SubprocVecEnv, start_method="fork"),
    ],
)
def test_a_redraw_passes_the_strict_monitor_of_its_own_copy(vectorise):
    copies = vectorise([partial(strictly_monitored, UNSAFE, SAFE), partial(strictly_monitored, SAFE)])
    env = si.Shield(copies, CERTIFICATE)
    env.reset()
    for _ in range(7):
        env.step(np.zeros((2, 1)))
    lengths = list(copies.get_attr("episode_lengths"))
    env.close()
    assert (lengths, env.totals["redraws"]) == ([[3, 3], [3, 3]], 3)


def test_collect_passes_a_strict_monitor():
    monitor = strictly_monitored(UNSAFE, SAFE, 0.5)
    assert len(si.collect(si.Shield(monitor, CERTIFICATE), 41, seed=0)) == 41
    assert set(monitor.get_episode_lengths()) == {3}
    monitor.reset()


@pytest.mark.parametrize("vectorise", [lambda makers: makers[0](), SyncVectorEnv, DummyVecEnv])
def test_a_fixed_unsafe_start_stops_at_once(vectorise):
    plant = in_turn(UNSAFE)
    env = si.Shield(vectorise([lambda: plant, lambda: in_turn(SAFE)]), CERTIFICATE)
    with pytest.raises(si.UnsafeState, match=r"start \[2\].*seems fixed.*after 3 further"):
        env.reset()
    assert plant.resets == 1 + 3


@pytest.mark.parametrize("source", ["np_random", "attribute", "space", "numpy", "random"])
def test_a_few_discrete_starts_are_not_taken_for_a_fixed_one(source):
    draws = {
        "np_random": lambda env: env.np_random.integers(5),
        "attribute": lambda env: env.rng.integers(5),
        "space": lambda env: env.choices.sample(),
        "numpy": lambda env: np.random.randint(5),  # noqa: NPY002
        "random": lambda env: random.randrange(5),
    }
    resets = []
    for seed in range(15):
        plant = Tank(lambda env: UNSAFE if draws[source](env) else SAFE)
        plant.rng, plant.choices = np.random.default_rng(seed), gym.spaces.Discrete(5, seed=seed)
        np.random.seed(seed), random.seed(seed)  # noqa: NPY002
        assert si.Shield(plant, CERTIFICATE).reset(seed=seed)[0] == SAFE
        resets.append(plant.resets)
    assert max(resets) > 5


def test_a_list_of_starts_that_has_given_a_safe_one_is_walked_through():
    env = si.Shield(in_turn(SAFE, *[UNSAFE] * 9), CERTIFICATE)
    assert [env.reset()[0] for _ in range(3)] == [SAFE] * 3


def test_an_unsafe_start_that_only_repeats_is_refused_after_max_resets():
    plant = Tank(lambda env: env.np_random.uniform(UNSAFE, UNSAFE))
    with pytest.raises(si.UnsafeState, match=r"after 7 further resets; each was \[2\]"):
        si.Shield(plant, CERTIFICATE, max_resets=7).reset()
    assert plant.resets == 1 + 7


@pytest.mark.parametrize("vectorise", [lambda makers: makers[0](), SyncVectorEnv])
@pytest.mark.parametrize(
    ("plant", "max_resets", "kept"),
    [
        (lambda: in_turn(EDGE, UNSAFE, SAFE), 100, SAFE),
        (lambda: in_turn(EDGE, UNSAFE), 99, EDGE),
        (lambda: in_turn(EDGE), 100, EDGE),
        (lambda: in_turn(EDGE, SAFE), 0, EDGE),
    ],
)
def test_a_start_near_the_edge_is_kept_only_for_want_of_a_better(
    monkeypatch, vectorise, plant, max_resets, kept
):
    real = si.SafetyFilter.reset
    monkeypatch.setattr(
        si.SafetyFilter, "reset", lambda self, x, where=None: real(self, x, where) & (abs(x[..., 0]) < 0.5)
    )
    env = si.Shield(vectorise([plant]), CERTIFICATE, max_resets=max_resets)
    assert env.reset()[0].item() == kept
    assert np.all(env.step([[0.0]])[4]["shield"]["explained"])


@pytest.mark.parametrize("vectorise", [lambda makers: makers[0](), SyncVectorEnv, DummyVecEnv])
@pytest.mark.parametrize(("safe_in_a_row", "shares"), [(1, ["50% of the starts (10 of 20)"]), (12, [])])
def test_many_redraws_give_one_warning_with_their_share(vectorise, safe_in_a_row, shares):
    env = si.Shield(vectorise([lambda: in_turn(UNSAFE, *[SAFE] * safe_in_a_row)]), CERTIFICATE)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(150):
            env.reset()
    assert len(caught) == len(shares)
    assert all(share in str(warning.message) for share, warning in zip(shares, caught, strict=True))


def test_starts_are_safe_after_a_breach_that_raised():
    plant = in_turn(SAFE, UNSAFE, 0.25)
    env = si.Shield(DummyVecEnv([lambda: plant]), CERTIFICATE, on_breach="raise")
    env.reset()
    plant.x, plant.age = np.array([0.5]), 2
    with pytest.raises(si.UnsafeState, match="does not fit"):
        env.step(np.zeros((1, 1)))
    assert env.step(np.zeros((1, 1)))[0].item() == 0.9 * 0.25
