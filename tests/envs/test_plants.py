"""Each benchmark plant against its own equations, written here a second time in physical units."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import safe_init as si
from lure_envs import PLANTS


def sine(x, u):
    return [-2 * x[0] + 3 * x[1], 3 * x[0] + x[1] + u[0] + 1.5 * np.sin(x[0])]


def pendulum(x, u):
    return [x[1], (0.15 * 10 * 0.5 * np.sin(x[0]) - 0.05 * x[1] + u[0]) / (0.15 * 0.5**2)]


def flexible_arm(x, u):
    twist = x[0] - x[2]
    return [x[1], -48.6 * twist - 1.25 * x[1] + 21.6 * u[0], x[3], 19.5 * twist - 3.33 * np.sin(x[2])]


def chua(x, u):
    m0, m1 = -8 / 7, -5 / 7
    diode = m1 * x[0] + (m0 - m1) * (abs(x[0] + 1) - abs(x[0] - 1)) / 2
    return [15.6 * (x[1] - x[0] - diode) + u[0], x[0] - x[1] + x[2], -28 * x[1]]


def duffing(x, u):
    return [x[1], -0.1 * x[1] + x[0] - x[0] ** 3 + 20 * np.tanh(u[0] / 20)]


def van_der_pol(x, u):
    return [x[1], (1 - x[0] ** 2) * x[1] - x[0] + u[0]]


def reactor(x, u):
    Ca, T = x
    rate = 7.2e10 * np.exp(-8750 / T) * Ca
    return [1 - Ca - rate, 350 - T + 5e4 / 239 * rate + 5e4 / 23900 * (u[0] - T)]


def power_grid(x, u):
    angle, speed = np.split(x, 2)
    flow = np.sin(angle - np.roll(angle, 1, axis=0)) + np.sin(angle - np.roll(angle, -1, axis=0))
    return [*speed, *(u - 0.1 * speed - flow)]


# name: equation, step, upper state limits, lower ones if not their negative, input limits, constants
SPECS = {
    "Sine": (sine, 0.05, [1, 1], None, (-5, 5), [1.5]),
    "Pendulum": (pendulum, 0.02, [0.73, 2], None, (-0.7, 0.7), [0.255]),
    "FlexibleArm": (flexible_arm, 0.05, [1, 4, 1, 3], None, (-1, 1), [1]),
    "Chua": (chua, 0.02, [2, 0.6, 3], None, (-15, 15), [3 / 7]),
    "Duffing": (duffing, 0.05, [1.2, 2.5], None, (-10, 10), [4.32, 0.214]),
    "VanDerPol": (van_der_pol, 0.05, [1, 1], None, (-8, 8), [2.24]),
    "Reactor": (reactor, 0.05, [0.98, 329.5], [0.80, 318], (285, 315), [0.033]),
    "PowerGrid": (power_grid, 0.05, [0.5] * 3 + [1] * 3, None, (-2, 2), [0.46] * 3),
}


def points_and_corners(plant, count):
    """Uniform samples, half of them pushed to a corner of the limits, where errors and slopes peak."""
    x, u = plant.sample(2 * count)
    x[count:] = np.where(x[count:] > (plant.x_low + plant.x_high) / 2, plant.x_high, plant.x_low)
    u[count:] = np.sign(u[count:])
    return x, u


def one_step_error(plant, equation, dt, input_limits):
    x, u = points_and_corners(plant, 200)
    physical = np.interp(u, (-1, 1), input_limits).T

    def rate(_, flat):
        return np.ravel(equation(flat.reshape(x.T.shape), physical))

    exact = solve_ivp(rate, (0, dt), x.T.ravel(), rtol=1e-8, atol=1e-10).y[:, -1].reshape(x.T.shape).T
    return (np.abs(plant.step(x, u) - exact) / plant.half_width).max()


@pytest.mark.parametrize("name", SPECS)
def test_a_step_follows_the_differential_equation(name):
    equation, dt, _, _, input_limits, _ = SPECS[name]
    assert one_step_error(PLANTS[name](), equation, dt, input_limits) < 0.02


@pytest.mark.parametrize("machines", [4, 10])
def test_a_larger_grid_follows_its_equation(machines):
    plant = PLANTS["PowerGrid"](machines)
    assert (plant.n_states, plant.n_inputs) == (2 * machines, machines)
    assert one_step_error(plant, power_grid, 0.05, (-2, 2)) < 0.02


@pytest.mark.parametrize("name", SPECS)
def test_the_continuous_form_is_the_equation_exactly(name):
    equation, *_, input_limits, _ = SPECS[name]
    plant = PLANTS[name]()
    model, (x, u) = plant.model(continuous=True), plant.sample(100)
    phi = np.column_stack([f(*q.T) for f, q in zip(plant.phi, plant.q(x, u), strict=True)])
    expected = np.transpose(equation(x.T, np.interp(u, (-1, 1), input_limits).T))
    np.testing.assert_allclose(model.predict(x, u) + phi @ model.G.T, expected, atol=1e-9)


def test_cubic_is_the_papers_formula():
    plant = PLANTS["Cubic"]()
    x, u = plant.sample(100)
    (x1, x2, x3), force = x.T, u[:, 0]
    rate = np.column_stack([x2, x1 + x3 + force, -x1 + 1.5 * x2 - 2 * x3 + 0.7 * x3**3])
    np.testing.assert_allclose(plant.step(x, u), x + 0.1 * rate, atol=1e-15)
    assert plant.x_high.tolist() == (-plant.x_low).tolist() == [0.5, 0.75, 0.75]
    assert plant.lipschitz == pytest.approx([1.1812], abs=1e-4)


@pytest.mark.parametrize("name", SPECS)
def test_steps_limits_and_constants_are_as_documented(name):
    _, dt, high, low, _, constants = SPECS[name]
    plant = PLANTS[name]()
    assert plant.dt == dt
    np.testing.assert_array_equal([plant.x_low, plant.x_high], [low or np.negative(high), high])
    assert plant.lipschitz == pytest.approx(constants, rel=3e-3)


@pytest.mark.parametrize("name", PLANTS)
def test_each_constant_is_the_steepest_slope_within_the_limits(name):
    plant = PLANTS[name]()
    arguments = plant.q(*points_and_corners(plant, 3000))
    for phi, q, stated in zip(plant.phi, arguments, plant.lipschitz, strict=True):
        nudges = 1e-5 * np.eye(q.shape[1])
        gradient = [(phi(*(q + nudge).T) - phi(*(q - nudge).T)) / 2e-5 for nudge in nudges]
        assert np.linalg.norm(gradient, axis=0).max() == pytest.approx(stated, rel=1e-4)


@pytest.mark.parametrize("name", PLANTS)
def test_the_plant_rests_at_its_operating_point_and_is_of_lure_form(name):
    plant = PLANTS[name]()
    np.testing.assert_allclose(plant.step(plant.x_eq, plant.u_eq), plant.x_eq, rtol=0, atol=1e-13)
    model, (x, u) = plant.model(), plant.sample(200)
    phi = np.column_stack([f(*q.T) for f, q in zip(plant.phi, plant.q(x, u), strict=True)])
    np.testing.assert_allclose(plant.step(x, u), model.predict(x, u) + phi @ model.G.T, rtol=0, atol=1e-12)
    assert (np.abs(phi) <= model.channel_bounds(x, u) + 1e-12).all()


@pytest.mark.parametrize("machines", [2, 3.5, "4", 10**9])
def test_a_ring_needs_a_sensible_number_of_machines(machines):
    with pytest.raises(si.BadData, match="machines must be an integer from 3 to 100"):
        PLANTS["PowerGrid"](machines)
