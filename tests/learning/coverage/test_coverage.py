"""The covered region stays out of the places that a log avoided, down to their last corner."""

from functools import cache

import numpy as np
import pytest

import safe_init as si
from tests.oracles.random_plants import draw


def points_of_the_region(archive, limits):
    """The region depends on x and u alone, so a plain plant stands in for the true one."""
    region = si.certify(si.Archive(archive.x, archive.u, archive.x / 2), limits).model.region
    z = np.random.default_rng(0).uniform(*limits.bounds(), (200_000, archive.n_states + archive.n_inputs))
    return z[region.contains(*np.hsplit(z, [archive.n_states]))]


def uniform(columns, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (2000, columns))


def certified_points(z):
    limits = si.Constraints.box([-1] * (z.shape[1] - 1), 1, -1, 1)
    return points_of_the_region(si.Archive(z[:, :-1], z[:, -1], z[:, :-1]), limits)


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
    assert len(certified_points(uniform(4, seed))) > 0.97 * 200_000


def test_a_smaller_region_keeps_clear_of_a_gap_that_it_holds_only_part_of():
    case, archive, prior = draw(2000, "hole")
    certificate = si.certify(archive, case.constraints, prior=prior)
    assert any("smaller than what the rows cover" in note for note in certificate.evidence.notes)
    z = np.random.default_rng(0).uniform(case.low, case.high, (200_000, 4))
    assert case.depth(z[certificate.limits.contains(z[:, :3], z[:, 3:])]).max() <= 0


def test_a_thin_orthant_is_cut_off():
    def avoided(z):
        return (z > [-0.5, -0.5, 0.74]).all(axis=1)

    z = uniform(3)
    assert not avoided(certified_points(z[~avoided(z)])).any()


def test_no_smaller_region_is_certified_around_an_operating_point_in_a_gap():
    z = uniform(3)
    with pytest.raises(si.NotEnoughData, match="lies in a gap"):
        certified_points(z[np.abs(z[:, 0] - 0.01) > 0.02])


def faint_waves(s):
    return 0.15 * np.sin(5 * s), 0.6


def growing_dither(s):
    return -0.3 * s, 0.05 + 0.4 * np.abs(s)


@cache
def untried_share(law):
    """`law` gives the mean and the half-width of the actions, along an oblique direction."""
    z = uniform(5)
    mean, width = law(z[:, :4].sum(axis=1) / 2)
    inside = certified_points(np.c_[z[:, :4], mean + width * z[:, 4]])
    mean, width = law(inside[:, :4].sum(axis=1) / 2)
    return (np.abs(inside[:, 4] - mean) > width).mean()


@pytest.mark.parametrize(
    "law",
    [faint_waves, pytest.param(growing_dither, marks=pytest.mark.xfail(reason="Dents at the waist remain."))],
)
def test_an_uneven_edge_of_the_tried_actions_leaves_no_more_than_a_small_gap(law):
    assert untried_share(law) < 0.02


def test_a_dither_that_vanishes_at_rest_leaves_no_more_untried_than_the_docs_say():
    assert untried_share(growing_dither) < 0.04
