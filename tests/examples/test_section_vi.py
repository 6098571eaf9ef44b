"""The reference figures come from an independent reproduction in NumPy and cvxpy."""

import re

import numpy as np
import pytest

import safe_init as si
from examples import paper_section_vi as paper
from safe_init.learning.lipschitz.level_set import cross_validate, largest_slopes

SHARES = {
    0.0: (0.116, 0.332, 0.444, 0.465),
    1.1812: (0.041, 0.131, 0.350, 0.432),
    1.21: (0.038, 0.126, 0.340, 0.427),
}


@pytest.mark.parametrize("lipschitz", SHARES)
def test_theorem_3_volumes(lipschitz):
    shares = [paper.volume_share(paper.design(lipschitz, alpha)) for alpha in paper.ALPHAS]
    assert shares == pytest.approx(SHARES[lipschitz], abs=0.0015)


def test_the_gain():
    assert paper.design(1.21, 0.95).K[0] == pytest.approx([-2.84, -2.33, -0.89], abs=0.02)


def test_the_largest_slope_plus_one_leaves_almost_nothing():
    assert paper.volume_share(paper.design(2.18, 0.99)) < 0.001
    assert paper.volume_share(paper.design(2.18, 0.999)) == pytest.approx(0.0045, abs=0.0005)


@pytest.mark.parametrize(
    ("lipschitz", "alpha", "smallest"), [(1.1812, 0.5, 0.74), (1.21, 0.5, 0.745), (2.18, 0.95, 0.97)]
)
def test_too_fast_a_rate_is_refused_with_the_smallest_that_works(lipschitz, alpha, smallest):
    with pytest.raises(si.NotCertifiable, match="smallest alpha that works") as refusal:
        paper.design(lipschitz, alpha)
    named = float(re.search(r"works is about (\d\.\d+)", str(refusal.value))[1])
    assert named == pytest.approx(smallest, abs=0.01)
    assert paper.design(lipschitz, named).alpha == named


def test_algorithm_1():
    estimates = [paper.estimate(paper.uniform_archive(seed), seed=seed) for seed in range(30)]
    assert min(estimates) >= paper.TRUE_CONSTANT
    assert np.median(estimates) == pytest.approx(1.25, abs=0.02)


def test_the_gaussian_bandwidth():
    rng, tried = np.random.default_rng(0), np.geomspace(0.004, 0.4, 25)
    slopes = [largest_slopes(*paper.samples(paper.uniform_archive(seed))) for seed in range(15)]
    bandwidths = [cross_validate(sample, ["gaussian"], tried, rng)[1] for sample in slopes]
    assert np.median(bandwidths) == pytest.approx(0.018, abs=0.005)


@pytest.mark.parametrize(("lipschitz", "alpha"), [(1.21, 0.95), (0.0, 0.7), (0.0, 0.999)])
def test_the_true_plant_keeps_its_limits_even_if_the_nonlinearity_is_ignored(lipschitz, alpha):
    certificate = paper.design(lipschitz, alpha)
    edge = paper.starts(certificate, 2000, on_edge=True)
    assert np.einsum("ni,ij,nj->n", edge, certificate.P, edge) == pytest.approx(1)
    assert paper.violations(*paper.trajectories(certificate, edge)) == 0
    assert paper.violations(*paper.trajectories(certificate, 1.3 * edge)) > 0


def test_the_example_runs(tmp_path, capsys):
    paper.main(tmp_path)
    printed = capsys.readouterr().out
    assert "Cq = [[0.0, 0.0, 1.0]]" in printed
    assert "and 0 of 100 runs break a limit" in printed
    assert "alpha = 0.5 is too fast" in printed
    assert (tmp_path / "paper_figure_1.png").read_bytes().startswith(b"\x89PNG")
