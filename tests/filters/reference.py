"""The filter's two problems in cvxpy, written from the model's definition."""

import warnings

import cvxpy as cp
import numpy as np


class Reference:
    def __init__(self, certificate):
        model, limits = certificate.model, certificate.limits
        self.x, self.proposal = cp.Parameter(model.n_states), cp.Parameter(model.n_inputs)
        self.u = cp.Variable(model.n_inputs)
        dx, du = self.x - model.x_eq, self.u - model.u_eq
        centre = model.A @ dx + model.B @ du
        bounds = [
            L * cp.norm(C @ dx + D @ du) for L, C, D in zip(model.lipschitz, model.Cq, model.Dq, strict=True)
        ]
        if certificate.polytope is None:
            self.level = _ellipsoid_level(certificate, centre, bounds)
        else:
            H = certificate.polytope.H
            spread = sum(np.abs(H @ G) * bound for G, bound in zip(model.G.T, bounds, strict=True))
            self.level = cp.max(H @ centre + spread + np.abs(H) @ model.disturbance)
        acts = limits.D.any(axis=1)
        kept = limits.C[acts] @ self.x + limits.D[acts] @ self.u <= limits.b[acts]
        self.projection = cp.Problem(cp.Minimize(cp.norm(self.u - self.proposal)), [self.level <= 1, kept])

    def nearest(self, x, proposal):
        self.x.value, self.proposal.value = x, proposal
        return self._solve(self.projection)

    def lowest_level(self, x, low, high):
        self.x.value = x
        return self.level_at(
            x, self._solve(cp.Problem(cp.Minimize(self.level), [low <= self.u, self.u <= high]))
        )

    def level_at(self, x, u):
        self.x.value, self.u.value = x, u
        return self.level.value

    def _solve(self, problem):
        with warnings.catch_warnings(action="ignore"):
            problem.solve(solver="CLARABEL")
        return self.u.value


def _ellipsoid_level(certificate, centre, bounds):
    model, weights, mu = (
        certificate.model,
        certificate.channel_multipliers,
        certificate.disturbance_multipliers,
    )
    M = np.linalg.inv(certificate.P) - (model.G / weights) @ model.G.T
    M -= np.diag(model.disturbance**2 / np.where(mu > 0, mu, 1))
    channels = sum(weight * cp.square(bound) for weight, bound in zip(weights, bounds, strict=True))
    return (
        cp.sum_squares(np.linalg.solve(np.linalg.cholesky(M), np.eye(len(M))) @ centre) + channels + mu.sum()
    )
