"""A stirred tank with an exothermic reaction, in minutes, mol/L and kelvin."""

import numpy as np

from lure_envs.checks import Array
from lure_envs.plant import Plant

DILUTION = 100 / 100  # flow / volume
HEATING = 5e4 / (1000 * 0.239)  # −ΔH / (ρ Cp)
COOLING = 5e4 / (100 * 1000 * 0.239)  # UA / (volume ρ Cp)
ACTIVATION = 8750.0  # E / R

REST = np.array([0.8772529460809678, 324.47544343159893])
LOW, HIGH = np.array([0.80, 318.0]), np.array([0.98, 329.5])
Q_UNIT = np.minimum(REST - LOW, HIGH - REST)  # the half-widths of the largest box centred on REST


def reactor() -> Plant:
    """The tank about its rest point for a coolant of 300 K. φ is what the rate's tangent there leaves out."""
    yields = np.array([-1, HEATING])
    # The rate's slope grows with both states, so it is furthest from the tangent's at a corner.
    corner_slopes = [(_slope(Ca, T) - _REST_SLOPE) * Q_UNIT for Ca, T in (LOW, HIGH)]
    return Plant(
        A=np.diag([-DILUTION, -DILUTION - COOLING]) + np.outer(yields, _REST_SLOPE),
        B=[0, COOLING],
        G=yields,
        Cq=np.diag(1 / Q_UNIT),
        phi=_beyond_tangent,
        lipschitz=np.linalg.norm(corner_slopes, axis=1).max(),
        x_low=LOW,
        x_high=HIGH,
        u_low=285,
        u_high=315,
        x_eq=REST,
        u_eq=300,
        dt=0.05,
        continuous=True,
        state_names=["Ca", "T"],
        action_names=["coolant"],
        reach="T",
    )


def _rate(Ca: Array, T: Array) -> Array:
    return 7.2e10 * np.exp(-ACTIVATION / T) * Ca


def _slope(Ca: Array, T: Array) -> Array:
    return _rate(Ca, T) * np.array([1 / Ca, ACTIVATION / T**2])


_REST_RATE, _REST_SLOPE = _rate(*REST), _slope(*REST)


def _beyond_tangent(q_Ca: Array, q_T: Array) -> Array:
    Ca, T = q_Ca * Q_UNIT[0], q_T * Q_UNIT[1]
    return _rate(REST[0] + Ca, REST[1] + T) - _REST_RATE - _REST_SLOPE[0] * Ca - _REST_SLOPE[1] * T
