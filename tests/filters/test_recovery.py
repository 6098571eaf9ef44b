"""The filter's last resorts, when its solvers give wrong answers or none."""

import daqp
import numpy as np
import pytest
import scipy.optimize

from tests.filters.plants import certified, double_integrator, without_projection
from tests.oracles.worst_case import boundary_states, gauge, worst_step


def answering(value, status):
    def solve(H, cost, slopes, upper, lower, **settings):
        return np.full(len(cost), value), 0.0, status, {"lam": np.zeros(len(upper))}

    return solve


def stops_at_the_first_vertex(corners, point):
    return np.eye(corners.shape[1])[0], np.linalg.norm(corners[:, 0] - point)


def runs_out_of_iterations(corners, point):
    raise RuntimeError("Maximum number of iterations reached.")


@pytest.mark.parametrize("nnls", [stops_at_the_first_vertex, runs_out_of_iterations])
def test_weights_that_do_not_give_the_state_are_not_used(nnls, monkeypatch):
    certificate, rng = certified(2, 2, False), np.random.default_rng(0)
    x, proposed = boundary_states(certificate, 40, rng), certificate.u_eq + rng.uniform(-2, 2, (40, 2))
    without_projection(monkeypatch)
    monkeypatch.setattr(daqp, "solve", answering(0.0, -4))
    monkeypatch.setattr(scipy.optimize, "nnls", nnls)
    u = certificate.filter(x, proposed)
    assert certificate.limits.contains(x, u).all()
    assert certificate.contains(worst_step(certificate, x, u)).all()


def test_with_no_solver_left_the_action_keeps_its_own_limits(monkeypatch):
    certificate = double_integrator(inputs=2)
    x = boundary_states(certificate, 20, np.random.default_rng(0))
    without_projection(monkeypatch)
    monkeypatch.setattr(daqp, "solve", answering(0.0, -4))
    monkeypatch.setattr(scipy.optimize, "nnls", runs_out_of_iterations)
    failure = scipy.optimize.OptimizeResult(success=False)
    monkeypatch.setattr(scipy.optimize, "linprog", lambda *_, **__: failure)
    assert (np.abs(certificate.filter(x, [5.0, 5.0])) <= 1).all()


def test_a_recovery_is_never_worse_than_the_policy(monkeypatch):
    certificate = double_integrator()
    x = 1.6 * boundary_states(certificate, 20, np.random.default_rng(0))
    monkeypatch.setattr(daqp, "solve", answering(0.9, 1))
    filtered, policy = (
        gauge(certificate, worst_step(certificate, x, u))
        for u in (certificate.filter(x, [1.0]), certificate.policy(x).clip(-1, 1))
    )
    assert (filtered <= policy + 1e-3).all()
