"""What every kind of filter offers to `SafetyFilter`."""

from typing import Protocol

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.filters.convex import ConvexFilter


class Filter(Protocol):
    """A filter as pure functions of its *filter state* z, which the caller keeps between steps.

    z is one vector for each plant: the measured state, then whatever the filter must remember, such as
    earlier actions, an estimate or a backup plan. Every array is float64 with its entries on the last axis,
    and may have a leading axis for a batch. A discrete action is its level, as a float.
    """

    @property
    def settling_steps(self) -> int:
        """After how many steps a z that was started in mid-episode can be trusted."""
        ...

    @property
    def convex(self) -> ConvexFilter:
        """The filter of the core, whose room is what a breach costs."""
        ...

    def core_state(self, z: Array) -> Array:
        """The part of z that the core is about."""
        ...

    def start(self, x: Array) -> Array:
        """z for an episode that starts at x."""
        ...

    def contains(self, z: Array) -> Mask:
        """Whether the limits can be kept for ever from z."""
        ...

    def act(self, z: Array, u: Array) -> tuple[Array, Array]:
        """The safe action nearest to the proposal u, and z with any plan that this commits to."""
        ...

    def advance(self, z: Array, u: Array, x_next: Array) -> Array:
        """z after the plant executed u, and was measured at `x_next`."""
        ...

    def explains(self, z: Array, u: Array, z_next: Array) -> Mask:
        """Whether that step fits the model."""
        ...


def measured_again(kind: Filter, z: Array, x: Array, is_new: Mask) -> Array:
    """z once x replaces the reading, with no step between. An episode that `is_new` starts from x."""
    return np.where(is_new[..., None], kind.start(x), np.concatenate([x, z[..., x.shape[-1] :]], axis=-1))
