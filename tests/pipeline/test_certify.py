"""What `certify` learns, where it stops, and what it says when it refuses. The plant is a known pendulum."""

import re

import numpy as np
import pytest

import safe_init as si
from tests.oracles.noisy_pendulum import LIMITS, noisy_log, swing

A, B, G = [[1, 0.1], [0, 1]], [0, 0.1], [0, 0.1]
DECLARED = si.Prior(A, B, G, Cq=[1, 0])


def sample(rows=1500, reach=(1, 1, 2)):
    z = np.random.default_rng(0).uniform(-1, 1, (rows, 3)) * reach
    return z[:, :2], z[:, 2:]


def log(x, u, step=swing):
    return si.Archive(x, u, step(x, u), state_names=["angle", "speed"], action_names=["torque"])


def assert_holds_in_region(certificate, step=swing):
    """The true plant fits the model at fresh points throughout the certified region."""
    low, high = certificate.limits.bounds()
    x, u = np.hsplit(np.random.default_rng(1).uniform(low, high, (30_000, 3)), [2])
    inside = certificate.limits.contains(x, u)
    assert inside.sum() > 300
    assert certificate.explains(x[inside], u[inside], step(x[inside], u[inside])).all()


@pytest.mark.parametrize("prior", [None, si.Prior(A, B, G), DECLARED, si.Prior(G=G), si.Prior(Cq=[1, 0])])
def test_any_part_of_a_prior_gives_the_true_structure(prior):
    certificate = si.certify(log(*sample()), LIMITS, prior=prior)
    model, (channel,) = certificate.model, certificate.evidence.channels
    assert model.Cq[0].tolist() == [[1, 0]]
    assert not model.Dq[0].any()
    np.testing.assert_allclose(model.B[:, 0], B, atol=1e-5)
    # sin(1.5 q) / q runs from sin 1.5 to 1.5, and the sector is half that range about the middle.
    assert model.G[1, 0] * model.lipschitz[0] == pytest.approx(0.05 * (1.5 - np.sin(1.5)), rel=0.1)
    steepest = model.A[1, 0] - 0.15 * np.cos(1.5)
    assert steepest <= model.G[1, 0] * channel.lipschitz <= 1.25 * steepest
    assert_holds_in_region(certificate)
    assert certificate.evidence.rows == 1500


def test_a_dense_g_and_an_argument_that_includes_the_input_are_learned():
    def step(x, u):
        return x @ np.transpose(A) + u * B + np.tanh(x[:, :1] - 0.5 * u) * [0.02, 0.05]

    model = si.certify(log(*sample(), step), LIMITS).model
    np.testing.assert_allclose(model.G, [[0.4], [1]], rtol=1e-3)
    np.testing.assert_allclose(np.c_[model.Cq[0], model.Dq[0]], [[1, 0, -0.5]], atol=0.01)


@pytest.mark.parametrize(
    "prior", [si.Prior(np.eye(2), B, G, [1, 0]), si.Prior(A, B, [1, 0], [1, 0]), si.Prior(A, B, G, [0, 1])]
)
def test_a_wrong_prior_is_noticed_and_nothing_is_dropped(prior):
    certificate = si.certify(log(*sample(reach=(1, 1, 1))), LIMITS, prior=prior)
    assert "contradicts the declared structure" in str(certificate)
    assert certificate.limits.bounds()[1][2] <= 1
    assert_holds_in_region(certificate)


def test_only_a_complete_prior_frees_the_other_coordinates():
    archive = log(*sample(reach=(0.6, 0.3, 1)))
    np.testing.assert_allclose(
        si.certify(archive, LIMITS, prior=DECLARED).limits.bounds()[1], [0.6, 1, 2], rtol=0.01
    )
    np.testing.assert_allclose(
        si.certify(archive, LIMITS, prior=si.Prior(A, B, G)).limits.bounds()[1], [0.6, 0.3, 1], rtol=0.01
    )


@pytest.mark.parametrize("prior", [None, DECLARED])
def test_infinite_limits_are_bounded_by_the_data(prior):
    limits = si.Constraints.box([-1, -np.inf], [1, np.inf], -np.inf, np.inf)
    bounds = si.certify(log(*sample(reach=(1, 3, 4))), limits, prior=prior).limits.bounds()
    np.testing.assert_allclose(bounds, [[-1, -3, -4], [1, 3, 4]], rtol=0.01)


