"""What every kind of filter offers to `SafetyFilter`."""

from typing import Protocol

from safe_init._util.arrays import Array, Mask


class Filter(Protocol):
    """A filter as pure functions of its *filter state* z, which the caller keeps between steps.

    z is one vector for each plant: the measured state, then whatever the filter must remember, such as
    earlier actions, an estimate or a backup plan. Every array is float64 with its entries on the last axis,
    and may have a leading axis for a batch. A discrete action is its level, as a float.
    """

    def start(self, x: Array, previous: Array | None = None) -> Array:
        """z for a plant that is met at x. `previous` is the action that led there; None after a reset."""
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
