"""The safe set's size, and its independence of units."""

from functools import partial

import numpy as np
import pytest

import lure_envs
import safe_init as si
from safe_init.models.invariant_polytope import InvariantPolytope
from safe_init.synthesis import safe_set
from tests.filters.plants import certified, double_integrator, rescaled
from tests.oracles import known_plants
from tests.oracles.worst_case import boundary_states, roll_out, worst_step


def assert_holds(certificate, copies=8, steps=40):
    tally = roll_out(certificate, partial(worst_step, certificate), "worst-case", copies, steps)
    assert (tally.violations, tally.escapes, tally.unexplained) == (0, 0, 0)


def test_a_double_integrator_gets_its_braking_parabola():
    model = si.LureModel([[1, 0.02], [0, 1]], [0.0002, 0.02], np.empty((2, 0)), None, lipschitz=[])
    certificate = si.design(model, si.Constraints.box([-1, -3], [1, 3], -1, 1))
    position, speed = np.random.default_rng(0).uniform([-1, -3], [1, 3], (20_000, 2)).T
    stop = np.abs(position + speed * np.abs(speed) / 2)
    inside = certificate.contains(np.column_stack([position, speed]))
    assert stop[inside].max() < 1.001
    assert inside.sum() > 0.99 * (stop <= 1).sum()


def test_the_learned_cubic_fills_its_viability_kernel():
    case = known_plants.cubic()
    certificate = case.certify(case.uniform(0))
    share = certificate.contains(case.states(200_000, np.random.default_rng(0))).mean()
    assert 0.97 * 0.806 < share < 0.808


def test_the_oracle_steps_the_pendulum_as_gymnasium_does():
    archive = known_plants.pendulum().collected(0)
    assert known_plants.pendulum_step(archive.x, archive.u) == pytest.approx(archive.x_next, abs=1e-5)


@pytest.mark.parametrize(("name", "gain"), [("FlexibleArm", 2.5), ("PowerGrid", 5)])
def test_larger_plants_gain_over_the_ellipsoid(name, gain):
    plant = lure_envs.PLANTS[name]()
    certificate = si.design(plant.model(), plant.constraints, alpha=0.98)
    x, _ = plant.sample(20_000)
    assert certificate.contains(x[certificate.in_ellipsoid(x)]).all()
    assert certificate.contains(x).sum() > gain * certificate.in_ellipsoid(x).sum()
    assert_holds(certificate)


@pytest.mark.parametrize("kind", [(2, 1, True), (2, 2, False), (3, 4, True), (7, 3, True)], ids=str)
def test_units_do_not_matter(kind):
    original, rng = certified(*kind, True), np.random.default_rng(0)
    x_unit, u_unit = np.resize([1e4, 1e-4], kind[0]), np.resize([1e-4, 1e4], kind[1])
    other = si.design(*rescaled(original, x_unit, u_unit), alpha=original.alpha)
    edge = boundary_states(original, 20_000, rng) - original.x_eq
    x = original.x_eq + edge * rng.uniform(0, 2, (len(edge), 1)) ** (1 / kind[0])
    assert (other.contains(x * x_unit) != original.contains(x)).sum() < 0.02 * original.contains(x).sum()
    assert_holds(other)


@pytest.mark.parametrize("open_side", ["state", "action", "half of each"])
def test_open_limits_still_give_a_bounded_safe_set(open_side):
    limits = {
        "state": ([-1, -np.inf], [1, np.inf], -1, 1),
        "action": ([-1, -1], [1, 1], -np.inf, np.inf),
        "half of each": ([-np.inf, -1], [1, 1], -1, np.inf),
    }[open_side]
    certificate = si.design(double_integrator().model, si.Constraints.box(*limits), alpha=0.97)
    assert certificate.polytope is not None
    x = boundary_states(certificate, 20, np.random.default_rng(0))
    for push in np.repeat([np.inf, -np.inf], 20):
        u = certificate.filter(x, [push]).astype(np.float32)
        assert certificate.constraints.contains(x, u).all()
        x = worst_step(certificate, x, u)
        assert certificate.contains(x).all()


def test_a_polytope_that_does_not_verify_is_never_used(monkeypatch):
    whole_box = InvariantPolytope(np.vstack([np.eye(2), -np.eye(2)]) * 1.001)
    monkeypatch.setattr(safe_set, "control_invariant_polytope", lambda *_: whole_box)
    enlarged = safe_set.enlarge(double_integrator(enlarge=False).core)
    assert enlarged.polytope is not whole_box
    assert_holds(si.Certificate.from_core(enlarged, enlarged.constraints))
