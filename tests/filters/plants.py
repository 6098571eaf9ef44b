"""Certificates that the tests share, each designed once."""

from functools import cache

import numpy as np

import safe_init as si
from safe_init.filters.many_inputs import QPProjection
from tests.oracles.worst_case import random_certificate


@cache
def certified(n, m, curved, enlarge=True, tallest=3):
    return random_certificate(0, n, m, curved=curved, enlarge=enlarge, tallest=tallest)


@cache
def double_integrator(*, inputs=1, x_eq=0.0, u_eq=0.0, u_max=1.0, enlarge=True):
    """With a small nonlinearity and no disturbance. Each input's whole range has the same effect."""
    B = np.array([[0.005, 0.01], [0.1, 0.03]])[:, :inputs] / u_max
    model = si.LureModel([[1, 0.1], [0, 1]], B, [0, 0.01], [1, 0], lipschitz=1, x_eq=x_eq, u_eq=u_eq)
    x, u = np.full(2, x_eq), np.full(inputs, u_eq)
    return si.design(
        model, si.Constraints.box(x - 1, x + 1, u - u_max, u + u_max), alpha=0.97, enlarge=enlarge
    )


def without_projection(monkeypatch):
    """Make the solver for several inputs find nothing, so that every action comes from a last resort."""

    def finds_nothing(x, u, *_):
        u[:] = np.nan
        return len(u)

    monkeypatch.setattr(QPProjection, "project", staticmethod(finds_nothing))


def rescaled(certificate, x_unit, u_unit):
    """The certificate's model and constraints, with x and u multiplied by these."""
    model = certificate.model

    def limits(old):
        return None if old is None else si.Constraints(old.C / x_unit, old.D / u_unit, old.b)

    return si.LureModel(
        x_unit[:, None] * model.A / x_unit,
        x_unit[:, None] * model.B / u_unit,
        x_unit[:, None] * model.G,
        [C / x_unit for C in model.Cq],
        [D / u_unit for D in model.Dq],
        lipschitz=model.lipschitz,
        disturbance=model.disturbance * x_unit,
        x_eq=model.x_eq * x_unit,
        u_eq=model.u_eq * u_unit,
        region=limits(model.region),
    ), limits(certificate.constraints)
