import numpy as np
import pytest

from safe_init import BadData, NotCertifiable, learn_lipschitz
from safe_init.learning.lipschitz.bound import bound_slope, steepest_gradient
from safe_init.learning.lipschitz.level_set import largest_slopes
from tests.oracles.lipschitz_functions import CASES, NOISE_SHARES, default, ratios, reverse_weibull

RNG = np.random.default_rng(5)
Q, NOISE = RNG.uniform(-1, 1, 500), 0.01 * RNG.normal(size=500)
GRID = np.repeat(np.linspace(-1, 1, 25), 20)


def test_covers_the_benchmark_functions_closely():
    found = np.array([ratios(default, case, share, [7]) for case in CASES for share in NOISE_SHARES])
    assert found.min() >= 1
    assert np.median(found) <= 1.25


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_benchmark_constants_are_true(case):
    rng = np.random.default_rng(0)
    q = np.clip(rng.uniform(-2, 2, (50_000, case.dimensions)), -1, 1)
    rises = [
        case.function(q + 1e-7 * axis) - case.function(q - 1e-7 * axis) for axis in np.eye(case.dimensions)
    ]
    assert np.linalg.norm(rises, axis=0).max() / 2e-7 == pytest.approx(case.constant, rel=1e-3)


def test_the_weibull_peer_works_on_clean_data():
    assert np.median(ratios(reverse_weibull, CASES[1], 0, range(5))) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("q", "phi"),
    [
        pytest.param(Q.astype(np.float32), (Q**3).astype(np.float32), id="float32"),
        pytest.param((Q + 100).astype(np.float32), (Q**3 + 1000).astype(np.float32), id="float32 offset"),
        pytest.param(np.tile(Q, 4), np.tile(Q**3 + NOISE, 4), id="copied rows"),
        pytest.param(GRID, GRID**3 + NOISE, id="repeated q"),
        pytest.param(Q, np.round(Q**3, 2), id="quantised phi"),
        pytest.param(np.round(Q, 2), Q**3, id="quantised q"),
        pytest.param(Q, Q**3 + 0.01 * RNG.standard_t(3, 500), id="heavy tails"),
        pytest.param(Q, Q**3 * (1 + NOISE), id="proportional noise"),
        pytest.param(np.c_[0.6 * Q, 0.8 * Q, np.ones(500)], Q**3, id="dependent columns"),
        pytest.param(Q[:30], Q[:30] ** 3, id="few rows"),
    ],
)
def test_a_cubic_in_awkward_data(q, phi):
    assert 3 <= learn_lipschitz(q, phi).value <= 3.9


def test_a_long_log_averages_the_noise_out():
    rng = np.random.default_rng(0)
    q = rng.uniform(-1, 1, 100_000)
    assert 3 <= learn_lipschitz(q, q**3 + 0.05 * rng.normal(size=len(q))).value <= 3.6


@pytest.mark.parametrize("size", [0, 1])
def test_units_do_not_matter(size):
    plain = learn_lipschitz(Q, Q**3 + size * NOISE)
    scaled = learn_lipschitz(1e-6 * Q, -1e6 * (Q**3 + size * NOISE))
    assert scaled.value == pytest.approx(1e12 * plain.value, rel=1e-3)
    assert scaled.noise / 1e6 == pytest.approx(plain.noise, rel=1e-3, abs=1e-8)


def test_columns_keep_their_own_units():
    z = np.c_[Q, np.roll(Q, 1)]
    assert 1e3 <= learn_lipschitz(z * [1e-3, 1e3], z.prod(axis=1)).value <= 1.3e3


def test_constant_and_linear_functions():
    assert learn_lipschitz(Q, np.full(500, 0.1)).value == 0
    assert 5 <= learn_lipschitz(np.c_[Q, Q**2], 3 * Q - 4 * Q**2).value <= 5.5


def test_the_noise_bound_covers_the_noise_closely():
    bounded = np.random.default_rng(1).uniform(-1e-3, 1e-3, 500)
    assert 1e-3 <= learn_lipschitz(Q, Q**3 + bounded).noise <= 2e-3
    assert learn_lipschitz(Q, Q**3).noise < 1e-6


