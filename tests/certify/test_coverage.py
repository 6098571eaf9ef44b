"""The covered region stays out of the places that a log avoided, down to their last corner."""

import numpy as np
import pytest

import safe_init as si
from benchmarks.random_plants import draw


def points_of_the_region(archive, limits):
    """The region depends on x and u alone, so a plain plant stands in for the true one."""
    region = si.certify(si.Archive(archive.x, archive.u, archive.x / 2), limits).model.region
    z = np.random.default_rng(0).uniform(*limits.bounds(), (200_000, archive.n_states + archive.n_inputs))
    return z[region.contains(*np.hsplit(z, [archive.n_states]))]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param("corner", 8, id="the tip of a corner"),
        pytest.param("corner", 15, id="another tip"),
        pytest.param("corner", 131, id="a corner too small to hold a large ball"),
        pytest.param("corner", 162, id="the same in four states"),
        pytest.param("curved law", 23, id="a law that the fit gets wrong at the edges"),
        pytest.param("curved law", 7, id="a law of three states"),
    ],
)
def test_no_part_of_a_trap_is_in_the_region(kind, seed):
    case, archive, _ = draw(seed, kind)
    inside = points_of_the_region(archive, case.constraints)
    assert len(inside) > 5000
    assert case.depth(inside).max() <= 0


def test_dither_that_narrows_with_the_state_covers_only_its_own_band():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 1))

    def law(x):
        return 0.3 * np.sin(2 * x)

    def width(x):
        return np.where(np.abs(x - 0.6) < 0.1, 0.1, 0.35)

    u = law(x) + width(x) * rng.uniform(-1, 1, x.shape)
    x, u = points_of_the_region(si.Archive(x, u, x), si.Constraints.box(-1, 1, -1, 1)).T
    assert (np.abs(u - law(x)) <= width(x) + 0.02).all()
    assert x.max() > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_evenly_spread_rows_cover_nearly_all_of_the_limits(seed):
    z = np.random.default_rng(seed).uniform(-1, 1, (2000, 4))
    limits = si.Constraints.box([-1] * 3, [1] * 3, -1, 1)
    assert len(points_of_the_region(si.Archive(z[:, :3], z[:, 3], z[:, :3]), limits)) > 0.97 * 200_000


def test_a_smaller_region_keeps_clear_of_a_gap_that_it_holds_only_part_of():
    case, archive, prior = draw(2000, "hole")
    certificate = si.certify(archive, case.constraints, prior=prior)
    assert any("smaller than what the rows cover" in note for note in certificate.evidence.notes)
    z = np.random.default_rng(0).uniform(case.low, case.high, (200_000, 4))
    assert case.depth(z[certificate.limits.contains(z[:, :3], z[:, 3:])]).max() <= 0
