"""`Certificate.filter` against a second solver, and against the worst that the model allows."""

from dataclasses import replace
from functools import partial

import daqp
import numpy as np
import pytest

import safe_init as si
from tests.filters.plants import certified, double_integrator, without_projection
from tests.filters.reference import Reference
from tests.oracles.worst_case import AGENTS, boundary_states, gauge, roll_out, worst_step

# States, inputs, whether q holds u, whether the safe set is more than the ellipsoid, and the longest q.
KINDS = [
    (1, 1, True, True),
    (2, 1, False, True),
    (2, 1, True, True),
    (2, 2, False, True),
    (2, 2, True, True),
    (2, 3, True, True),
    (3, 4, False, True),
    (3, 4, True, True),
    (3, 1, True, True, 1),
    (3, 2, True, True, 1),
    (2, 4, True, True, 1),
    (7, 1, False, True),
    (7, 3, True, True),
    (3, 1, True, False),
    (4, 3, True, False),
]


@pytest.fixture(params=KINDS, ids=str)
def certificate(request):
    return certified(*request.param)


def trials(certificate, count, spread=1.5):
    rng = np.random.default_rng(0)
    x = boundary_states(certificate, count, rng)
    x[::2] = certificate.x_eq + 0.9 * (x[::2] - certificate.x_eq)
    return x, certificate.u_eq + rng.uniform(-spread, spread, (count, certificate.model.n_inputs))


def assert_safe(certificate, x, u):
    for action in (u, u.astype(np.float32).astype(float)):
        assert certificate.limits.contains(x, action).all()
        assert certificate.contains(worst_step(certificate, x, action)).all()


def test_the_action_is_the_nearest_safe_one(certificate):
    x, proposed = trials(certificate, 16)
    whole, ellipsoid = Reference(certificate), Reference(replace(certificate, polytope=None))
    for state, proposal, action in zip(x, proposed, certificate.filter(x, proposed), strict=True):
        references = [whole, ellipsoid] if certificate.in_ellipsoid(state) else [whole]
        answers = [answer for each in references if (answer := each.nearest(state, proposal)) is not None]
        nearest = min(answers, key=lambda answer: np.linalg.norm(answer - proposal))
        assert action == pytest.approx(nearest, abs=2e-3)


@pytest.mark.parametrize("agent", AGENTS)
def test_no_agent_escapes_under_the_worst_disturbance(certificate, agent):
    tally = roll_out(certificate, partial(worst_step, certificate), agent, copies=10, steps=30)
    assert tally.interventions > 0
    assert (tally.violations, tally.escapes, tally.unexplained) == (0, 0, 0)


def test_safe_actions_pass_bit_for_bit(certificate):
    x, proposed = trials(certificate, 60)
    safe = certificate.filter(x, proposed)
    assert np.array_equal(certificate.filter(x, safe), safe)
    x = (
        certificate.x_eq
        + (x - certificate.x_eq) / np.sqrt(2 * gauge(replace(certificate, polytope=None), x) ** 2)[:, None]
    )
    assert np.array_equal(certificate.filter(x, certificate.policy(x)), certificate.policy(x))


@pytest.mark.parametrize("count", [6, 30])
def test_single_calls_agree_with_a_batch_in_any_order(certificate, count):
    x, proposed = trials(certificate, count)
    x[:4] += 5
    singles = [certificate.filter(a, b) for a, b in zip(x[::-1], proposed[::-1], strict=True)]
    assert np.array_equal(singles[::-1], certificate.filter(x, proposed))
    assert [certificate.contains(state) for state in x] == certificate.contains(x).tolist()


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 1e308, -1e30, 1e7])
def test_wild_proposals_give_safe_actions(certificate, wild):
    x, proposed = trials(certificate, 8)
    proposed[:4], proposed[4:, 0] = wild, wild
    assert_safe(certificate, x, certificate.filter(x, proposed))
    assert_safe(certificate, x[:1], certificate.filter(x[0], proposed[0])[None])


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e308, 1e9])
def test_wild_states_are_outside_and_get_an_action_within_the_limits(certificate, wild):
    x = certificate.x_eq.copy()
    x[0] = wild
    action = certificate.filter(x, certificate.u_eq + 3)
    assert np.isfinite(action).all()
    assert not certificate.contains(x)
    alone = ~certificate.limits.C.any(axis=1)
    assert (certificate.limits.slack(certificate.x_eq, action)[alone] >= 0).all()


