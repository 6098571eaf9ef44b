"""Keep-out zones: balls and boxes in some of the states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from safe_init._util.arrays import Array, Mask, freeze, numbers, show, vector
from safe_init.errors import BadData


@dataclass(frozen=True, eq=False)
class Zone:
    """The points that are nearer than `radius` to the box from `low` to `high`, or strictly inside it.

    A ball is a box of no width with a radius. A ball that is widened by a sensor's error has both.
    """

    states: tuple[int, ...]
    low: Array
    high: Array
    radius: float

    def __post_init__(self) -> None:
        states = state_indices(self.states)
        low = vector("low", self.low, len(states), infinite=True)
        high = vector("high", self.high, len(states), infinite=True)
        radius = numbers("radius", self.radius)
        if radius.ndim or radius < 0:
            raise BadData(f"radius must be one positive number, but is {self.radius!r}.")
        if not ((low < high) | ((low == high) & np.isfinite(low) & (radius > 0))).all():
            raise BadData(
                "A keep-out zone needs a positive radius, or low below high, but this one runs from "
                f"{show(low)} to {show(high)} with radius {radius:g}."
            )
        freeze(self, states=states, low=low, high=high, radius=float(radius))

    def excludes(self, x: Array) -> Mask:
        """Whether x lies in the zone. Its surface is allowed."""
        point = x[..., self.states]
        is_in_box = ((self.low < point) & (point < self.high)).all(axis=-1)
        return is_in_box | (np.linalg.norm(self.offset(x), axis=-1) < self.radius)

    def offset(self, x: Array) -> Array:
        """The vector to x from the nearest point of the box, in the zone's own states."""
        point = x[..., self.states]
        return point - np.clip(point, self.low, self.high)

    def widened(self, state_error: Array) -> Zone:
        """The observed states that may be in this zone, if they are off by up to `state_error`."""
        error = state_error[list(self.states)]
        return replace(self, low=self.low - error, high=self.high + error)

    def describe(self, names: Sequence[str]) -> str:
        """The zone as text, given the names of the states."""
        where = f"({', '.join(names[i] for i in self.states)})"
        if (self.low == self.high).all():
            return f"{where} within {self.radius:.4g} of {show(self.low)}"
        near = f"within {self.radius:.4g} of the box " if self.radius else ""
        return f"{where} {near}from {show(self.low)} to {show(self.high)}"


def state_indices(states: Sequence[int] | int) -> tuple[int, ...]:
    """One index or several, checked to be distinct whole numbers from 0 up."""
    given = list(states) if isinstance(states, Sequence | np.ndarray) else [states]
    are_whole = all(isinstance(i, Integral) and not isinstance(i, bool) and int(i) >= 0 for i in given)
    if not (given and are_whole and len(set(given)) == len(given)):
        raise BadData(f"states must be distinct indices of states, from 0 up, but is {states!r:.200}.")
    return tuple(map(int, given))
