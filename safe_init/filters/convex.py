"""The filter that keeps a core's convex safe set, with or without memory."""

from functools import cached_property

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.filters.projection import SafeSetProjection
from safe_init.filters.step_check import StepCheck
from safe_init.models.core import Core


class ConvexFilter:
    """A `Filter` whose filter state is the core's state: the measured one, then the `remembered` inputs."""

    def __init__(self, core: Core, remembered: tuple[int, ...] = ()) -> None:
        self.core, self._remembered = core, list(remembered)

    @cached_property
    def projection(self) -> SafeSetProjection:
        return SafeSetProjection(self.core)

    @cached_property
    def step_check(self) -> StepCheck:
        return StepCheck(self.core)

    def start(self, x: Array, previous: Array | None = None) -> Array:
        if not self._remembered:
            return x
        last = (self.core.u_eq if previous is None else previous)[..., self._remembered]
        return np.concatenate([x, np.broadcast_to(last, (*x.shape[:-1], last.shape[-1]))], axis=-1)

    def contains(self, z: Array) -> Mask:
        return self.core.in_ellipsoid(z) if self.core.model.continuous else self.projection.contains(z)

    def act(self, z: Array, u: Array) -> tuple[Array, Array]:
        return self.projection.filter(z, u), z

    def advance(self, z: Array, u: Array, x_next: Array) -> Array:
        return self.start(x_next, u)

    def explains(self, z: Array, u: Array, z_next: Array) -> Mask:
        return self.step_check.explains(z, u, z_next)
