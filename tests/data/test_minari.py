"""Data sets that Minari itself wrote."""

import json

import gymnasium as gym
import numpy as np
import pytest

import safe_init as si
from safe_init import BadData, read_log, read_minari
from safe_init.cli import main

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def record(env, actions, episodes=3, with_spec=False):
    """The data set, and the (observation, action, next observation) of each step."""
    buffers, steps = [], []
    for seed in range(episodes):
        seen = [env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions]
        steps += zip(seen, actions, seen[1:], strict=False)
        is_dict = isinstance(seen[0], dict)
        observations = (
            {key: np.array([o[key] for o in seen]) for key in seen[0]} if is_dict else np.array(seen)
        )
        zeros, ends = np.zeros(len(actions)), np.arange(len(actions)) == len(actions) - 1
        buffers.append(
            minari.data_collector.EpisodeBuffer(
                seed, seed, None, observations, actions, zeros, zeros > 0, ends
            )
        )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers(
        "rig/test-v0", buffers, env if with_spec else None, **spaces
    ), steps


def pendulum(torques=(0.5, -1, 2, 0)):
    return record(gym.make("Pendulum-v1"), np.float32(torques)[:, None])


def test_every_step_and_nothing_between_episodes(tmp_path):
    dataset, steps = pendulum()
    for archive in (
        read_minari(dataset),
        read_minari("rig/test-v0"),
        read_minari(tmp_path / "rig/test-v0"),
        read_log(dataset, state="observations", action="actions"),
        read_log(["minari:rig/test-v0"], state="observations", action="actions"),
    ):
        for got, wanted in zip((archive.x, archive.u, archive.x_next), zip(*steps, strict=True), strict=True):
            np.testing.assert_array_equal(got, wanted)
        assert archive.skipped == 0
        np.testing.assert_array_equal(archive.action_bounds, [[-2], [2]])


def test_the_command_line_reads_a_folder(tmp_path, capsys):
    pendulum()
    (tmp_path / "plant.toml").write_text("[limits]\nx2 = [-8, 8]")
    folder, config = tmp_path / "rig/test-v0", str(tmp_path / "plant.toml")
    assert main(["inspect", str(folder), "-c", config]) == 0
    assert "Read 12 transitions; skipped 0 rows." in capsys.readouterr().out
    assert main(["inspect", str(folder), "-c", config, "-o", str(folder / "data/metadata.json")]) == 2


def test_lags_stay_within_an_episode():
    dataset, steps = pendulum()
    archive = read_log(dataset, state=["observations[2]", "actions[-1]"], action="actions")
    assert archive.x[:, 0].tolist() == [step[0][2] for i, step in enumerate(steps) if i % 4]
    assert archive.x[:, 1].tolist() == [0.5, -1, 2] * 3


def test_a_state_function_on_dict_observations():
    env = gym.make("Pendulum-v1")
    space = gym.spaces.Dict(pose=gym.spaces.Box(-1, 1, (2,)), speed=gym.spaces.Box(-8, 8, (1,)))
    env = gym.wrappers.TransformObservation(env, lambda o: {"pose": o[:2], "speed": o[2:]}, space)
    dataset, steps = record(env, np.float32([[0.5], [1]]))
    archive = read_minari(dataset, state=lambda o: [o["pose"][1], o["speed"][0]])
    assert archive.x_next.tolist() == [[after["pose"][1], after["speed"][0]] for _, _, after in steps]
    named = read_log(dataset, state=["observations.pose[1]", "observations.speed"], action="actions")
    np.testing.assert_array_equal(named.x, archive.x)
    with pytest.raises(BadData, match="state="):
        read_minari(dataset)


def test_actions_beyond_the_bounds_are_skipped():
    archive = read_minari(pendulum([0.5, 3, -1])[0])
    assert (archive.u.ravel().tolist(), archive.skipped) == ([0.5, -1] * 3, 3)


class Guard(si.Shield):
    pass


def shielded(kind):
    model = si.LureModel(A=0.5 * np.eye(3), B=[0, 0, 0.1], G=[0, 0, 1], Cq=[0, 1, 0], lipschitz=0.05)
    return lambda env: kind(env, si.design(model, si.Constraints.box([-9] * 3, [9] * 3, -2, 2)))


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (gym.wrappers.ClipAction, "ClipAction"),
        (
            lambda env: gym.wrappers.RecordEpisodeStatistics(gym.wrappers.StickyAction(env, 0.5)),
            "StickyAction",
        ),
        (shielded(si.Shield), "Shield"),
        (shielded(Guard), "Guard"),
    ],
)
def test_proposed_actions_are_not_taken_for_executed_ones(wrap, name):
    dataset, _ = record(wrap(gym.make("Pendulum-v1")), np.float32([[0.5]]), with_spec=True)
    with pytest.raises(BadData, match=rf"recorded outside {name}.*{name}\(DataCollector"):
        read_minari(dataset)


def test_wrappers_that_leave_the_steps_alone_are_no_obstacle():
    env = gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1"))
    assert len(read_minari(record(env, np.float32([[0.5]]), with_spec=True)[0])) == 3


@pytest.mark.parametrize("key", ["total_episodes", "total_steps"])
def test_a_data_set_that_claims_too_much_is_refused_unread(tmp_path, key):
    pendulum()
    path = tmp_path / "rig/test-v0/data/metadata.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: 10**12}))
    with pytest.raises(BadData, match="more than 10,000,000"):
        read_minari("rig/test-v0")


def test_discrete_actions_are_refused():
    with pytest.raises(BadData, match="Discrete"):
        read_minari(record(gym.make("CartPole-v1"), [0, 1])[0])


def test_what_is_not_here_is_not_fetched(tmp_path):
    with pytest.raises(BadData, match="not on this machine"):
        read_minari("rig/absent-v0")
    with pytest.raises(BadData, match="not a Minari data set"):
        read_minari(tmp_path)
