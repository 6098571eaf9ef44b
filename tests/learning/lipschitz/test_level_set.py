import numpy as np
import pytest
from scipy.stats import norm
from sklearn.neighbors import KernelDensity

from safe_init.learning.lipschitz.level_set import (
    KERNELS,
    cross_validate,
    hausdorff,
    largest_slopes,
    level_set,
)


def find(slopes, kernel, bandwidth, level):
    return level_set(
        slopes, kernel, bandwidth, level, beta=1e-4, bootstraps=100, rng=np.random.default_rng(0)
    )


def test_slopes_by_hand():
    q, values = np.array([[0.0, 0], [3, 4], [3, 4], [3, 5]]), np.array([0.0, 10, 10, 7])
    assert largest_slopes(q, values).tolist() == [2, 3, 3, 3]
    assert largest_slopes(q, values, noise=1).tolist() == [1.6, 1.6, 1.6, 1]


def test_hausdorff_by_hand():
    assert hausdorff(np.array([0.0, 1]), np.array([0.1, 1, 4])) == 3


@pytest.mark.parametrize("kernel", KERNELS)
def test_each_kernel_is_a_density_whose_edge_is_found(kernel):
    t = np.linspace(-40, 40, 8001)
    assert np.trapezoid(KERNELS[kernel](t), t) == pytest.approx(1)
    found = find(np.full(50, 2.0), kernel, 0.1, 1e-4)
    assert KERNELS[kernel](np.array(found.edge - 2) / 0.1) / 0.1 == pytest.approx(1e-4, rel=0.1)
    assert found.margin == 0


def test_the_edge_is_where_scikit_learn_has_the_level():
    slopes = np.random.default_rng(0).beta(2, 2, 500)
    edge = find(slopes, "gaussian", 0.02, 1e-4).edge
    density = KernelDensity(bandwidth=0.02).fit(slopes[:, None])
    before, after = np.exp(density.score_samples([[edge - 1e-3], [edge + 1e-3]]))
    assert before > 1e-4 > after


def test_a_lone_steep_slope_widens_the_margin_by_its_gap():
    assert find(np.r_[np.ones(200), 2], "gaussian", 0.01, 1e-4).margin == pytest.approx(1, abs=0.05)


def test_cross_validation_is_near_the_best_bandwidth_for_a_normal_law():
    slopes = norm.ppf(np.linspace(0.001, 0.999, 1000))
    _, bandwidth = cross_validate(slopes, ["gaussian"], np.geomspace(0.01, 3, 20), np.random.default_rng(0))
    assert 0.5 < bandwidth / (1.06 * 500**-0.2) < 2
