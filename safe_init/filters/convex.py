"""The filter that keeps a core's convex safe set."""

from functools import cached_property

from safe_init._util.arrays import Array, Mask
from safe_init.filters.projection import SafeSetProjection
from safe_init.filters.step_check import StepCheck
from safe_init.models.core import Core


class ConvexFilter:
    """A `Filter` whose filter state is the core's state."""

    settling_steps = 0

    def __init__(self, core: Core) -> None:
        self.core = core

    @property
    def convex(self) -> "ConvexFilter":
        return self

    def core_state(self, z: Array) -> Array:
        return z

    @cached_property
    def projection(self) -> SafeSetProjection:
        return SafeSetProjection(self.core)

    @cached_property
    def step_check(self) -> StepCheck:
        return StepCheck(self.core)

    def start(self, x: Array) -> Array:
        return x

    def contains(self, z: Array) -> Mask:
        return self.core.in_ellipsoid(z) if self.core.model.continuous else self.projection.contains(z)

    def act(self, z: Array, u: Array) -> tuple[Array, Array]:
        return self.projection.filter(z, u), z

    def advance(self, z: Array, u: Array, x_next: Array) -> Array:
        return x_next

    def explains(self, z: Array, u: Array, z_next: Array) -> Mask:
        return self.step_check.explains(z, u, z_next)
