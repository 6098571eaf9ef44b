"""`Certificate.explains` against a linear program."""

from dataclasses import replace

import daqp
import numpy as np
import pytest
from scipy.optimize import linprog

import safe_init as si
from tests.filters.plants import double_integrator


def with_channels(n, k, w):
    """A stand-in: `explains` reads only the model and the sizes, so nothing is designed."""
    rng = np.random.default_rng([n, k])
    model = si.LureModel(
        rng.normal(size=(n, n)) / n,
        rng.normal(size=(n, 2)),
        rng.normal(size=(n, k)) * (rng.random((n, k)) < 0.8),
        [rng.normal(size=(2, n)) for _ in range(k)],
        [rng.normal(size=(2, 2)) for _ in range(k)],
        lipschitz=0.05,
        disturbance=w * rng.random(n),
        x_eq=rng.normal(size=n),
    )
    return replace(
        double_integrator(enlarge=False),
        model=model,
        constraints=si.Constraints.box(model.x_eq - 1, model.x_eq + 1, [-1, -1], [1, 1]),
        sensor_error=0,
        K=np.zeros((2, n)),
        P=np.eye(n),
        channel_multipliers=1,
        disturbance_multipliers=0,
        state_names=(),
        action_names=(),
    )


def furthest_multiple(model, x, u, direction):
    """The largest t for which t × direction is some G φ + w."""
    lengths = np.r_[model.channel_bounds(x, u), model.disturbance]
    equation = np.column_stack([model.G, np.eye(len(x)), -direction])
    bounds = [*zip(-lengths, lengths, strict=True), (0, None)]
    return linprog(-np.eye(len(bounds))[-1], A_eq=equation, b_eq=np.zeros(len(x)), bounds=bounds).x[-1]


@pytest.mark.parametrize(
    ("n", "k"), [(1, 1), (2, 0), (3, 1), (3, 3), (2, 4), (6, 3), (9, 6), (20, 10), (7, 9)]
)
def test_the_boundary_is_the_zonotope_s(n, k):
    certificate, rng = with_channels(n, k, w=0.05), np.random.default_rng(0)
    model = certificate.model
    x, u = model.x_eq + rng.uniform(-1, 1, (15, n)), rng.uniform(-1, 1, (15, 2))
    directions = rng.normal(size=(15, k)) @ model.G.T + rng.normal(size=(15, n)) * model.disturbance
    edge = np.array([furthest_multiple(model, *row) * row[2] for row in zip(x, u, directions, strict=True)])
    for multiple, expected in ((0.998, True), (1.002, False)):
        x_next = model.predict(x, u) + multiple * edge
        assert certificate.explains(x, u, x_next).tolist() == [expected] * 15
        assert certificate.explains(x[:3], u[:3], x_next[:3]).tolist() == [expected] * 3
        assert certificate.explains(x[0], u[0], x_next[0]) == expected


@pytest.mark.parametrize("status", [1, 2, -4], ids=["lies", "relaxes a constraint", "gives up"])
def test_a_failing_solver_changes_no_verdict(status, monkeypatch):
    calls = []

    def broken(H, cost, *_, **settings):
        calls.append(status)
        return np.zeros(len(cost)), 0.0, status, {}

    monkeypatch.setattr(daqp, "solve", broken)
    test_the_boundary_is_the_zonotope_s(7, 9)
    assert calls


@pytest.mark.parametrize(("n", "k"), [(3, 1), (20, 10)])
def test_without_a_disturbance_only_rounding_is_forgiven(n, k):
    certificate, rng = with_channels(n, k, w=0), np.random.default_rng(0)
    model = certificate.model
    x, u = model.x_eq + rng.uniform(-1, 1, (2000, n)), rng.uniform(-1, 1, (2000, 2))
    x_next = (
        model.predict(x, u) + model.channel_bounds(x, u) * rng.choice([-1, 0.3, 1], (2000, k)) @ model.G.T
    )
    assert certificate.explains(*(part.astype(np.float32) for part in (x, u, x_next))).all()
    aside = np.linalg.svd(model.G)[0][:, -1]
    assert not certificate.explains(x, u, x_next + 1e-4 * aside).any()


@pytest.mark.parametrize(("n", "k"), [(3, 1), (20, 10)])
@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e308])
def test_a_step_that_is_not_finite_is_not_explained(n, k, wild):
    certificate = with_channels(n, k, w=0.05)
    step = [certificate.x_eq, np.zeros(2), certificate.x_eq]
    assert certificate.explains(*step)
    for i in range(3):
        assert not certificate.explains(*step[:i], step[i] + wild, *step[i + 1 :])
