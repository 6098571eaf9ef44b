"""Logs that would give a wrong certificate if their rows were taken at face value."""

import numpy as np
import pytest
from scipy.signal import lfilter

import safe_init as si

LIMITS = si.Constraints.box(-1, 1, -1, 1)
DECLARED = si.Prior([[0.9]], [[0.1]], [[0.1]], [[1]])


def step(x, u):
    return 0.9 * x + 0.1 * u + 0.01 * np.sin(3 * x)


def draws(seed=0, rows=2000):
    return np.random.default_rng(seed).uniform(-1, 1, (3, rows))


def run(applied, disturbance):
    x = np.zeros(len(applied) + 1)
    for k, u in enumerate(applied):
        x[k + 1] = step(x[k], u) + disturbance[k]
    return x


def multisine(rows):
    rng = np.random.default_rng(0)
    waves = np.sin(np.arange(rows)[:, None] * rng.uniform(0.02, 0.3, 12) + rng.uniform(0, 6, 12))
    return np.clip(waves.sum(axis=1) / 5, -1, 1)


@pytest.mark.parametrize(
    "fault", [lambda u, noise: 0.065 * u + 0.005 * noise, lambda u, noise: 0.1 * u * noise]
)
def test_an_input_is_not_freed_when_its_narrow_range_shows_a_wrong_gain_or_growing_noise(fault):
    x, u, noise = draws()
    u *= 0.01
    certificate = si.certify(si.Archive(x, u, step(x, u) + fault(u, noise)), LIMITS, prior=DECLARED)
    assert certificate.limits.bounds()[1][1] <= 0.01


def test_a_true_prior_still_frees_that_input():
    x, u, noise = draws()
    certificate = si.certify(
        si.Archive(x, 0.01 * u, step(x, 0.01 * u) + 0.005 * noise), LIMITS, prior=DECLARED
    )
    assert certificate.limits.bounds()[1][1] == 1


@pytest.mark.parametrize("actuator", [([0, 1], [1]), ([0.5], [1, -0.5])], ids=["delay", "lag"])
def test_a_slow_actuator_hidden_by_smooth_actions_is_remembered_or_named(actuator):
    u = multisine(3000)
    x = run(lfilter(*actuator, u), 1e-3 * draws(rows=3000)[0])
    archive = si.Archive(x[:-1], u, x[1:])
    assert "the step depends on" in str(si.certify(archive, LIMITS))
    with pytest.raises(si.NotCertifiable, match=r"state is incomplete.*Add '[xu]0\[-1\]' to the state"):
        si.certify(archive, LIMITS, memory=False)


def test_sensor_noise_is_not_taken_for_a_slow_actuator():
    u = multisine(3000)
    y = run(u, np.zeros(3000)) + 0.005 * draws(rows=3001)[0]
    assert si.certify(si.Archive(y[:-1], u, y[1:]), LIMITS).risk < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_the_risk_allows_for_a_disturbance_that_varies_slowly(seed):
    def load(rows, seed):
        return 4e-4 * lfilter([1], [1, -0.97], np.random.default_rng(seed).standard_normal(rows))

    (x, u, _), (fresh_x, fresh_u, _) = draws(seed, 4000), 0.99 * draws(9, 200_000)
    certificate = si.certify(si.Archive(x, u, step(x, u) + load(4000, seed)), LIMITS)
    fresh = si.Archive(fresh_x, fresh_u, step(fresh_x, fresh_u) + load(200_000, 9))
    assert 1 - certificate.explains(fresh.x, fresh.u, fresh.x_next).mean() < 1e-3
    assert certificate.risk > 0.03


def test_a_drift_longer_than_the_log_is_refused():
    x, u, noise = draws()
    with pytest.raises(si.NotEnoughData, match="drifts too slowly"):
        si.certify(si.Archive(x, u, step(x, u) + 1e-4 * noise.cumsum()), LIMITS)


def test_a_smaller_region_does_not_dodge_impacts_that_could_strike_anywhere():
    x, u, noise = draws()
    x_next = 1.08 * x + 0.1 * u + 1e-3 * noise
    x_next[[np.abs(x - place).argmin() for place in (-0.85, 0.7, 0.9)]] += 0.09
    with pytest.raises(si.NotCertifiable, match="noise"):
        si.certify(si.Archive(x, u, x_next), LIMITS)


@pytest.mark.parametrize("prior", [None, DECLARED])
@pytest.mark.parametrize("far", [1e6, 3.4e38])
def test_a_huge_limit_is_as_good_as_none(prior, far):
    x, u, _ = draws(rows=500)
    certificate = si.certify(si.Archive(x, u, step(x, u)), si.Constraints.box(-1, 1, -far, far), prior=prior)
    assert certificate.limits.bounds()[1][1] == pytest.approx(u.max())


def test_a_sentinel_value_is_left_out_and_counted():
    x, u, _ = draws(rows=500)
    x_next = step(x, u)
    u[7] = -99_999
    certificate = si.certify(si.Archive(x, u, x_next), si.Constraints.box(-1, 1, -np.inf, np.inf))
    assert certificate.evidence.outside_region == 1
    assert certificate.filter([0.0], [-5.0])[0] == pytest.approx(np.sort(u)[1], abs=1e-3)
