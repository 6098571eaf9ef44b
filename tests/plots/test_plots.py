"""What the pictures draw, compared with the certificate's own numbers."""

import io
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy.spatial import ConvexHull

import safe_init as si
from safe_init.evidence import ChannelEvidence, Evidence, SlopeDensity
from safe_init.plots import (
    plot_certificate,
    plot_channel,
    plot_disturbance,
    plot_safe_set,
    plot_slope_density,
)
from safe_init.plots.projections import project_by_search, project_polytope

A, B, G = np.array([[1, 0.1], [0, 1]]), np.array([[0], [0.1]]), np.array([[0], [0.1]])
X_EQ = np.array([10.0, 0.0])


@pytest.fixture(scope="module")
def certificate():
    model = si.LureModel(A, B, G, [[1, 0]], lipschitz=0.5, disturbance=[0.001, 0.002], x_eq=X_EQ)
    return si.design(model, si.Constraints.box([9, -1], [12, 1], -2, 2))


@pytest.fixture(scope="module")
def archive():
    rng = np.random.default_rng(0)
    dx, u = rng.uniform(-1, 1, (300, 2)), rng.uniform(-2, 2, (300, 1))
    following = dx @ A.T + u @ B.T + 0.4 * np.sin(dx[:, :1]) @ G.T
    following[0] += [0.005, 0.2]
    return si.Archive(X_EQ + dx, u, X_EQ + following)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def drawn(ax, label):
    (artist,) = [artist for artist in ax.get_children() if str(artist.get_label()).startswith(label)]
    return artist


def test_the_sets_are_where_the_certificate_says(certificate, archive, ax):
    plot_safe_set(certificate, archive, ax=ax)
    x = np.random.default_rng(0).uniform([8.8, -1.2], [12.2, 1.2], (4000, 2))
    inside = {name: Path(drawn(ax, name).get_xy()).contains_points(x) for name in ("safe", "ellip", "limits")}
    safe = inside["safe"] | inside["ellip"]
    assert not (safe & ~certificate.contains(x)).any()
    assert safe.sum() > 0.99 * certificate.contains(x).sum()
    assert (inside["ellip"] != certificate.in_ellipsoid(x)).sum() <= 2
    np.testing.assert_array_equal(inside["limits"], certificate.constraints.contains(x))
    np.testing.assert_array_equal(drawn(ax, "data").get_offsets(), archive.x)


@pytest.mark.parametrize("n", [3, 6])
def test_projections_of_a_known_polytope(n):
    rng = np.random.default_rng(n)
    unit = 10.0 ** rng.integers(-4, 5, n)
    shape = unit[:, None] * rng.normal(size=(n, n))  # The image of the cube |s| ≤ 1.
    H, view = np.vstack([np.linalg.inv(shape), -np.linalg.inv(shape)]), np.eye(2, n) / unit[:2, None]
    a, b = view @ shape
    area = 2 * np.abs(np.outer(a, b) - np.outer(b, a)).sum()
    searched = project_by_search(lambda x: (x @ H.T <= 1).all(axis=1), shape, view)
    assert 0.95 * area < ConvexHull(searched).volume <= area
    solved = project_polytope(H, np.ones(2 * n), view, np.full(2, -20.0), np.full(2, 20.0), unit)
    assert ConvexHull(solved).volume == pytest.approx(area, rel=0.01)


def test_a_channel_shows_phi_within_its_bound(certificate, archive, ax):
    plot_channel(certificate, archive, ax=ax)
    q, phi = drawn(ax, "data").get_offsets().T
    np.testing.assert_allclose(phi, 0.4 * np.sin(q), atol=1e-9)
    assert len(drawn(ax, "outside the model (1)").get_offsets()) == 1
    q, bound = drawn(ax, "bound").get_paths()[0].vertices.T
    np.testing.assert_allclose(np.abs(bound), 0.5 * np.abs(q) + 0.02)


def test_the_disturbance_is_what_no_channel_gives(certificate, archive, ax):
    plot_disturbance(certificate, archive, state="x0", ax=ax)
    np.testing.assert_allclose(drawn(ax, "outside").get_offsets(), [[0, 0.005]])
    assert np.abs(drawn(ax, "bound").get_paths()[0].vertices[:, 1]).max() == 0.001


def with_slopes(certificate, density):
    channels = (ChannelEvidence(2.5, density),)
    evidence = Evidence(
        **dict.fromkeys(["outside_limits", "outside_region", "checked", "unexplained", "skipped"], 0),
        method="auto",
        risk=0.01,
        drift=(0, 0),
        channels=channels,
    )
    return replace(certificate, evidence=evidence)


def test_the_level_set(certificate, ax):
    density = SlopeDensity((0.0, 1.0, 2.0, 3.0), (0.01, 0.6, 0.4, 0.01), 0.1)
    plot_slope_density(with_slopes(certificate, density), ax=ax)
    assert set(drawn(ax, "level set").get_paths()[0].vertices[:, 0]) == {1, 2}
    assert drawn(ax, "Lipschitz").get_xdata() == [2.5, 2.5]


def test_no_slopes(certificate, ax):
    plot_slope_density(with_slopes(certificate, SlopeDensity((0.0,), (0.0,), 0.0)), ax=ax)
    assert "noise" in ax.texts[0].get_text()
    with pytest.raises(si.BadData, match="no slopes"):
        plot_slope_density(certificate, ax=ax)


def test_a_thin_set_is_drawn_against_the_difference(ax):
    model = si.LureModel([[1.9, -0.9], [1, 0]], [[0.001], [0]], np.zeros((2, 0)), None, lipschitz=[])
    plot_safe_set(si.design(model, si.Constraints.box([-1, -1], [1, 1], -1, 1)), ax=ax)
    assert ax.get_ylabel() == "x1 − x0"
    assert np.ptp(drawn(ax, "ellipsoid").get_xy()[:, 1]) > 0.3 * np.ptp(ax.get_ylim())


@pytest.mark.filterwarnings("error")
def test_names_stay_text(certificate, archive):
    names = (r"cost $\notmath$", "<b>_a^\n\x1b\x00$")
    figure = plot_certificate(replace(certificate, state_names=names), archive)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert figure.axes[0].get_xlabel() == names[0]
    assert all((ax.get_xlabel() + ax.get_ylabel()).isprintable() for ax in figure.axes)


@pytest.mark.parametrize(
    ("n", "continuous", "high", "panels"),
    [(1, False, 1, 1), (5, False, 1, 3), (2, True, 1, 1), (2, False, np.inf, 1)],
)
def test_pages_without_channels_or_data(n, continuous, high, panels):
    dynamics = (-1 if continuous else 0.9) * np.eye(n)
    model = si.LureModel(dynamics, np.ones(n), np.zeros((n, 0)), None, lipschitz=[], continuous=continuous)
    figure = plot_certificate(si.design(model, si.Constraints.box(-np.ones(n), high, -1, high)))
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert len(figure.axes) == panels
    assert all(ax.get_xlim()[0] < -1 and ax.get_xlim()[1] > 0.9 for ax in figure.axes)


def test_bad_arguments(certificate, ax):
    for draw, cause in [
        (lambda: plot_safe_set(certificate, states=(0, "speed"), ax=ax), "no state 'speed'"),
        (lambda: plot_safe_set(certificate, states=(1, 1), ax=ax), "two different states"),
        (lambda: plot_channel(certificate, channel=1, ax=ax), "no channel 1"),
        (lambda: plot_channel(certificate, si.Archive([0], [0], [0]), ax=ax), "the archive has 1 states"),
    ]:
        with pytest.raises(si.BadData, match=cause):
            draw()
