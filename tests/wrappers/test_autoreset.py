"""AsyncVectorEnv(shared_memory=False) resets a copy again if a reset follows the end of its episode."""

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import vector

import safe_init as si
from tests.wrappers.plants import Witness, certificate, cubic, rows

pytestmark = pytest.mark.filterwarnings("error::safe_init.BreachWarning", "ignore:The shield has redrawn")

PUSH = np.ones((2, 1), dtype=np.float32)


def copies():
    makers = [lambda steps=steps: Witness(cubic(max_episode_steps=steps)) for steps in (2, 3)]
    return AsyncVectorEnv(makers, shared_memory=False, context="fork")


def run(env, masked):
    """Reset whenever an episode ends, and return the true transitions."""
    env.reset(seed=0)
    for _ in range(120):
        ended = np.logical_or(*env.step(PUSH)[2:4])
        if ended.any():
            env.reset(options={"reset_mask": ended} if masked else None)
    truth = np.vstack([row for copy in env.unwrapped.get_attr("rows") for row in copy])
    env.close()
    return truth


@pytest.mark.parametrize("masked", [False, True])
def test_the_second_reset_is_no_transition(masked):
    env = si.RecordArchive(copies())
    truth = run(env, masked)
    np.testing.assert_array_equal(rows(env.archive), truth)


@pytest.mark.parametrize("masked", [False, True])
def test_the_second_start_is_safe_too(masked):
    beneath = si.RecordArchive(copies())
    shield = si.Shield(vector.TransformReward(beneath, lambda reward: reward + 1), certificate())
    above = si.RecordArchive(vector.ClipReward(shield, -5, 5))
    truth = run(above, masked)
    assert certificate().contains(truth[:, :3]).all()
    assert shield.totals["steps"] == len(truth)
    assert shield.totals["redraws"] > 0
    for recorder in (beneath, above):
        np.testing.assert_array_equal(rows(recorder.archive), truth)


def test_an_episode_may_have_ended_before_the_recorder_was_there():
    env = copies()
    env.reset(seed=0, options={"state": [0, 0, 0]})
    env.step(PUSH), env.step(PUSH)
    env = si.RecordArchive(env)
    env.reset(), env.step(PUSH)
    ended, running = env.unwrapped.get_attr("rows")
    env.close()
    np.testing.assert_array_equal(rows(env.archive), ended[2:] + running[2:])
