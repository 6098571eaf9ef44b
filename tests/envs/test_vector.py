"""The native vector environment, with Gymnasium's SyncVectorEnv of single ones as the truth."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from lure_envs import ENV_IDS, LureVectorEnv
from safe_init import BadData

COPIES = 4


def twins(env_id, mode, **options):
    # With spread=0 every automatic restart is at the operating point, whichever generator draws it.
    options |= {"num_envs": COPIES, "spread": 0, "max_episode_steps": 12}
    native = gym.make_vec(env_id, autoreset_mode=mode, **options)
    sync = gym.make_vec(env_id, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **options)
    return native, sync


def assert_same_info(native, sync):
    for key in {key for key in (*native, *sync) if not key.startswith("_")}:
        present = sync.get(f"_{key}", np.zeros(COPIES, bool))
        np.testing.assert_array_equal(native[f"_{key}"], present)
        if key == "final_info":
            assert_same_info(native[key], sync[key])
        elif present.any():
            np.testing.assert_allclose(list(native[key][present]), list(sync[key][present]), atol=1e-9)


@pytest.mark.parametrize("env_id", ENV_IDS)
@pytest.mark.parametrize(
    ("mode", "terminate"), [*((mode, True) for mode in AutoresetMode), (AutoresetMode.NEXT_STEP, False)]
)
def test_it_behaves_as_a_sync_vector_env(env_id, mode, terminate):
    native, sync = twins(env_id, mode, terminate_on_violation=terminate)
    assert isinstance(native, LureVectorEnv)
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    assert native.metadata["autoreset_mode"] is mode
    for envs in (native, sync):
        envs.reset(seed=0, options={"state": native.plant.x_high})
    rng, costs = np.random.default_rng(0), 0
    for _ in range(40):
        actions = rng.uniform(-1, 1.5, native.action_space.shape).astype(np.float32)
        (*ours, our_info), (*theirs, their_info) = native.step(actions), sync.step(actions)
        for our, their in zip(ours, theirs, strict=True):
            assert our.dtype == their.dtype
            np.testing.assert_allclose(our, their, atol=1e-9)
        assert_same_info(our_info, their_info)
        costs += our_info.get("final_info", our_info)["cost"].sum()
        ended = ours[2] | ours[3]
        if mode is AutoresetMode.DISABLED and ended.any():
            restarts = [envs.reset(options={"reset_mask": ended.copy()})[0] for envs in (native, sync)]
            np.testing.assert_allclose(*restarts, atol=1e-9)
    assert costs > 0


def test_a_mask_restarts_only_those_copies_and_cancels_their_autoreset():
    envs = gym.make_vec("Lure/Sine-v0", num_envs=3, sensor_noise=0.01)
    envs.reset(seed=0, options={"state": [[1, 1], [0, 0], [1, 1]]})
    before, _, terminated, *_ = envs.step(np.ones((3, 1)))
    assert terminated.tolist() == [True, False, True]
    options = {"reset_mask": np.array([True, False, False]), "state": [0.5, 0]}
    after, _ = envs.reset(options=options)
    np.testing.assert_array_equal(after[1:], before[1:])
    assert envs.state[0].tolist() == [0.5, 0]
    assert "reset_mask" in options
    assert envs.step(np.zeros((3, 1)))[4]["_cost"].tolist() == [True, True, False]


@pytest.mark.parametrize(("seed", "other"), [(0, 1), ([5, 6, 7], [5, 6, 8])])
def test_a_seed_fixes_every_copy_and_the_copies_differ(seed, other):
    envs = gym.make_vec("Lure/Sine-v0", num_envs=3, process_noise=0.01, sensor_noise=0.01)

    def rollout(seed):
        return np.array([envs.reset(seed=seed)[0]] + [envs.step(np.ones((3, 1)))[0] for _ in range(20)])

    first = rollout(seed)
    np.testing.assert_array_equal(rollout(seed), first)
    assert len(np.unique(first)) == first.size
    assert not np.isin(rollout(other), first).any()


def test_editing_what_it_returns_changes_nothing():
    ours, untouched = (gym.make_vec("Lure/Sine-v0", num_envs=2, max_episode_steps=3) for _ in range(2))
    ours.reset(seed=0)[0][:] = 9
    untouched.reset(seed=0)
    for _ in range(10):
        *arrays, info = ours.step(np.zeros((2, 1)))
        np.testing.assert_array_equal(arrays[0], untouched.step(np.zeros((2, 1)))[0])
        for array in (*arrays, *info.values()):
            array[:] = 1


def test_gymnasiums_episode_statistics_count_it_right():
    envs = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec("Lure/Cubic-v0", num_envs=2, spread=0))
    envs.reset(seed=0)
    for _ in range(401):
        envs.step(np.zeros((2, 1)))
    assert list(envs.length_queue) == list(envs.return_queue) == [200] * 4


def test_misuse_is_refused():
    with pytest.raises(BadData, match="num_envs"):
        gym.make_vec("Lure/Sine-v0", num_envs=0)
    envs = gym.make_vec("Lure/Sine-v0", num_envs=2, autoreset_mode="Disabled", max_episode_steps=1)
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.zeros((2, 1)))
    with pytest.raises(BadData, match="reset_mask"):
        envs.reset(options={"reset_mask": [0, 1]})
    with pytest.raises(BadData, match="seed"):
        envs.reset(seed=[1, 2, 3])
    envs.reset(seed=0)
    with pytest.raises(BadData, match=r"shape \(2, 1\)"):
        envs.step(np.zeros((1, 1)))
    with pytest.raises(BadData, match="NaN"):
        envs.step([[0], [np.nan]])
    envs.step(np.zeros((2, 1)))
    with pytest.raises(gym.error.ResetNeeded, match="disabled"):
        envs.step(np.zeros((2, 1)))
