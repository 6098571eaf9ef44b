"""Whether a certificate can shield an environment."""

from typing import Any

import numpy as np

from safe_init._util.arrays import Array, show
from safe_init.certificate import Certificate
from safe_init.errors import BadData
from safe_init.wrappers.layers import SHIELDS, layer_names, time_step
from safe_init.wrappers.signals import Actuator

# Bounds are compared to the precision of a float32 action space.
_ROUNDING = 2e-7
_SAME_STEP = 0.02


def check_is_certificate(certificate: object) -> None:
    if not isinstance(certificate, Certificate):
        raise BadData(
            f"Expected a Certificate (Certificate.load reads a saved one), but got {certificate!r}."
        )


def check_filter(certificate: Certificate) -> None:
    check_is_certificate(certificate)
    if certificate.model.continuous:
        raise BadData(
            "A continuous-time certificate has no filter, since it says nothing of an action held for a "
            "whole step. Design from a discrete-time model."
        )
    certificate.verify()


def check_float32(certificate: Certificate) -> None:
    if not certificate.fits_float32:
        raise BadData(
            "float32 is too coarse for the certified actions, whose range is tiny beside their size. "
            "Use float64 actions, or measure them from the operating point."
        )


def check_actions(env: Any, actuator: Actuator, certificate: Certificate) -> None:
    """Refuse an environment whose actions are not the ones that were certified."""
    layers = layer_names(env)
    if layers & SHIELDS:
        raise BadData("The environment is already shielded; a second shield would overrule the first.")
    if "ResidualAction" in layers:
        raise BadData(
            "ResidualAction would add to what the shield lets through. Apply it outside the Shield."
        )
    dt = time_step(env)
    if dt and certificate.dt and not np.isclose(dt, certificate.dt, rtol=_SAME_STEP, atol=0):
        raise BadData(
            f"The environment's time step is {dt:g}, but the certificate was learned at {certificate.dt:g}. "
            "If only their units differ, pass dataclasses.replace(certificate, dt=None)."
        )
    check_recorded_layer(actuator, certificate)
    if certificate.action_bounds is None and "RescaleAction" in layers:
        raise BadData(
            "RescaleAction lies beneath the shield, and the certificate does not record the units of its "
            "actions. Apply Shield to the environment beneath RescaleAction; or, if the rescaled actions are "
            "the certified ones, pass dataclasses.replace(certificate, action_bounds=(low, high))."
        )
    check_range(certificate, actuator.low, actuator.high)
    if actuator.dtype == np.float32:
        check_float32(certificate)


def check_recorded_layer(actuator: Actuator, certificate: Certificate) -> None:
    """Refuse actions of another size than the certificate's, or with other bounds than it recorded."""
    if actuator.size != certificate.model.n_inputs:
        raise BadData(
            f"The environment's actions have {actuator.size} entries, "
            f"but the certificate's have {certificate.model.n_inputs}."
        )
    recorded, bounds = certificate.action_bounds, (actuator.low, actuator.high)
    if recorded is not None and not np.allclose(recorded, bounds, rtol=_ROUNDING, atol=0):
        raise BadData(
            f"The environment's action bounds, {_span(*bounds)}, differ from the recorded ones, "
            f"{_span(*recorded)}. Shield and seed the layer that was recorded, and put wrappers such as "
            "RescaleAction outside it."
        )


def check_range(certificate: Certificate, low: Array, high: Array) -> None:
    """Refuse a certificate whose filter may choose an action beyond the bounds, where it would be clipped."""
    least, most = (end[certificate.model.n_states :] for end in certificate.limits.bounds())
    slack = _ROUNDING * np.abs(np.nan_to_num([low, high], posinf=0, neginf=0)).max(axis=0)
    if (least < low - slack).any() or (most > high + slack).any():
        raise BadData(
            f"The plant cannot execute the certified actions: they run {_span(least, most)}, but its action "
            f"bounds run {_span(low, high)}. Certify with action limits within those bounds."
        )


def _span(low: Array, high: Array) -> str:
    return f"from {show(low)} to {show(high)}"
