import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize

from safe_init import BadData, RecordArchive

ACTIONS = np.random.default_rng(0).uniform(-3, 3, (40, 3, 1)).astype(np.float32)


class Tank(gym.Env):
    """x⁺ = x/2 + u. It does not clip, reuses its observation, and ends episodes in both ways."""

    dt = 0.25

    def __init__(self):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = gym.spaces.Box(-2, 2, (1,))
        self.level = np.zeros(1)
        self.log = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level[:], self.age = self.np_random.uniform(-1, 1), 0
        return self.level, {}

    def step(self, action):
        before = self.level[0]
        self.level[:] = before / 2 + float(action[0])
        self.log.append([before, action[0], self.level[0]])
        self.age += 1
        return self.level, 0.0, bool(abs(self.level[0]) > 2.4), self.age >= 7, {}


def tank():
    """Vector environments keep the last observation past a reset, so there it must be a copy."""
    return wrappers.TransformObservation(Tank(), np.copy, None)


def rows(archive):
    return np.hstack([archive.x, archive.u, archive.x_next])


def run(env, actions=ACTIONS[:, 0], seed=0):
    env.reset(seed=seed)
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return env


def test_records_what_the_plant_executed():
    env = run(RecordArchive(Tank()))
    archive = env.archive
    np.testing.assert_array_equal(rows(archive), env.unwrapped.log)
    assert (len(archive), abs(archive.u).max(), archive.dt) == (40, 2, 0.25)
    assert np.ravel(archive.action_bounds).tolist() == [-2, 2]


def test_clip_action_beneath_keeps_the_plants_bounds():
    env = run(RecordArchive(wrappers.ClipAction(Tank())))
    np.testing.assert_array_equal(rows(env.archive), env.unwrapped.log)
    assert np.ravel(env.archive.action_bounds).tolist() == [-2, 2]


def test_actions_are_in_the_units_of_the_recorded_layer():
    archive = run(RecordArchive(wrappers.ClipAction(wrappers.RescaleAction(Tank(), -1, 1)))).archive
    np.testing.assert_allclose(archive.x_next, archive.x / 2 + 2 * archive.u, atol=1e-6)
    assert np.ravel(archive.action_bounds).tolist() == [-1, 1]


def test_an_autoreset_step_is_no_transition():
    env = RecordArchive(wrappers.Autoreset(Tank()))
    env.reset(seed=0)
    for action in ACTIONS[:, 0]:
        env.step(action)
    assert len(env.archive) < 40
    np.testing.assert_array_equal(rows(env.archive), env.unwrapped.log)


def same_as_single(archive, steps_of_each):
    singles = [run(RecordArchive(Tank()), actions, seed=i).archive for i, actions in enumerate(steps_of_each)]
    np.testing.assert_array_equal(rows(archive), rows(sum(singles)))
    assert (archive.dt, archive.skipped, np.ravel(archive.action_bounds).tolist()) == (0.25, 0, [-2, 2])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "vectorise",
    [
        partial(SyncVectorEnv, [tank] * 3, copy=False),
        partial(AsyncVectorEnv, [lambda: wrappers.ClipAction(tank())] * 3, context="fork"),
        lambda **mode: wrappers.vector.ClipAction(SyncVectorEnv([tank] * 3, **mode)),
    ],
)
def test_vector_environments_give_the_same_transitions(vectorise, mode):
    env = RecordArchive(vectorise(autoreset_mode=mode))
    env.reset(seed=0)
    idle, taken = np.zeros(3, dtype=bool), []
    for actions in ACTIONS:
        taken.append(~idle)
        ended = np.logical_or(*env.step(actions)[2:4])
        if mode is AutoresetMode.NEXT_STEP:
            idle = ended
        elif mode is AutoresetMode.DISABLED and ended.any():
            env.reset(options={"reset_mask": ended})
    env.close()
    same_as_single(env.archive, [ACTIONS[np.array(taken)[:, i], i] for i in range(3)])


