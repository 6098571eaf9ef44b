"""The policy that made the log. A curved feedback law fills its log's convex hull with untried actions."""

from __future__ import annotations

import numpy as np

from safe_init._arrays import Array, Mask
from safe_init.learning.frame import some_rows
from safe_init.learning.surrogate import fit_surrogate

_ROWS = 4000
# Past this share of an action's spread, the dither is so wide that the law hides nothing.
_WIDE_DITHER = 0.85


class Habit:
    """Each action as a function of the state, and how far the rows z = (x, u) ever stray from it."""

    def __init__(self, z: Array, n_states: int, rng: np.random.Generator) -> None:
        self._n_states = n_states
        z = z[some_rows(len(z), _ROWS, rng)]
        x, self._laws = z[:, :n_states], []
        for column in range(n_states, z.shape[1]):
            law = fit_surrogate(x, z[:, column], rng=rng)
            dither = law.errors(x, z[:, column])
            if len(law.directions) and dither.std() < _WIDE_DITHER * z[:, column].std():
                self._laws.append((column, law, dither.min(), dither.max()))

    def untried(self, z: Array) -> Mask:
        """Whether each point's action is farther from the law than any that was logged."""
        beyond = np.zeros(len(z), dtype=bool)
        for column, law, low, high in self._laws:
            departure = z[:, column] - law.predict(z[:, : self._n_states])
            beyond |= (departure < low) | (departure > high)
        return beyond
