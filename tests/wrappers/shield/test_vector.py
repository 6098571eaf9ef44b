from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import vector

import safe_init as si
from safe_init import is_shielded
from safe_init.errors import BreachWarning
from tests.wrappers.plants import (
    CUBIC,
    assert_same_record,
    certificate,
    cubic,
    hostile_actions,
    rows,
    witnessed,
)

pytestmark = pytest.mark.filterwarnings("error::safe_init.BreachWarning", "ignore:The shield has redrawn")

ACTIONS = hostile_actions(120, 4)


def sync(mode=AutoresetMode.NEXT_STEP, make=witnessed):
    """Episodes of different lengths, so that the copies restart at different times."""
    copies = [lambda length=length: wrappers.TimeLimit(make(), length) for length in (7, 11, 13, 25)]
    return SyncVectorEnv(copies, autoreset_mode=mode)


def native(mode=AutoresetMode.NEXT_STEP):
    return gym.make_vec(CUBIC, 4, spread=1.0, max_episode_steps=15, autoreset_mode=mode)


def forked(mode):
    return AsyncVectorEnv([witnessed] * 4, autoreset_mode=mode, context="fork")


def run(env):
    steps = [env.reset(seed=0)]
    for actions in ACTIONS:
        steps.append(env.step(actions))
        ended = steps[-1][2] | steps[-1][3]
        if env.metadata["autoreset_mode"] is AutoresetMode.DISABLED and ended.any():
            steps.append(env.reset(options={"reset_mask": ended}))
    env.close()
    return steps


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [sync, native, forked])
def test_every_start_and_step_is_safe(make, mode):
    beneath = si.RecordArchive(make(mode))
    shield = si.Shield(beneath, certificate())
    above = si.RecordArchive(shield)
    steps = run(above)
    archive, plant = beneath.archive, cubic().unwrapped
    np.testing.assert_array_equal(rows(above.archive), rows(archive))
    np.testing.assert_allclose(plant.plant.step(archive.x, archive.u), archive.x_next, atol=1e-12)
    assert plant.constraints.contains(archive.x_next, archive.u).all()
    assert all(certificate().contains(step[0]).all() for step in steps)
    assert shield.totals["steps"] == len(archive)
    assert min(shield.totals["redraws"], shield.totals["interventions"]) > 0


def records(infos):
    """Each copy's record, wherever the autoreset mode puts it."""
    found = {}
    for source in (infos, infos.get("final_info", {})):
        for i in np.flatnonzero(source.get("_shield", [])):
            found[i] = {key: value[i] for key, value in source["shield"].items()}
    return found


@pytest.mark.parametrize("mode", AutoresetMode)
def test_agrees_with_a_shield_on_each_copy(mode):
    shield = partial(si.Shield, certificate=certificate(), penalty=0.5)
    together = si.RecordArchive(shield(sync(mode)))
    apart = si.RecordArchive(sync(mode, lambda: shield(witnessed())))
    assert is_shielded(together)
    assert is_shielded(apart)
    assert not is_shielded(sync(mode))
    for ours, theirs in zip(run(together), run(apart), strict=True):
        for part, expected in zip(ours[:-1], theirs[:-1], strict=True):
            np.testing.assert_allclose(part, expected, atol=1e-6)
        np.testing.assert_allclose(ours[-1].get("start", 0), theirs[-1].get("start", 0))
        mine, others = records(ours[-1]), records(theirs[-1])
        assert mine.keys() == others.keys()
        for i, record in mine.items():
            assert_same_record(record, others[i])
    np.testing.assert_allclose(rows(together.archive), rows(apart.archive), atol=1e-6)


def test_the_batch_is_filtered_in_one_call(monkeypatch):
    shapes, real = [], si.SafetyFilter.act
    monkeypatch.setattr(si.SafetyFilter, "act", lambda self, u: shapes.append(u.shape) or real(self, u))
    run(si.Shield(sync(), certificate()))
    assert shapes == [(4, 1)] * len(ACTIONS)