@pytest.mark.parametrize("prior", [None, DECLARED])
def test_the_region_ends_at_a_gap(prior):
    x, u = sample(2000)
    seen = (x[:, 0] < 0.4) | (x[:, 0] > 0.5)
    certificate = si.certify(log(x[seen], u[seen]), LIMITS, prior=prior)
    assert 0.39 < certificate.limits.bounds()[1][0] <= 0.4
    assert certificate.evidence.outside_region >= (x[:, 0] > 0.5).sum()


def test_a_dithered_feedback_log_certifies_only_its_band():
    x, dither = sample(2000, reach=(0.5, 0.5, 0.2))
    law = np.array([[-2.5], [-1.5]])
    certificate = si.certify(log(x, x @ law + dither), LIMITS)
    states = x[certificate.contains(x)]
    assert len(states) > 500
    for proposal in (-2.0, 2.0):
        assert (
            np.abs(certificate.filter(states, np.full((len(states), 1), proposal)) - states @ law).max()
            < 0.22
        )


def test_a_grid_of_samples_is_not_full_of_gaps():
    levels = [np.linspace(-1, 1, count) for count in (11, 11, 21)]
    z = np.stack(np.meshgrid(*levels), axis=-1).reshape(-1, 3) * [1, 1, 2]
    certificate = si.certify(log(z[:, :2], z[:, 2:]), LIMITS)
    assert certificate.evidence.outside_region == 0
    assert_holds_in_region(certificate)


def test_a_smaller_region_is_found_where_the_whole_is_too_steep():
    def step(x, u):
        return x * [0.9, 1] + u * B + x[:, :1] ** 3 * [1.0, 0]

    certificate = si.certify(log(*sample(3000), step), LIMITS)
    # The angle has no input, and decays only where 0.9 + angle² < 1.
    assert 0.15 < certificate.limits.bounds()[1][0] < np.sqrt(0.1)
    assert certificate.limits.bounds()[1][1] > 0.9
    assert_holds_in_region(certificate, step)


def test_the_input_that_holds_a_state_is_found():
    certificate = si.certify(log(*sample()), LIMITS, x_eq=[0.3, 0])
    assert certificate.u_eq[0] == pytest.approx(-np.sin(0.45), abs=1e-4)
    assert_holds_in_region(certificate)


def test_auto_finds_the_rest_point_nearest_the_middle():
    limits = si.Constraints.box([-0.2, -0.8], [1, 1], -2, 2)
    certificate = si.certify(log(*sample(2500)), limits, x_eq="auto")
    angles = np.linspace(0, 1, 10_001)
    nearest = angles[np.hypot((angles - 0.4) / 0.6, np.sin(1.5 * angles) / 2).argmin()]
    np.testing.assert_allclose(certificate.x_eq, [nearest, 0], atol=0.01)


def test_a_small_offset_is_bounded_and_reported():
    def step(x, u):
        return swing(x, u) + np.array([0.002, 0])

    certificate = si.certify(log(*sample(), step), LIMITS)
    assert certificate.evidence.drift[0] == pytest.approx(0.002, rel=0.01)
    assert "drift" in str(certificate)
    assert_holds_in_region(certificate, step)


def test_a_point_far_from_rest_is_refused_with_the_nearest_rest_point():
    with pytest.raises(si.NotCertifiable, match=r"far from rest.*rest point is angle = 0, speed = 0, torque"):
        si.certify(log(*sample()), LIMITS, x_eq=[0, 0.5])


@pytest.mark.parametrize("rows", [[17, 803], list(range(5, 1500, 10))])
def test_rows_that_span_a_reset_are_named(rows):
    x, u = sample()
    x_next = swing(x, u)
    x_next[rows] = np.random.default_rng(2).uniform(-1, 1, (len(rows), 2))
    with pytest.raises(si.BadData, match=f"rows {rows[0]}, {rows[1]}.*reset"):
        si.certify(si.Archive(x, u, x_next), LIMITS)


def test_copies_of_rows_do_not_lower_the_risk():
    archive = noisy_log(600, "Gaussian", "process", 0)
    assert si.certify(archive + archive + archive, LIMITS).risk == si.certify(archive, LIMITS).risk


def test_a_noisy_refusal_names_a_risk_that_works():
    archive = noisy_log(3000, "Student's t, 3", "process", 0, size=0.02)
    with pytest.raises(si.NotCertifiable, match="noise is too large") as refusal:
        si.certify(archive, LIMITS)
    risk = float(re.search(r"risk=([\d.e-]+) could be met", str(refusal.value))[1])
    assert si.certify(archive, LIMITS, risk=risk).risk <= risk


