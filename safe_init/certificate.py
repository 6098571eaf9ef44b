"""A policy, with the proof that it keeps the constraints."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from safe_init._arrays import Array, Mask, freeze, matrix, numbers, points, sizes, vector
from safe_init.constraints import Constraints
from safe_init.errors import BadData
from safe_init.evidence import Evidence
from safe_init.model import LureModel
from safe_init.summary import summarise
from safe_init.synthesis.verification import verify_ellipsoid


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """u = u_eq + K (x − x_eq) keeps the constraints from the ellipsoid V(x) = (x − x_eq)ᵀ P (x − x_eq) ≤ 1.

    For every plant that fits `model`, V⁺ − floor ≤ α² (V − floor), or dV/dt ≤ −2α (V − floor) in continuous
    time. The multipliers are the proof. Certificates come from `certify`, `design` and `Certificate.load`.
    """

    model: LureModel
    constraints: Constraints
    sensor_error: Array
    K: Array
    P: Array
    alpha: float
    channel_multipliers: Array
    disturbance_multipliers: Array
    evidence: Evidence | None = None
    state_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    dt: float | None = None
    action_bounds: tuple[Array, Array] | None = None

    def __post_init__(self) -> None:
        n, m = self.model.n_states, self.model.n_inputs
        self.constraints.require_sizes(n, m, "the model")
        freeze(
            self,
            sensor_error=sizes("sensor_error", self.sensor_error, n),
            K=matrix("K", self.K, m, n),
            P=matrix("P", self.P, n, n),
            alpha=float(numbers("alpha", self.alpha)),
            channel_multipliers=sizes("channel_multipliers", self.channel_multipliers, self.model.n_channels),
            disturbance_multipliers=sizes("disturbance_multipliers", self.disturbance_multipliers, n),
            state_names=tuple(self.state_names) or tuple(f"x{i}" for i in range(n)),
            action_names=tuple(self.action_names) or tuple(f"u{i}" for i in range(m)),
        )
        if (len(self.state_names), len(self.action_names)) != (n, m):
            raise BadData(f"There must be {n} state names and {m} action names.")
        if self.action_bounds is not None:
            low, high = (vector("action_bounds", end, m, infinite=True) for end in self.action_bounds)
            freeze(self, action_bounds=(low, high))

    @property
    def x_eq(self) -> Array:
        return self.model.x_eq

    @property
    def u_eq(self) -> Array:
        return self.model.u_eq

    @property
    def floor(self) -> float:
        """The level of V that the disturbance can sustain: 0 without one, and never above 1."""
        decay = 2 * self.alpha if self.model.continuous else 1 - self.alpha**2
        return float(self.disturbance_multipliers.sum() / decay)

    @property
    def risk(self) -> float | None:
        """The chance per step of leaving the model that the data shows; None where no data shows one."""
        return None if self.evidence is None else self.evidence.risk

    @cached_property
    def limits(self) -> Constraints:
        """What is kept for the observed state: the tightened constraints, within the model's region."""
        return self.model.within_region(self.constraints.tightened(self.sensor_error))

    def policy(self, x: ArrayLike) -> Array:
        """u_eq + K (x − x_eq). It is certified by itself only inside the ellipsoid."""
        return self.u_eq + (points("x", x, self.model.n_states) - self.x_eq) @ self.K.T

    def in_ellipsoid(self, x: ArrayLike) -> Mask:
        deviation = points("x", x, self.model.n_states) - self.x_eq
        return ((deviation @ self.P) * deviation).sum(axis=-1) <= 1

    def verify(self) -> None:
        """Check in NumPy that the model implies the promises; raise `NotCertifiable` if it does not."""
        verify_ellipsoid(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write versioned JSON. A failed write leaves an earlier file whole."""
        from safe_init.storage import save_certificate

        save_certificate(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Certificate:
        """Read a saved certificate, and verify it."""
        from safe_init.storage import load_certificate

        return load_certificate(path)

    def __str__(self) -> str:
        return summarise(self)

    def __repr__(self) -> str:
        return f"<Certificate for {', '.join(self.state_names)}: alpha={self.alpha:.4g}, risk={self.risk}>"
