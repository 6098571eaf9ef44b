"""What the default excitation has seen of a plant, and where it should go next."""

from __future__ import annotations

from collections import deque

import numpy as np

from safe_init._util.arrays import Array

_MEMORY = 4000
_GROWTH = 1.5


class Span:
    """A box, and the map between it and [−1, 1]. A side of no width maps to 0."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        self._middle, self._half = (high + low) / 2, (high - low) / 2
        self._divisor = np.where(self._half > 0, self._half, np.inf)

    @classmethod
    def around(cls, points: Array) -> Span:
        return cls(points.min(axis=0), points.max(axis=0))

    def scale(self, value: Array) -> Array:
        return (value - self._middle) / self._divisor

    def unscale(self, value: Array) -> Array:
        return np.minimum(np.maximum(self._middle + self._half * value, self.low), self.high)


class ExplorationHistory:
    """The latest steps (x, u, x⁺), starts, states passed on tours, and states at which episodes failed.

    `limits` has the known lower and upper limits of the state in its two rows.
    """

    def __init__(self, limits: Array) -> None:
        self._limits = limits
        self.steps: deque[tuple[Array, Array, Array]] = deque(maxlen=_MEMORY)
        self.starts, self.toured, self.exits = (deque[Array](maxlen=_MEMORY) for _ in range(3))

    @property
    def has_met_limits(self) -> bool:
        return bool(self.exits or np.isfinite(self._limits).any())

    def box_to_fill(self, x: Array) -> Span:
        """The known limits; else those that episodes end at; else somewhat more than the states `x` span."""
        seen, centre = Span.around(x), np.mean(self.starts, axis=0)
        exits = seen.scale(np.reshape(self.exits, (-1, x.shape[1])))
        is_wall = np.array([exits < -1, exits > 1]).sum(axis=1) >= 3 + 0.03 * len(exits)
        grown = centre + [[-_GROWTH], [_GROWTH]] * np.abs(x - centre).max(axis=0)
        guessed = np.where(is_wall, [seen.low, seen.high], grown)
        return Span(*np.where(np.isfinite(self._limits), self._limits, guessed))

    def share_beyond_starts(self) -> float:
        """The share of the toured states that lie outside the box around the starts."""
        starts, toured = Span.around(np.array(self.starts)), np.array(self.toured)
        margin = (starts.high - starts.low) / 40
        return float(((toured < starts.low - margin) | (toured > starts.high + margin)).any(axis=1).mean())