@pytest.mark.parametrize(
    "kind", [(2, 2, False, True), (2, 2, True, True), (7, 3, True, True), (4, 3, True, False)]
)
@pytest.mark.parametrize("status", [-4, 1], ids=["gives up", "lies"])
def test_a_failing_solver_leaves_the_action_safe(kind, status, monkeypatch):
    def broken(H, cost, slopes, upper, lower, **settings):
        return np.full(len(cost), 0.9), 0.0, status, {"lam": np.zeros(len(upper))}

    certificate = certified(*kind)
    x, proposed = trials(certificate, 20)
    without_projection(monkeypatch)
    monkeypatch.setattr(daqp, "solve", broken)
    assert_safe(certificate, x, certificate.filter(x, proposed))
    far = certificate.filter(x + 50, proposed)
    assert (certificate.limits.slack(x, far)[:, ~certificate.limits.C.any(axis=1)] >= 0).all()


@pytest.mark.parametrize("inputs", [1, 2])
def test_outside_the_safe_set_the_action_recovers_best(inputs):
    certificate = double_integrator(inputs=inputs)
    reference = Reference(certificate)
    for x in 1.6 * boundary_states(certificate, 10, np.random.default_rng(0)):
        action = certificate.filter(x, np.ones(inputs))
        assert (np.abs(action) <= 1).all()
        assert reference.level_at(x, action) <= max(reference.lowest_level(x, -1, 1), 1) + 1e-4


def test_an_agent_that_pushes_outwards_is_still_brought_back():
    certificate = double_integrator()
    x = 1.5 * boundary_states(certificate, 20, np.random.default_rng(0))
    for _ in range(80):
        x = certificate.model.predict(x, certificate.filter(x, np.sign(x[:, :1])))
    assert certificate.contains(x).all()


def test_the_closed_form_of_a_scalar_plant():
    model = si.LureModel(1.2, 0.5, 0.1, 1, lipschitz=1, disturbance=0.05)
    certificate = si.design(model, si.Constraints.box(-5, 5, -1, 1))
    # 1.3 x − 0.5 + 0.05 ≤ x at the edge, and from x = 1, 1.3 + 0.5 u + 0.05 must stay within it.
    assert certificate.contains([[1.495], [-1.495], [1.5001]]).tolist() == [True, True, False]
    assert certificate.filter(1.0, 1.0) == pytest.approx(0.3, abs=1e-2)


@pytest.mark.parametrize("inputs", [1, 2])
def test_a_safe_action_on_its_bound_passes(inputs):
    certificate = double_integrator(inputs=inputs)
    assert certificate.filter([0, 0], np.ones(inputs)).tolist() == [1.0] * inputs
    assert certificate.filter([0, 0], np.full(inputs, -np.inf)).tolist() == [-1.0] * inputs


@pytest.mark.parametrize("inputs", [1, 2])
@pytest.mark.parametrize("enlarge", [True, False])
@pytest.mark.parametrize(("x_eq", "u_eq", "u_max"), [(0, 0, 0.1), (0, 1e5 + 0.1, 1), (300.1, -3000.3, 0.7)])
def test_float32_never_carries_the_plant_out(inputs, enlarge, x_eq, u_eq, u_max):
    certificate = double_integrator(inputs=inputs, x_eq=x_eq, u_eq=u_eq, u_max=u_max, enlarge=enlarge)
    tally = roll_out(certificate, partial(worst_step, certificate), "worst-case", copies=8, steps=100)
    assert (tally.violations, tally.escapes, tally.unexplained) == (0, 0, 0)


def test_batches_broadcast_and_inputs_are_left_alone():
    certificate = double_integrator()
    proposed = np.array([0.25])
    assert certificate.filter(np.zeros((3, 4, 2)), proposed).shape == (3, 4, 1)
    assert certificate.filter(np.zeros((0, 2)), np.zeros((0, 1))).shape == (0, 1)
    assert certificate.contains(np.zeros((3, 4, 2))).shape == (3, 4)
    assert not np.shares_memory(certificate.filter([0, 0], proposed), proposed)
    assert certificate.filter(np.zeros(2, np.float32), np.zeros(1, np.float32)).dtype == np.float64


def test_wrong_shapes_are_named():
    with pytest.raises(si.BadData, match="x must have 2 entries"):
        double_integrator().filter([0, 0, 0], [0])
    with pytest.raises(si.BadData, match="do not match"):
        double_integrator().filter(np.zeros((3, 2)), np.zeros((4, 1)))


def test_a_continuous_certificate_has_no_filter():
    model = si.LureModel(1, 1, 0.1, 1, lipschitz=1, continuous=True)
    certificate = si.design(model, si.Constraints.box(-1, 1, -3, 3), alpha=0.5)
    assert certificate.contains([0.5])
    assert certificate.explains([0.5], [0], [0.54])
    with pytest.raises(si.BadData, match="continuous-time certificate has no filter"):
        certificate.filter([0], [0])
