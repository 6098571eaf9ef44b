"""What a certificate remembers beside the measured state x.

Its core is proved for a longer state z: x, then the earlier values of each state, then those of each input,

    z = (x, x₀[-1], x₀[-2], …, u₀[-1], …).

Earlier states stand in for a speed that is not measured. Earlier actions are what a delay still holds, and
let a change of action be bounded. With an observer, the states in z are estimates.

A predictive certificate's z holds each state's differences in place of its earlier values: x − x[-1], then
the difference of that, and so on. Unlike an earlier angle, a difference does not wrap.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, freeze, matrix, vector
from safe_init.data.tables.names import shifted_name
from safe_init.errors import BadData
from safe_init.models.lure import LureModel
from safe_init.models.observer import Hold, Observer
from safe_init.sets.constraints import Constraints

MOST_LAGS = 40


def difference_name(name: str, order: int) -> str:
    return f"({name} - {shifted_name(name, -1)})" if order == 1 else f"(difference {order} of {name})"


@dataclass(frozen=True, eq=False)
class Memory:
    """The layout of z, and how it is kept up.

    Attributes:
        state_lags, input_lags: how many earlier values of each state, and of each input, z holds.
        max_change: the most that each input may change in one step; infinite if it is free.
        observer: what estimates z from noisy readings; None if they are stored as they come.
        hold: the first steps of an episode, if a reset may hide something.
        is_differenced: whether z holds the differences of the states.
    """

    state_lags: tuple[int, ...]
    input_lags: tuple[int, ...]
    max_change: Array
    observer: Observer | None = None
    hold: Hold | None = None
    is_differenced: bool = False

    def __post_init__(self) -> None:
        state_lags, input_lags = tuple(map(int, self.state_lags)), tuple(map(int, self.input_lags))
        if not all(0 <= lags <= MOST_LAGS for lags in state_lags + input_lags):
            raise BadData(f"A memory holds 0 to {MOST_LAGS} earlier values of each state and input.")
        max_change = vector("max_change", self.max_change, len(input_lags), infinite=True)
        if not (max_change > 0).all() or (np.isfinite(max_change) & np.equal(input_lags, 0)).any():
            raise BadData("A bound on an input's change must be positive, and needs its last value.")
        freeze(self, state_lags=state_lags, input_lags=input_lags, max_change=max_change)
        gains = [*([self.observer.gain] if self.observer else ()), *(self.hold.gains if self.hold else ())]
        for gain in gains:
            matrix("An observer's gain", gain, self.size, self.n_states)

    @classmethod
    def of(cls, state_lags: Sequence[int], input_lags: Sequence[int], max_change: ArrayLike) -> "Memory":
        """The memory with these lags, and with the last value of each input whose change is bounded."""
        bounds = vector("max_change", max_change, len(input_lags), infinite=True)
        return cls(tuple(state_lags), tuple(np.maximum(input_lags, np.isfinite(bounds))), bounds)

    @classmethod
    def none(cls, n_states: int, n_inputs: int) -> "Memory":
        """A differenced memory that holds nothing, so that z is x."""
        return cls((0,) * n_states, (0,) * n_inputs, np.full(n_inputs, np.inf), is_differenced=True)

    def reaching(self, entries: Iterable[tuple[int, int]]) -> "Memory":
        """This memory, lengthened to hold each (column of (x, u), lag) too."""
        lags = list(self.state_lags + self.input_lags)
        for column, lag in entries:
            lags[column] = max(lags[column], lag)
        return replace(self, state_lags=tuple(lags[: self.n_states]), input_lags=tuple(lags[self.n_states :]))

    @property
    def n_states(self) -> int:
        return len(self.state_lags)

    @property
    def size(self) -> int:
        """The length of z."""
        return len(self.entries)

    @property
    def depth(self) -> int:
        """How many steps it reaches back."""
        return max(self.state_lags + self.input_lags)

    @cached_property
    def entries(self) -> list[tuple[int, int]]:
        """For each entry of z, its column in (x, u) and its lag."""
        lags = self.state_lags + self.input_lags
        earlier = [(column, lag) for column, most in enumerate(lags) for lag in range(1, most + 1)]
        return [(column, 0) for column in range(self.n_states)] + earlier

    def pick(self, column: int, lag: int) -> Array:
        """The row that picks a column of (x, u), at this lag, from (z, u)."""
        present = [(self.n_states + j, 0) for j in range(len(self.input_lags))]
        return np.eye(self.size + len(present))[(self.entries + present).index((column, lag))]

    @cached_property
    def shift(self) -> Array:
        """The matrix that takes (z, u) to the remembered part of z⁺. Its first n rows are zero."""
        rows = [self.pick(column, max(lag - 1, 0)) * (lag > 0) for column, lag in self.entries]
        return np.array(rows)

    @cached_property
    def at_rest(self) -> Array:
        """The matrix that takes (x, u) to the z of a plant that has long stood there."""
        columns, lags = np.array(self.entries).T
        is_difference = self.is_differenced & (columns < self.n_states) & (lags > 0)
        return np.eye(self.n_states + len(self.input_lags))[columns] * ~is_difference[:, None]

    def names(self, state_names: Sequence[str], action_names: Sequence[str]) -> tuple[str, ...]:
        """A name for each entry of z."""
        names = [*state_names, *action_names]

        def name(j: int, lag: int) -> str:
            if self.is_differenced and j < self.n_states:
                return difference_name(names[j], lag)
            return shifted_name(names[j], -lag)

        return tuple(name(j, lag) if lag else names[j] for j, lag in self.entries)

    def extend_constraints(self, constraints: Constraints) -> Constraints:
        """The same limits on z, less any observer's error, with those on each input's change."""
        n = self.n_states
        if self.observer is not None:
            constraints = constraints.tightened(self.observer.state_error)
        C = np.pad(constraints.C, ((0, 0), (0, self.size - n)))
        extended = Constraints(C, constraints.D, constraints.b, constraints.zones)
        for j in np.flatnonzero(np.isfinite(self.max_change)).tolist():
            change = np.outer([1, -1], self.pick(n + j, 0) - self.pick(n + j, 1))
            extended &= Constraints(change[:, : self.size], change[:, self.size :], [self.max_change[j]] * 2)
        return extended

    def is_read_by(self, model: LureModel) -> bool:
        """Whether the plant's step depends on the memory. If not, that only narrows the choice of action."""
        n = self.n_states
        is_read = model.A[:n, n:].any() or any(C[:, n:].any() for C in model.Cq)
        return bool(self.observer or self.is_differenced or is_read)

    def require_fits(self, model: LureModel) -> None:
        """Raise unless `model` is over z, and moves the remembered values as a filter does."""
        n, rest = self.n_states, np.r_[model.x_eq[: self.n_states], model.u_eq]
        if model.continuous or model.B.shape != (self.size, len(self.input_lags)):
            raise BadData(f"The model must be in discrete time, over the memory's {self.size} states.")
        if self.is_differenced:
            return  # The remembered values are learned and checked like the others.
        shifts = np.array_equal(np.c_[model.A, model.B][n:], self.shift[n:]) and not model.G[n:].any()
        if not shifts or not np.array_equal(model.x_eq, self.at_rest @ rest):
            raise BadData("The model's last states must be the earlier values that the memory lists.")