@pytest.mark.parametrize("beneath", [VecMonitor, partial(VecNormalize, norm_obs=False)])
def test_a_vec_env_gives_the_same_transitions(beneath):
    recorder = RecordArchive(beneath(DummyVecEnv([tank] * 3)))
    env = VecNormalize(recorder)
    env.seed(0)
    env.reset()
    for actions in ACTIONS:
        env.step(actions)
    same_as_single(recorder.archive, ACTIONS.swapaxes(0, 1))


@pytest.mark.parametrize("vectorise", [partial(SyncVectorEnv, autoreset_mode="SameStep"), DummyVecEnv])
def test_a_last_observation_that_the_reset_overwrote_is_skipped(vectorise):
    env = RecordArchive(vectorise([Tank] * 3))
    env.reset()
    ends = sum(np.count_nonzero(np.any(env.step(actions)[2:-1], axis=0)) for actions in ACTIONS)
    archive = env.archive
    assert (len(archive), archive.skipped) == (120 - ends, ends)
    np.testing.assert_allclose(archive.x_next, archive.x / 2 + archive.u)


def labelled():
    space = gym.spaces.Dict(level=Tank().observation_space, goal=gym.spaces.Discrete(2))
    return wrappers.TransformObservation(Tank(), lambda x: {"level": x.copy(), "goal": 1}, space)


@pytest.mark.parametrize("vectorise", [partial(SyncVectorEnv, autoreset_mode="SameStep"), DummyVecEnv])
def test_state_maps_one_observation_of_a_batch(vectorise):
    env = RecordArchive(vectorise([labelled] * 3), state=lambda observation: 2 * observation["level"][0])
    env.reset()
    for actions in ACTIONS:
        env.step(actions)
    archive = env.archive
    assert len(archive) == 120
    np.testing.assert_allclose(archive.x_next, archive.x / 2 + 2 * archive.u)


def test_rows_that_cannot_be_used_are_counted():
    plant = Tank()
    plant.reset()
    env = RecordArchive(plant)
    assert len(env.archive) == 0
    for action in (0.5, 0.25, np.nan):
        env.step([action])
    assert (env.archive.u.tolist(), env.archive.skipped) == ([[0.25]], 2)


def test_no_row_bridges_a_step_that_raised():
    def fussy(x):
        if x[0] > 1.2:
            raise OSError("sensor")
        return x

    env = RecordArchive(wrappers.TransformObservation(Tank(), fussy, None))
    env.reset(seed=0)
    with pytest.raises(OSError, match="sensor"):
        env.step([2.0])
    env.step([-1.0])
    assert (len(env.archive), env.archive.skipped) == (0, 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (
            lambda: gym.wrappers.DiscretizeAction(gym.make("Pendulum-v1"), 3, multidiscrete=True),
            "not supported",
        ),
        (lambda: "Pendulum-v1", "needs a Gymnasium environment"),
        (labelled, "state="),
        (lambda: wrappers.NormalizeObservation(Tank()), "NormalizeObservation"),
        (lambda: wrappers.StickyAction(Tank(), 0.5), "StickyAction"),
        (lambda: wrappers.DelayObservation(Tank(), 1), "DelayObservation"),
        (lambda: SyncVectorEnv([lambda: wrappers.NormalizeObservation(Tank())]), "NormalizeObservation"),
        (lambda: DummyVecEnv([lambda: wrappers.NormalizeObservation(Tank())]), "NormalizeObservation"),
        (lambda: VecNormalize(DummyVecEnv([tank])), "VecNormalize"),
    ],
)
def test_refusals_name_their_cause(make, cause):
    with pytest.raises(BadData, match=cause):
        RecordArchive(make())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_is_an_ordinary_wrapper():
    env = RecordArchive(gym.make("Pendulum-v1"))
    check_env(env, skip_render_check=True)
    assert len(pickle.loads(pickle.dumps(env)).archive) == len(env.archive) > 0
    assert isinstance(gym.make(type(env.spec).from_json(env.spec.to_json())), RecordArchive)