@pytest.mark.parametrize("rows", [500, 30_000])
def test_a_spike_in_clean_data_is_slope_and_not_noise(rows):
    q = np.sort(np.random.default_rng(2).uniform(-1, 1, rows))
    phi = np.sin(q)
    phi[rows // 3] += 0.05
    assert learn_lipschitz(q, phi).value >= np.abs(np.diff(phi) / np.diff(q)).max()


@pytest.mark.parametrize("trend", [0, 1])
def test_fine_ripples_are_slope_and_not_noise(trend):
    assert learn_lipschitz(Q, trend * Q**3 + 0.03 * np.sin(100 * Q) + NOISE).value >= 3 + 3 * trend


@pytest.mark.parametrize(
    ("phi", "constant"), [(Q + 0.1 * np.tanh(30 * Q), 4), (np.log(Q + 1.1), 10), (np.arctan(30 * Q), 30)]
)
def test_noise_does_not_flatten_a_narrow_peak_of_the_slope(phi, constant):
    assert learn_lipschitz(Q, phi + np.ptp(phi) * NOISE, domain=(-1, 1)).value >= constant


def test_a_narrower_domain_has_a_smaller_constant():
    assert 0.75 <= learn_lipschitz(Q, Q**3, domain=(-0.5, 0.5)).value <= 0.9


def test_a_domain_that_the_samples_do_not_cover_is_refused():
    with pytest.raises(NotCertifiable, match="Column 0 of q spans only"):
        learn_lipschitz(Q, Q**3, domain=(-3, 3))
    with pytest.raises(NotCertifiable, match="depend linearly"):
        learn_lipschitz(np.c_[Q, Q], Q**3, domain=(-1, 1))


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_smaller_beta_is_more_cautious_and_a_seed_repeats(method):
    phi = Q**3 + (method == "auto") * NOISE
    bold, cautious, again = (learn_lipschitz(Q, phi, method=method, beta=beta) for beta in (0.4, 1e-4, 1e-4))
    assert bold.value < cautious.value
    assert cautious == again


def test_the_density_is_in_slope_units():
    density = learn_lipschitz(Q, 1e3 * Q**3).density
    assert len(density.grid) <= 128
    assert np.trapezoid(density.density, density.grid) == pytest.approx(1, abs=0.01)
    assert 3e3 <= density.grid[-1] <= 3.6e3


def test_the_bound_is_the_larger_of_slopes_and_gradient():
    q, rng = Q[:, None], np.random.default_rng(0)
    assert largest_slopes(q, Q**3).max() < bound_slope(q, Q**3, 0.0, beta=1e-4, rng=rng).value < 3.5
    assert bound_slope(q, Q**3, 10.0, beta=1e-4, rng=rng).value == pytest.approx(10.3)
    assert bound_slope(q, NOISE, 0.0, noise=0.05, beta=1e-4, rng=rng).value == 0
    assert steepest_gradient(np.array([[-2.0, 4]]), np.array([[0.5, 0]]), 0.02275) == pytest.approx(
        5, rel=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": Q[:10]}, "one value for each"),
        ({"q": [], "phi": []}, "not be empty"),
        ({"phi": np.c_[Q, Q]}, "one at a time"),
        ({"phi": np.r_[np.nan, Q[1:]]}, "phi holds NaN"),
        ({"q": Q[:5], "phi": Q[:5]}, "Too few"),
        ({"q": np.zeros(500)}, "Too few"),
        ({"q": np.zeros((500, 46))}, "45 columns"),
        ({"domain": 3}, "a pair"),
        ({"domain": (1, -1)}, "below its high"),
        ({"domain": (5, 6)}, "No row"),
        ({"method": "best"}, "method must be"),
        *(({"seed": seed}, "seed must be a whole number") for seed in (-1, 0.5, "0", [1], np.nan)),
        ({"method": "paper", "seed": -1}, "seed must be a whole number"),
        ({"beta": 1}, "beta must be"),
        ({"level": 1e-3}, "belong to method='paper'"),
        ({"method": "paper", "level": 0}, "level must be"),
        ({"method": "paper", "bootstraps": 2.5}, "bootstraps must be"),
        ({"method": "paper", "q": np.zeros(500)}, "Every row"),
        ({"method": "paper", "q": np.arange(20_001), "phi": np.arange(20_001)}, "at most 20,000"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(BadData, match=message):
        learn_lipschitz(**{"q": Q, "phi": Q**3, **change})
