"""Predictive certificates with lags and an observer, against the true state of rigs."""

from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

import safe_init as si
from safe_init.data.trajectories import Trajectories
from tests.oracles import bent_plants, tasks
from tests.oracles.rigs import CART, PENDULUM

# Each rig, the lags of its states and its input, whether it needs an observer, and the least safe share.
RIGS = {
    "noise": (PENDULUM.but(sensor=0.003), None, True, 0.75),
    "delay": (PENDULUM.but(delay=1), ((0, 0), (1,)), False, 0.75),
    "lag": (CART.but(lag=0.7), ((0, 1), (0,)), False, 0.85),
    "position": (CART.but(measured=(0,)), ((1,), (1,)), False, 0.55),
    "noisy delay": (CART.but(delay=1, sensor=0.005), ((0, 0), (1,)), True, 0.65),
}


@cache
def certified(name):
    rig = RIGS[name][0]
    archive = rig.log(1, seconds=150)
    return si.certify(archive, rig.constraints, predictive=True), archive


@pytest.mark.parametrize("name", RIGS)
def test_the_true_state_keeps_the_limits_and_has_room(name):
    (rig, lags, is_observed, least), certificate = RIGS[name], certified(name)[0]
    memory = certificate.memory
    assert (memory and (memory.state_lags, memory.input_lags)) == lags
    assert (certificate.predictive.observer is not None) == is_observed
    assert certificate.evidence.room.share_of_limits > least
    broken, peak, safety = rig.attack(certificate, 1, episodes=6, seconds=4)
    assert broken == safety.totals["outside"] == 0
    assert peak > 0.85


@pytest.mark.parametrize("name", ["noisy delay", "position"])
def test_it_saves_checks_prints_and_plots(name, tmp_path):
    certificate, archive = certified(name)
    certificate.save(tmp_path / "certificate.json")
    loaded = si.Certificate.load(tmp_path / "certificate.json")
    assert str(loaded) == str(certificate)
    assert "remembers" in str(loaded)
    assert loaded.has_memory
    other = RIGS[name][0].log(2, seconds=30)
    covered = loaded.covers(other)
    assert covered.mean() > 0.7
    assert loaded.check(other)[covered].mean() > 0.99
    stronger = replace(other, u=other.u / 4)
    assert loaded.check(stronger)[loaded.covers(stronger)].mean() < 0.9
    with pytest.raises(si.BadData, match="check"):
        loaded.explains(archive.x[0], archive.u[0], archive.x_next[0])
    assert si.plots.plot_certificate(loaded, archive).axes


def test_the_estimate_stays_near_the_reading_whatever_the_plant_does():
    certificate, rng = certified("noise")[0], np.random.default_rng(0)
    y = rng.uniform(-0.4, 0.4, (301, 2))
    wild = si.Archive(y[:-1], rng.uniform(-1, 1, 300), y[1:])
    estimates = certificate.predictive_filter.replayed(wild, Trajectories.of(wild))
    gaps = np.abs(estimates.x_next - wild.x_next).max(axis=0)
    np.testing.assert_allclose(gaps, certificate.predictive.observer.radius, rtol=1e-9)


def test_the_filter_and_the_replay_of_its_log_keep_the_same_state():
    certificate, archive = certified("noisy delay")
    kind, run = certificate.predictive_filter, archive[:40]
    z, states = kind.start(run.x[0].copy()), []
    for u, y in zip(run.u, run.x_next, strict=True):
        states.append(kind.core_state(z := kind.advance(z, u, y)))
    np.testing.assert_array_equal(states, kind.replayed(run, Trajectories.of(run)).x_next)


def test_a_rate_limit_is_kept():
    certificate = si.certify(CART.log(1, seconds=100), CART.constraints, predictive=True, rate_limit=0.3)
    safety, x, executed, positions = si.SafetyFilter(certificate), np.zeros(2), [0.0], []
    for k in range(300):
        executed.append(safety.step(x, [(-1.0) ** (k // 70)])[0])
        x = x + CART.dt * np.array([x[1], 2 * executed[-1]])
        positions.append(np.abs(x).max())
    assert 0.25 < np.abs(np.diff(executed)).max() <= 0.3
    assert 0.95 < max(positions) <= 1


class Late(gym.ActionWrapper):
    def reset(self, **kwargs):
        self.queued = np.zeros(1, np.float32)
        return self.env.reset(**kwargs)

    def action(self, action):
        action, self.queued = self.queued, np.array(action)
        return action


def test_a_pendulum_behind_a_delay_spins_within_its_speed_limit():
    task, env = tasks.PENDULUM, Late(gym.make("Pendulum-v1"))
    archive = si.collect(env, 6000, state=task.state, within=task.limits, seed=0)
    shield = si.Shield(env, si.certify(archive, task.limits, angles=[0]), state=task.state)
    assert shield.certificate.memory.input_lags == (1,)
    states, _, violations, _ = task.run(shield, lambda observation: 2 * np.sign(observation[2:]), 0)
    assert violations == 0
    assert np.abs(states[:, 1]).max() > 5.5
    assert np.cos(states[100:, 0]).max() > 0.95


@pytest.mark.parametrize("seed", [4080, 4193])
def test_an_agent_that_dwells_in_one_place_stays_within_an_observers_bound(seed):
    plant = bent_plants.BentPlant(seed)
    certificate = bent_plants.certify(plant, seed)
    assert certificate.predictive.observer is not None
    assert bent_plants.attack(plant, certificate, seed).unexplained <= 3
