"""Polytopic limits on states and actions, less any keep-out zones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, Mask, freeze, matrix, numbers, points, show, vector
from safe_init.errors import BadData
from safe_init.sets.polytope import bounding_box
from safe_init.sets.zones import Zone, state_indices


@dataclass(frozen=True, eq=False, init=False)
class Constraints:
    """The limits C x + D u ≤ b, in absolute coordinates. Rows with b = ∞ limit nothing and are dropped.

    `zones` are places that the state must keep out of; `without_ball` and `without_box` add them.

    >>> limits = Constraints.box([-1, -np.inf], [2, np.inf], -3, 3)
    >>> bool(limits.contains([1.5, 100], [0]))
    True
    """

    C: Array
    D: Array
    b: Array
    zones: tuple[Zone, ...] = ()

    def __init__(self, C: ArrayLike, D: ArrayLike, b: ArrayLike, zones: Sequence[Zone] = ()) -> None:
        b = np.atleast_1d(numbers("b", b, infinite=True))
        b = vector("b", b, len(b), infinite=True)
        C, D = matrix("C", C, rows=len(b)), matrix("D", D, rows=len(b))
        blank = ~(C.any(axis=1) | D.any(axis=1))
        impossible = np.isneginf(b) | (blank & (b < 0))
        if impossible.any():
            raise BadData(f"No state or action can meet row {impossible.argmax()} of the constraints.")
        kept = np.isfinite(b) & ~blank
        freeze(self, C=numbers("C", C[kept]), D=numbers("D", D[kept]), b=numbers("b", b[kept]))
        freeze(self, zones=tuple(zones))
        for zone in self.zones:
            if not isinstance(zone, Zone):
                raise BadData("Add a keep-out zone with without_ball or without_box.")
            if max(zone.states) >= self.n_states:
                raise BadData(
                    f"A keep-out zone is over state {max(zone.states)}, but the states are numbered from 0 "
                    f"to {self.n_states - 1}."
                )

    @classmethod
    def box(cls, x_low: ArrayLike, x_high: ArrayLike, u_low: ArrayLike, u_high: ArrayLike) -> Constraints:
        """x_low ≤ x ≤ x_high and u_low ≤ u ≤ u_high. An entry may be infinite."""
        x_low, x_high = _interval("x", x_low, x_high)
        u_low, u_high = _interval("u", u_low, u_high)
        identity = np.eye(len(x_low) + len(u_low))
        C, D = np.hsplit(np.vstack([identity, -identity]), [len(x_low)])
        return cls(C, D, np.concatenate([x_high, u_high, -x_low, -u_low]))

    @classmethod
    def on_actions(cls, n_states: int, low: ArrayLike, high: ArrayLike) -> Constraints:
        """A box of actions, with no limit on the state.

        Args:
            n_states: the number of states.
            low, high: the ends of each action.

        Returns:
            The constraints.

        Example:
            >>> bool(Constraints.on_actions(2, -1, 1).contains([5.0, 5.0], [0.5]))
            True
        """
        free = np.full(n_states, np.inf)
        return cls.box(-free, free, low, high)

    def without_ball(self, states: Sequence[int], center: ArrayLike, radius: float) -> Constraints:
        """The same limits, less a ball that the state must keep out of.

        Args:
            states: the indices of the states that the ball lies in, such as those of a position.
            center: a value for each of them.
            radius: the least distance from there that is allowed.

        Returns:
            New constraints. `certify` keeps them with a predictive filter.

        Raises:
            BadData: an index or a shape is wrong, or the radius is not positive.

        Example:
            >>> room = Constraints.box([-2, -2], [2, 2], -1, 1).without_ball([0, 1], [1, 0], 0.5)
            >>> room.contains([[0.0, 0.0], [0.8, 0.1]]).tolist()
            [True, False]
        """
        indices = state_indices(states)
        point = vector("center", center, len(indices))
        return Constraints(self.C, self.D, self.b, (*self.zones, Zone(indices, point, point, radius)))

    def without_box(self, states: Sequence[int], low: ArrayLike, high: ArrayLike) -> Constraints:
        """The same limits, less a box that the state must keep out of.

        Args:
            states: the indices of the states that the box lies in.
            low, high: its ends in each of them. An end may be infinite.

        Returns:
            New constraints. `certify` keeps them with a predictive filter.

        Raises:
            BadData: an index or a shape is wrong, or an end of `low` is not below that of `high`.

        Example:
            >>> room = Constraints.box([-2, -2], [2, 2], -1, 1).without_box([0, 1], [1, -np.inf], [1.5, 0])
            >>> room.contains([[1.2, 1.0], [1.2, -1.0]]).tolist()
            [True, False]
        """
        zone = Zone(state_indices(states), low, high, 0.0)  # type: ignore[arg-type]
        return Constraints(self.C, self.D, self.b, (*self.zones, zone))

    @property
    def n_states(self) -> int:
        return self.C.shape[1]

    @property
    def n_inputs(self) -> int:
        return self.D.shape[1]

    @property
    def normals(self) -> Array:
        """[C D], the rows over the stacked vector (x, u)."""
        return np.hstack([self.C, self.D])

    def slack(self, x: ArrayLike, u: ArrayLike) -> Array:
        """b − C x − D u: negative where a limit is violated. Keep-out zones are not among the rows."""
        return self.b - points("x", x, self.n_states) @ self.C.T - points("u", u, self.n_inputs) @ self.D.T

    def contains(self, x: ArrayLike, u: ArrayLike | None = None) -> Mask:
        """Whether (x, u) keeps every limit; without `u`, whether x keeps those on the state alone."""
        if u is not None:
            kept = (self.slack(x, u) >= 0).all(axis=-1)
        else:
            kept = (self.slack(x, np.zeros(self.n_inputs))[..., ~self.D.any(axis=1)] >= 0).all(axis=-1)
        return np.asarray(kept & self.is_clear(x) if self.zones else kept)[()]

    def is_clear(self, x: ArrayLike) -> Mask:
        """Whether x is outside every keep-out zone."""
        x = points("x", x, self.n_states)
        clear = ~np.isnan(x).any(axis=-1)
        for zone in self.zones:
            clear = clear & ~zone.excludes(x)
        return np.asarray(clear)[()]

    def bounds(self) -> tuple[Array, Array]:
        """The smallest box (low, high) around the set, over (x, u); infinite where the set is unbounded."""
        return bounding_box(self.normals, self.b)

    def tightened(self, state_error: Array) -> Constraints:
        """The limits on an observed state that keep these for every state within `state_error` of it."""
        zones = [zone.widened(state_error) for zone in self.zones]
        return Constraints(self.C, self.D, self.b - np.abs(self.C) @ state_error, zones)

    def require_sizes(self, n_states: int, n_inputs: int, owner: str) -> None:
        """Raise unless the limits are over as many states and inputs as `owner` has."""
        if (self.n_states, self.n_inputs) != (n_states, n_inputs):
            raise BadData(
                f"The constraints are over {self.n_states} states and {self.n_inputs} inputs, "
                f"but {owner} has {n_states} states and {n_inputs} inputs: their shapes must agree."
            )

    def require_inside(self, x_eq: Array, u_eq: Array | None, names: Sequence[str]) -> None:
        """Raise unless the operating point has room on every side; without `u_eq`, in the state alone."""
        broken = self.slack(x_eq, np.zeros(self.n_inputs) if u_eq is None else u_eq) <= 0
        if u_eq is None:
            broken &= ~self.D.any(axis=1)
        if broken.any():
            action = "" if u_eq is None else f", u_eq = {show(u_eq)}"
            raise BadData(
                f"The operating point x_eq = {show(x_eq)}{action} is on or outside the limit "
                f"{self.describe(int(broken.argmax()), names)}. It must lie strictly inside the constraints, "
                "by more than any sensor error."
            )
        for zone in self.zones:
            if zone.excludes(x_eq):
                raise BadData(
                    f"The operating point x_eq = {show(x_eq)} is in the keep-out zone {zone.describe(names)}."
                )

    def describe(self, row: int, names: Sequence[str]) -> str:
        """One limit as text, given the names of the states and then the inputs."""
        normal, bound = self.normals[row], self.b[row]
        used = np.flatnonzero(normal).tolist()
        if len(used) == 1:
            weight = normal[used[0]]
            return f"{names[used[0]]} {'<=' if weight > 0 else '>='} {bound / weight + 0.0:.4g}"
        return " ".join(f"{normal[i]:+.3g} {names[i]}" for i in used) + f" <= {bound:.4g}"

    def __and__(self, other: Constraints) -> Constraints:
        self.require_sizes(other.n_states, other.n_inputs, "the other set")
        C, D = np.vstack([self.C, other.C]), np.vstack([self.D, other.D])
        return Constraints(C, D, np.r_[self.b, other.b], self.zones + other.zones)


def _interval(name: str, low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    low, high = numbers(f"{name}_low", low, infinite=True), numbers(f"{name}_high", high, infinite=True)
    size = max(low.size, high.size)
    low = vector(f"{name}_low", low, size, infinite=True)
    high = vector(f"{name}_high", high, size, infinite=True)
    if (low >= high).any():
        i = int((low >= high).argmax())
        raise BadData(f"{name}_low[{i}] = {low[i]:g} must be below {name}_high[{i}] = {high[i]:g}.")
    return low, high
