"""The filter of residuals, against the dense Gaussian law that it stands for."""

import numpy as np
import pytest

from safe_init.learning.kalman import LaggedStep, NoiseLevels, ResidualFilter, fit_noise

CART = LaggedStep(np.array([[1, 0.05], [0, 1.0]]), [(0, 0), (1, 0)])
POSITION_ALONE = LaggedStep(np.array([[1.9, -0.95]]), [(0, 0), (0, 1)])


def levels(n, process=0.0, white=0.0, slow=0.0, pole=0.0):
    return NoiseLevels(*(np.full(n, value) for value in (process, white, slow, pole)))


def residuals(step, w, v):
    """r[k] = w[k] + v[k + 1] − A · (lags of v at k), where v begins one step before k = 0."""
    past = np.stack([v[1 - lag : len(v) - 1 - lag, state] for state, lag in step.entries], axis=1)
    return w + v[2:] - past @ step.A.T


def simulated(step, noise, rows, rng):
    n = len(step.A)
    slow = rng.standard_normal((rows + 2, n)) * noise.slow
    for k in range(1, rows + 2):
        slow[k] = noise.pole * slow[k - 1] + np.sqrt(1 - noise.pole**2) * slow[k]
    white = noise.white * rng.standard_normal(slow.shape)
    return residuals(step, noise.process * rng.standard_normal((rows, n)), slow + white)


@pytest.mark.parametrize("step", [CART, POSITION_ALONE])
def test_the_likelihood_is_that_of_the_joint_normal_law(step):
    n, rows, rng = len(step.A), 12, np.random.default_rng(0)
    noise = NoiseLevels(*rng.uniform(0.2, 0.9, (4, n)))
    lags = np.abs(np.subtract.outer(np.arange(rows + 2), np.arange(rows + 2)))
    of_v = sum(
        np.kron(noise.slow[i] ** 2 * noise.pole[i] ** lags + noise.white[i] ** 2 * (lags == 0), np.diag(unit))
        for i, unit in enumerate(np.eye(n))
    )
    to_r = np.array([residuals(step, 0, unit.reshape(-1, n)).ravel() for unit in np.eye(len(of_v))]).T
    root = np.linalg.cholesky(to_r @ of_v @ to_r.T + np.diag(np.tile(noise.process**2, rows)))
    r = rng.standard_normal((rows, n))

    found = ResidualFilter(step, noise, np.arange(rows)).innovations(r)

    np.testing.assert_allclose(found.white.ravel(), np.linalg.solve(root, r.ravel()), atol=1e-4)
    assert found.log_scale == pytest.approx(np.log(np.diag(root)).mean(), abs=1e-4)


def test_each_run_starts_afresh():
    r, noise = np.random.default_rng(0).standard_normal((30, 2)), levels(2, 0.1, 1.0)
    both = ResidualFilter(CART, noise, np.r_[np.arange(10), np.arange(20)]).innovations(r)
    np.testing.assert_allclose(
        both.white[10:], ResidualFilter(CART, noise, np.arange(20)).innovations(r[10:]).white
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "truth",
    [levels(2, process=0.003), levels(2, 0.001, 0.01), levels(2, 1e-4, slow=0.01, pole=0.95)],
    ids=["process", "white", "slow"],
)
def test_each_kind_of_noise_is_told_from_the_others(truth, seed):
    r = simulated(CART, truth, 6000, np.random.default_rng(seed))
    found = fit_noise(r, CART, np.arange(len(r)), None, thorough=True)
    np.testing.assert_allclose(found.process, truth.process, atol=8e-4)
    np.testing.assert_allclose(found.white, truth.white, atol=8e-4)
    np.testing.assert_allclose(found.slow, truth.slow, atol=3e-3)
