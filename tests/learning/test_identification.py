import numpy as np
import pytest

from safe_init.data.trajectories import Trajectories
from safe_init.learning.identification import Identification, Series
from tests.oracles.rigs import CART, PENDULUM


def identified(rig, seed, seconds=100):
    archive = rig.log(seed, seconds)
    series = Series(archive, Trajectories.of(archive), archive.within(rig.constraints))
    return archive, Identification(series, lambda: None).fit


@pytest.mark.parametrize("sensor", [0.0, 0.003])
@pytest.mark.parametrize(
    ("flaws", "states", "inputs"),
    [
        ({}, (0, 0), (0,)),
        ({"delay": 1}, (0, 0), (1,)),
        ({"delay": 5}, (0, 0), (5,)),
        ({"lag": 0.7}, (0, 1), (0,)),
        ({"differenced": True}, (0, 0), (1,)),
        ({"measured": (0,)}, (1,), (1,)),
        ({"measured": (0,), "delay": 2}, (1,), (3,)),
    ],
)
def test_just_the_true_lags_are_found(flaws, states, inputs, sensor):
    lags = identified(CART.but(sensor=sensor, **flaws), seed=1)[1].lags
    assert (lags.states, lags.inputs) == (states, (inputs,))


def test_a_nonlinearity_does_not_pass_for_a_lag():
    assert identified(PENDULUM.but(sensor=0.001), seed=1)[1].lags.depth == 0


def test_noise_that_is_fed_back_biases_least_squares_but_not_the_fit():
    rig = CART.but(sensor=0.05, dt=0.02)
    archive, fit = identified(rig, seed=2, seconds=200)
    scale = fit.series.scale[:2]
    least_squares = np.linalg.lstsq(np.c_[archive.x, archive.u], archive.x_next)[0][:2].T

    assert np.abs(least_squares - rig.linearised()[0]).max() > 0.005
    assert np.abs(fit.system.A * scale[:, None] / scale - rig.linearised()[0]).max() < 0.0005
    np.testing.assert_allclose(fit.levels.white * scale, 0.05, rtol=0.05)