@pytest.mark.parametrize("inside", [False, True])
def test_episode_statistics_survive_redraws(inside):
    shield, count = partial(si.Shield, certificate=certificate()), vector.RecordEpisodeStatistics
    env = vector.DictInfoToList(shield(count(sync())) if inside else count(shield(sync())))
    ends = [(i, info) for step in run(env) for i, info in enumerate(step[-1]) if "episode" in info]
    assert {(i, info["episode"]["l"], info["shield"]["steps"]) for i, info in ends} == {
        (i, length, length) for i, length in enumerate([7, 11, 13, 25])
    }


def test_normalising_and_rescaling_outside_change_nothing():
    shield = si.Shield(native(), certificate())
    steps = run(vector.NormalizeObservation(vector.RescaleAction(shield, np.float32(-0.5), np.float32(0.5))))
    assert sum(step[-1]["cost"].sum() for step in steps[1:]) == 0
    assert shield.totals["interventions"] > 0


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: vector.NormalizeObservation(native()), "NormalizeObservation"),
        (lambda: vector.RescaleAction(native(), -2, 2), "RescaleAction"),
        (lambda: sync(make=lambda: wrappers.NormalizeObservation(cubic())), "NormalizeObservation"),
        (lambda: sync(make=lambda: wrappers.RescaleAction(cubic(), -2, 2)), "RescaleAction"),
        (lambda: vector.ClipAction(vector.RecordEpisodeStatistics(native())), "lose count"),
        (lambda: gym.make_vec("CartPole-v1", 2), "discrete"),
    ],
)
def test_refusals_name_their_cause(make, cause):
    with pytest.raises(si.BadData, match=cause):
        si.Shield(make(), certificate())


def test_an_environment_that_ignores_reset_mask_is_refused():
    class ResetsAll(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed)

    with pytest.raises(si.UnsafeState, match="reset_mask"):
        run(si.Shield(ResetsAll(native()), certificate()))


def test_unsafe_starts_are_refused_after_max_resets():
    env = si.Shield(sync(), certificate(), max_resets=2)
    with pytest.raises(si.UnsafeState, match="after 2 further"):
        env.reset(options={"state": [0.5, 0.75, 0.75]})
    assert env.unwrapped.get_attr("resets") == (3,) * 4
    with pytest.raises(gym.error.ResetNeeded):
        env.step(ACTIONS[0])


def test_a_breach_is_put_down_to_its_copy():
    env = si.Shield(sync(), certificate())
    env.reset(options={"state": [0, 0, 0]})
    env.unwrapped.set_attr("push", [0.0, 0.01, 0.6, 0.0])
    with pytest.warns(BreachWarning):
        record = env.step(np.zeros((4, 1)))[4]["shield"]
    assert record["explained"].tolist() == [True, False, False, True]
    assert record["violated"].tolist() == (~record["in_safe_set"]).tolist() == [False, False, True, False]


def test_shields_work_in_spawned_workers():
    env = gym.make_vec(si.Shield(cubic(), certificate()).spec, 1, "async", {"context": "spawn"})
    env.reset(seed=0)
    steps = [env.step(actions[:1]) for actions in ACTIONS]
    (totals,) = env.get_attr("totals")
    env.close()
    assert not any(step[2][0] for step in steps)
    assert totals["interventions"] > 0


def test_several_inputs_in_a_matrix():
    def grid():
        space = gym.spaces.Box(-1, 1, (3, 1))
        return wrappers.TransformAction(gym.make("lure_envs:Lure/PowerGrid-v0", spread=1.0), np.ravel, space)

    plant = grid().unwrapped
    shield = si.Shield(SyncVectorEnv([grid] * 2), si.design(plant.true_model, plant.constraints, alpha=0.98))
    env = si.RecordArchive(shield)
    env.reset(seed=0)
    records = [env.step(np.ones((2, 3, 1)))[4]["shield"] for _ in range(60)]
    archive = env.archive
    assert records[-1]["executed"].shape == records[-1]["proposed"].shape == (2, 3, 1)
    assert records[-1]["intervened"].all()
    assert plant.constraints.contains(archive.x_next, archive.u).all()
    np.testing.assert_allclose(plant.plant.step(archive.x, archive.u), archive.x_next, atol=1e-12)
