"""What the default excitation has seen of a plant, and where it should go next."""

from __future__ import annotations

from collections import deque

import numpy as np

from safe_init._util.arrays import Array

# The number of recent entries that are kept. More give a steadier fit, but a slower one.
_WINDOW = 4000
# With no limit in sight, the box grows by this factor at each fit. More finds them sooner, but overshoots.
_GROWTH = 1.5


class BoxScaling:
    """A box, and the map between it and [−1, 1]. A side of no width maps to 0."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        self._middle, self._half = (high + low) / 2, (high - low) / 2
        self._divisor = np.where(self._half > 0, self._half, np.inf)

    @classmethod
    def around(cls, points: Array) -> BoxScaling:
        return cls(points.min(axis=0), points.max(axis=0))

    def scale(self, value: Array) -> Array:
        return (value - self._middle) / self._divisor

    def unscale(self, value: Array) -> Array:
        return np.minimum(np.maximum(self._middle + self._half * value, self.low), self.high)


class ExplorationHistory:
    """The latest transitions, starts, states passed while tracking, and states at which episodes failed.

    A transition is (x, u, x⁺, its step within the episode). `limits` has the known lower and upper limits of
    the state in its two rows.
    """

    def __init__(self, limits: Array) -> None:
        self._limits = limits
        self.transitions: deque[tuple[Array, Array, Array, int]] = deque(maxlen=_WINDOW)
        self.starts, self.tracked, self.failures = (deque[Array](maxlen=_WINDOW) for _ in range(3))

    @property
    def has_met_limits(self) -> bool:
        return bool(self.failures or np.isfinite(self._limits).any())

    def box_to_fill(self, x: Array) -> BoxScaling:
        """The known limits; else those that episodes end at; else somewhat more than the states `x` span."""
        seen, centre = BoxScaling.around(x), np.mean(self.starts, axis=0)
        failures = seen.scale(np.reshape(self.failures, (-1, x.shape[1])))
        # A side is a limit if more than a few failures lie beyond it.
        is_limit = np.array([failures < -1, failures > 1]).sum(axis=1) >= 3 + 0.03 * len(failures)
        grown = centre + [[-_GROWTH], [_GROWTH]] * np.abs(x - centre).max(axis=0)
        guessed = np.where(is_limit, [seen.low, seen.high], grown)
        return BoxScaling(*np.where(np.isfinite(self._limits), self._limits, guessed))

    def share_beyond_starts(self) -> float:
        """The share of the tracked states that lie outside the box around the starts."""
        starts, tracked = BoxScaling.around(np.array(self.starts)), np.array(self.tracked)
        margin = (starts.high - starts.low) / 40
        return float(((tracked < starts.low - margin) | (tracked > starts.high + margin)).any(axis=1).mean())
