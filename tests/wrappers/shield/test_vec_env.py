from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import safe_init as si
from safe_init import is_shielded
from tests.wrappers.plants import assert_same_record, certificate, cubic, hostile_actions, rows, witnessed

pytestmark = pytest.mark.filterwarnings("error::safe_init.BreachWarning", "ignore:The shield has redrawn")


def run(env):
    env.seed(0)
    return [env.reset()] + [env.step(actions) for actions in hostile_actions(110, env.num_envs)]


@pytest.mark.parametrize("vectorise", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
def test_agrees_with_a_shield_on_each_copy(vectorise):
    shield = partial(si.Shield, certificate=certificate(), penalty=0.5)
    beneath = si.RecordArchive(vectorise([witnessed] * 3))
    together = si.RecordArchive(shield(beneath))
    apart = si.RecordArchive(vectorise([lambda: shield(witnessed())] * 3))
    assert [is_shielded(env) for env in (beneath, together, apart)] == [False, True, True]
    ours, theirs = run(together), run(apart)
    np.testing.assert_array_equal(ours[0], theirs[0])
    for step, expected in zip(ours[1:], theirs[1:], strict=True):
        for part, wanted in zip(step[:3], expected[:3], strict=True):
            np.testing.assert_allclose(part, wanted, atol=1e-6)
            assert part.dtype == wanted.dtype
        for info, wanted in zip(step[3], expected[3], strict=True):
            assert_same_record(info["shield"], wanted["shield"])
            assert info["cost"] == 0
    np.testing.assert_equal(list(together.unwrapped.reset_infos), list(apart.unwrapped.reset_infos))
    for recorder in (beneath, together, apart):
        np.testing.assert_array_equal(rows(recorder.archive), np.vstack(recorder.get_attr("rows")))
    each = apart.get_attr("totals")
    assert together.totals == {name: sum(totals[name] for totals in each) for name in each[0]}
    assert together.totals["redraws"] > 0
    together.close(), apart.close()


def test_redraws_keep_the_reset_options_and_fill_dict_observations():
    def labelled():
        env = cubic(spread=0.1)
        return wrappers.TransformObservation(
            env, lambda x: {"x": x}, gym.spaces.Dict(x=env.observation_space)
        )

    env = si.Shield(DummyVecEnv([labelled] * 30), certificate(), state=lambda observation: observation["x"])
    env.seed(0)
    env.set_options({"spread": 1.0})
    starts = env.reset()["x"]
    np.testing.assert_array_equal(starts, env.get_attr("state"))
    assert certificate().contains(starts).all()
    assert env.totals["redraws"] > 0
    assert abs(starts).max(axis=1).min() > 0.075


def test_ppo_trains_safely_with_normalisation_outside():
    plants = DummyVecEnv([witnessed] * 2)
    shield = si.Shield(VecMonitor(plants), certificate())
    PPO("MlpPolicy", VecNormalize(shield), n_steps=128, n_epochs=1, seed=0, device="cpu").learn(256)
    x_next = np.vstack(plants.get_attr("rows"))[:, 4:]
    assert len(x_next) == shield.totals["steps"] == 256
    assert cubic().unwrapped.constraints.contains(x_next).all()


@pytest.mark.parametrize("wrap", [VecNormalize, partial(VecFrameStack, n_stack=2)])
def test_wrappers_that_change_observations_are_refused_beneath(wrap):
    env = wrap(DummyVecEnv([cubic]))
    with pytest.raises(si.BadData, match=f"beneath {type(env).__name__}"):
        si.Shield(env, certificate())
