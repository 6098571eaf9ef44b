import pickle

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.colors import to_rgb

import lure_envs
from lure_envs.rendering import ALLOWED, BROKEN, SAFE


def pixels(frame, colour):
    """The rows and columns of the pixels of one colour."""
    return np.nonzero((np.abs(frame - 255 * np.array(to_rgb(colour))) < 2).all(axis=-1))


def frame_at(env, state):
    env.reset(options={"state": state})
    return env.render()


def test_the_state_is_drawn_against_its_limits_and_in_red_beyond_them():
    env = gym.make("Lure/Pendulum-v0", render_mode="rgb_array")
    left, right, beyond = (frame_at(env, [angle, 0])[40:, :350] for angle in (-0.6, 0.6, 0.9))
    box = pixels(left, ALLOWED)[1]
    for frame, colour, angle in ((left, SAFE, -0.6), (right, SAFE, 0.6), (beyond, BROKEN, 0.9)):
        expected = box.min() + np.ptp(box) * (angle + 0.73) / 1.46
        assert pixels(frame, colour)[1].mean() == pytest.approx(expected, abs=3)
    assert not pixels(right, BROKEN)[0].size


def test_a_violation_shows_on_any_state_of_a_large_plant():
    env = gym.make("Lure/PowerGrid-v0", machines=10, render_mode="rgb_array")
    assert not pixels(frame_at(env, np.zeros(20)), BROKEN)[0].size
    assert pixels(frame_at(env, -4 * np.eye(20)[17]), BROKEN)[0].size


def test_a_new_episode_wipes_the_trail_and_rendering_twice_is_harmless():
    env = gym.make("Lure/Sine-v0", render_mode="rgb_array")
    first = frame_at(env, [0.1, 0])
    for _ in range(4):
        env.step(np.ones(1, np.float32))
        last = env.render()
    np.testing.assert_array_equal(env.render(), last)
    np.testing.assert_array_equal(frame_at(env, [0.1, 0]), first)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(env)).render(), first)


def test_names_are_drawn_as_text_and_one_state_is_enough():
    limits = {"x_low": -1, "x_high": 1, "u_low": -1, "u_high": 1}
    plant = lure_envs.Plant(1, 1, 1, 1, phi=np.sin, state_names=[r"$\oops$"], **limits)
    assert pixels(frame_at(lure_envs.make(plant, render_mode="rgb_array"), [1.2]), BROKEN)[0].size


def test_each_copy_of_a_vector_environment_looks_like_a_single_one():
    states = [[0.5, 0.2], [-1.2, 0]]
    single = gym.make("Lure/SineReach-v0", render_mode="rgb_array")
    frames = frame_at(gym.make_vec("Lure/SineReach-v0", num_envs=2, render_mode="rgb_array"), states)
    np.testing.assert_array_equal(frames, [frame_at(single, state) for state in states])


def test_record_video_writes_the_episode(tmp_path):
    moviepy = pytest.importorskip("moviepy")
    env = gym.make("Lure/Sine-v0", render_mode="rgb_array", max_episode_steps=9, spread=0)
    with gym.wrappers.RecordVideo(env, str(tmp_path / "videos")) as env:
        env.reset(seed=0)
        for _ in range(9):
            env.step(np.zeros(1, np.float32))
    (path,) = (tmp_path / "videos").glob("*.mp4")
    with moviepy.VideoFileClip(str(path)) as clip:
        assert (clip.size, clip.fps) == ([640, 320], 20)
        assert clip.duration == pytest.approx(0.5, abs=0.06)
        assert np.abs(clip.get_frame(0) - env.render().astype(int)).mean() < 5
