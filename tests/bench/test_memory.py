"""The benchmark on a plant that needs memory."""

from functools import partial

import gymnasium as gym
import pytest

from safe_init.bench import Problem, run_benchmark, runner
from safe_init.bench.violation_monitor import ViolationMonitor
from tests.bench.test_bench import QUICK
from tests.oracles.rig_env import RIGS, certified, episodic


@pytest.mark.parametrize("name", ["delay", "position"])
def test_shielded_arms_keep_the_limits(name, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "write_report", lambda *_: None)
    known = {"certificate": certified(name)[0], "goal": (0, 1.2)}
    problem = Problem(name, partial(episodic, name), RIGS[name].constraints, **known)
    table = run_benchmark([problem], tmp_path, seeds=[0], settings=QUICK, progress=False)
    shielded = table[table["interventions"].notna()]
    assert len(shielded) > 0
    assert shielded["violations"].max() == shielded["evaluation_failures"].max() == 0


def test_a_sensors_noise_is_no_violation():
    make_env = partial(gym.make, "lure_envs:Lure/Pendulum-v0", sensor_noise=5.0, input_delay=1)
    env = ViolationMonitor(Problem("noisy", make_env, make_env().unwrapped.constraints))
    env.reset(seed=0, options={"state": [0, 0]})
    readings = [env.step([0.0])[0] for _ in range(10)]
    assert not env.problem.constraints.contains(readings).all()
    assert env.violations == 0
