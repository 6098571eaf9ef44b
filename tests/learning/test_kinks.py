"""Segmented regression, against functions whose kinks are known."""

import numpy as np
import pytest

from safe_init.learning.nonlinear.kinks import find_kinks


def places(kinks, axis):
    return sorted(-kinks.planes[:, -1] / kinks.planes[:, axis])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", [0.0, 0.003])
def test_a_dead_zone_beside_a_smooth_spring(seed, noise):
    rng = np.random.default_rng(seed)
    z, width = rng.uniform(-1, 1, (1000, 2)), rng.uniform(0.08, 0.3)
    y = 0.3 * z[:, 0] ** 2 + z[:, 1] - np.clip(z[:, 1], -width, width) + noise * rng.normal(size=1000)
    kinks = find_kinks(z, y, np.eye(2))
    np.testing.assert_allclose(places(kinks, 1), [-width, width], atol=1e-3 + 3 * noise)
    np.testing.assert_allclose(sorted(kinks.weights), [-1, 1], atol=0.01 + 20 * noise)


def test_a_kink_that_four_rows_have_passed():
    z = np.r_[np.linspace(-1, 0.9, 400), 0.93, 0.95, 0.98, 1.0][:, None]
    kinks = find_kinks(z, 3 * np.maximum(z[:, 0] - 0.92, 0), np.eye(1))
    np.testing.assert_allclose([*places(kinks, 0), *kinks.weights], [0.92, 3], atol=1e-4)


@pytest.mark.parametrize("shape", [lambda q: np.sin(5 * q), lambda q: np.tanh(4 * q), lambda q: q**3])
def test_a_smooth_function_has_none(shape):
    z = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    assert not len(find_kinks(z, shape(z[:, 0]), np.eye(2)[:1]).weights)