def test_the_papers_method_says_what_it_ignores():
    certificate = si.certify(log(*sample(400)), LIMITS, prior=DECLARED, method="paper")
    assert certificate.risk is None
    assert 1.5 <= certificate.model.lipschitz[0] < 1.7
    assert "rules of the default method were not applied" in str(certificate)


def test_the_same_seed_gives_the_same_certificate_and_it_survives_a_file(tmp_path):
    first, second = (si.certify(noisy_log(600, "Gaussian", "process", 0), LIMITS) for _ in range(2))
    first.save(tmp_path / "certificate.json")
    loaded = si.Certificate.load(tmp_path / "certificate.json")
    assert str(loaded) == str(second)
    assert loaded.evidence == second.evidence
    np.testing.assert_array_equal(loaded.P, second.P)


X, U = sample(600)
FAR = np.hypot(*X.T) > 0.4


@pytest.mark.parametrize(
    ("archive", "options", "error", "cause"),
    [
        (log(X, U)[:0], {}, si.BadData, "empty"),
        (log(X, U)[:30], {}, si.NotEnoughData, "Too few rows.*30"),
        (log(X + 5, U), {}, si.NotEnoughData, "0 lie inside the constraints"),
        (log(X, 0 * U), {}, si.NotEnoughData, "torque never changes"),
        (log(X, -X[:, 1:]), {}, si.NotEnoughData, "columns speed, torque are tied"),
        (log(X, np.sign(U)), {}, si.NotEnoughData, "torque takes only 2 values"),
        (log(X, np.round(2 * U) / 2), {}, si.NotEnoughData, "only 9 values.*at least 20"),
        (log(X, U), {"seed": -1}, si.BadData, "seed must be"),
        (log(X[FAR], U[FAR]), {}, si.NotEnoughData, "operating point lies in a gap"),
        (log(np.abs(X) * 0.8 + [0.1, -0.4], U), {}, si.NotCertifiable, "one side .* in angle"),
        (log(X, U), {"risk": 1e-4}, si.NotEnoughData, "too short to show risk=0.0001"),
        (log(X, U), {"x_eq": [2, 0]}, si.BadData, "operating point.*outside the limit angle <= 1"),
        (log(X, U), {"u_eq": 3}, si.BadData, "outside the limit torque <= 2"),
        (log(X, U), {"sensor_error": 1.5}, si.BadData, "sensor error"),
        (log(X, U), {"x_eq": [0, 0, 0]}, si.BadData, r"x_eq must have shape \(2,\)"),
        (log(X, U), {"x_eq": [np.nan, 0]}, si.BadData, "x_eq holds NaN"),
        (log(X, U), {"x_eq": "middle"}, si.BadData, "'auto'"),
        (log(X, U), {"prior": si.Prior(A=np.eye(3))}, si.BadData, "prior's A must have shape"),
        (log(X, U), {"method": "best"}, si.BadData, "method must be"),
        (log(X, U), {"risk": 2}, si.BadData, "risk must be"),
        (log(X, U, lambda x, u: x * [1.1, 1] + u * B), {}, si.NotCertifiable, "1.1, mostly in angle"),
        (si.Archive(X[:, :1], U, X[:, :1]), {}, si.BadData, "the archive has 1 states"),
        (si.Archive(np.ones((5, 50)), U[:5], np.ones((5, 50))), {}, si.BadData, "limit of 40 states"),
        ((X, U, X), {}, si.BadData, "must be a safe_init.Archive"),
    ],
)
def test_a_refusal_names_its_cause(archive, options, error, cause):
    with pytest.raises(error, match=cause):
        si.certify(archive, LIMITS, **options)


def test_an_archive_past_the_size_limit_is_refused():
    column = np.zeros((5_000_001, 1))
    with pytest.raises(si.BadData, match="past the limit of 5,000,000"):
        si.certify(si.Archive(column, column, column), si.Constraints.box(-1, 1, -1, 1))


def test_the_reported_constant_covers_a_narrow_peak_under_noise():
    rng = np.random.default_rng(0)
    for _ in range(4):
        x, u = rng.uniform(-1, 1, (2, 500))
        x_next = 0.8 * x + 0.3 * u + 0.01 * np.tanh(30 * (x - 0.6)) + rng.normal(0, 0.001, 500)
        certificate = si.certify(si.Archive(x, u, x_next), si.Constraints.box(-1, 1, -1, 1))
        assert certificate.evidence.channels[0].lipschitz >= 0.8 + 0.3 - certificate.model.A[0, 0]
