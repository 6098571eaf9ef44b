"""The paper's result for one model: a linear policy, and the sets from which the limits can be kept."""

from dataclasses import dataclass
from functools import cached_property

from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, Mask, points
from safe_init.models.invariant_polytope import InvariantPolytope
from safe_init.models.lure import LureModel
from safe_init.sets.constraints import Constraints


@dataclass(frozen=True, eq=False, kw_only=True)
class Core:
    """The numbers at the centre of every certificate. Synthesis makes them; proofs and filters read them.

    With V = (x − x_eq)ᵀ P (x − x_eq), the claim is that u = u_eq + K (x − x_eq) keeps `limits` from the
    ellipsoid V ≤ 1, and that V⁺ − floor ≤ α² (V − floor) for every plant that fits `model`. In continuous
    time, dV/dt ≤ −2α (V − floor). Making a `Core` checks none of this.

    Attributes:
        constraints: the limits on the measured state, so already tightened by any sensor error.
        channel_multipliers: λ of the S-procedure, one for each channel.
        disturbance_multipliers: μ of the S-procedure, one for each column of the model's `generators`.
        polytope: a robust control invariant set that adds to the ellipsoid, if one was found.
    """

    model: LureModel
    constraints: Constraints
    K: Array
    P: Array
    alpha: float
    channel_multipliers: Array
    disturbance_multipliers: Array
    polytope: InvariantPolytope | None = None

    @property
    def x_eq(self) -> Array:
        return self.model.x_eq

    @property
    def u_eq(self) -> Array:
        return self.model.u_eq

    @property
    def floor(self) -> float:
        """The ultimate bound on V: the level that the disturbance can sustain."""
        decay = 2 * self.alpha if self.model.continuous else 1 - self.alpha**2
        return float(self.disturbance_multipliers.sum() / decay)

    @cached_property
    def limits(self) -> Constraints:
        """The constraints, within the region where the model holds."""
        return self.model.within_region(self.constraints)

    def policy(self, x: ArrayLike) -> Array:
        """u_eq + K (x − x_eq), for one state or a batch."""
        return self.u_eq + (points("x", x, self.model.n_states) - self.x_eq) @ self.K.T

    def in_ellipsoid(self, x: ArrayLike) -> Mask:
        """Whether V(x) ≤ 1, for one state or a batch."""
        deviation = points("x", x, self.model.n_states) - self.x_eq
        return ((deviation @ self.P) * deviation).sum(axis=-1) <= 1
