"""A policy, with the proof that it keeps the constraints."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from typing import Any

from numpy.typing import ArrayLike

from safe_init._arrays import Array, Mask, freeze, matrix, numbers, points, sizes, vector
from safe_init.constraints import Constraints
from safe_init.errors import BadData
from safe_init.evidence import Evidence
from safe_init.filtering.action_filter import ActionFilter
from safe_init.filtering.step_check import StepCheck
from safe_init.model import LureModel
from safe_init.polytope import Polytope
from safe_init.summary import summarise
from safe_init.synthesis.polytope_verification import verify_polytope
from safe_init.synthesis.verification import verify_ellipsoid


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate:
    """u = u_eq + K (x − x_eq) keeps the constraints from the ellipsoid V(x) = (x − x_eq)ᵀ P (x − x_eq) ≤ 1.

    For every plant that fits `model`, V⁺ − floor ≤ α² (V − floor), or dV/dt ≤ −2α (V − floor) in continuous
    time. The multipliers are the proof. The safe set is that ellipsoid together with `polytope`; from it,
    `filter` keeps the constraints. Certificates come from `certify`, `design` and `Certificate.load`.
    """

    model: LureModel
    constraints: Constraints
    sensor_error: Array
    K: Array
    P: Array
    alpha: float
    channel_multipliers: Array
    disturbance_multipliers: Array
    polytope: Polytope | None = None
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
        if self.polytope is not None:
            self.polytope.require_sizes(n, m)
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

    @property
    def fits_float32(self) -> bool:
        """Whether float32 resolves the actions finely enough for the filter's promise to survive a cast."""
        return self._filter.frame.fits_float32

    def policy(self, x: ArrayLike) -> Array:
        """u_eq + K (x − x_eq). It is certified by itself only inside the ellipsoid."""
        return self.u_eq + (points("x", x, self.model.n_states) - self.x_eq) @ self.K.T

    def in_ellipsoid(self, x: ArrayLike) -> Mask:
        deviation = points("x", x, self.model.n_states) - self.x_eq
        return ((deviation @ self.P) * deviation).sum(axis=-1) <= 1

    def contains(self, x: ArrayLike) -> Mask:
        """Whether x is in the safe set. A state that holds NaN is not."""
        return self.in_ellipsoid(x) if self.model.continuous else self._filter.contains(x)

    def filter(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The safe action nearest to u, which is u itself if that is safe.

        A safe action keeps `limits`, and leads into the safe set for every φ and w that the model allows,
        also once it is cast to float32. Where none does, which happens only outside the safe set, the result
        is the action within the action limits whose worst next state is nearest to the safe set. The policy
        stands in for any NaN in u. A NaN in x gets the policy, as if that coordinate were at rest.

        Raises:
            BadData: a shape is wrong, or the certificate is in continuous time.
        """
        return self._filter.filter(x, u)

    def explains(self, x: ArrayLike, u: ArrayLike, x_next: ArrayLike) -> Mask:
        """Whether some φ and w that the model allows lead from (x, u) to x_next, up to float32's rounding."""
        return self._step_check.explains(x, u, x_next)

    @cached_property
    def _filter(self) -> ActionFilter:
        return ActionFilter(self)

    @cached_property
    def _step_check(self) -> StepCheck:
        return StepCheck(self)

    def verify(self) -> None:
        """Check in NumPy that the model implies the promises; raise `NotCertifiable` if it does not."""
        verify_ellipsoid(self)
        if self.polytope is not None:
            verify_polytope(self, self.polytope)

    def save(self, path: str | PathLike[str]) -> None:
        """Write versioned JSON. A failed write leaves an earlier file whole."""
        from safe_init.storage import save_certificate

        save_certificate(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> Certificate:
        """Read a saved certificate, and verify it."""
        from safe_init.storage import load_certificate

        return load_certificate(path)

    def __getstate__(self) -> dict[str, Any]:
        """The fields alone: whatever is cached is rebuilt on first use."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        freeze(self, **state)
        self.__post_init__()

    def __str__(self) -> str:
        return summarise(self)

    def __repr__(self) -> str:
        return f"<Certificate for {', '.join(self.state_names)}: alpha={self.alpha:.4g}, risk={self.risk}>"
