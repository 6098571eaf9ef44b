"""The policy that made the log. A curved feedback law fills its log's convex hull with untried actions."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from safe_init._util.arrays import Array, Mask
from safe_init.learning.coverage.pursuit import telling_direction
from safe_init.learning.normalized_data import some_rows
from safe_init.learning.regression.surrogate import Surrogate, fit_surrogate

_ROWS = 4000
# The dither's outermost share may be the fit's worst errors. It counts only where it is beyond all doubt.
_FRINGE, _DOUBT = 0.01, 4.0
# This many neighbours would not all miss this share of the dither by chance.
_NEIGHBOURS, _MISSED = 100, 0.25
# Past this share of an action's spread, the dither is so wide that the law hides nothing.
_WIDE_DITHER = 0.85
# A law that bends by less than this share of its dither's spread is left to the region's own cuts.
_STRAIGHT = 0.25


class BehaviorPolicy:
    """Each action as a function of the state, and how far the rows z = (x, u) stray from it.

    Each of `views` shows an action against a direction along which its mean, or its spread, is curved.
    """

    def __init__(self, z: Array, n_states: int, rng: np.random.Generator) -> None:
        self._n_states = n_states
        self.views: list[Array] = []
        z, axes = z[some_rows(len(z), _ROWS, rng)], np.eye(z.shape[1])
        x, self._laws = z[:, :n_states], {}
        for column in range(n_states, z.shape[1]):
            mean = fit_surrogate(x, z[:, column], rng=rng)
            dither = mean.errors(x, z[:, column])
            if dither.std() < min(_WIDE_DITHER * z[:, column].std(), _bend(mean, x) / _STRAIGHT):
                self._laws[column] = _DitheredLaw(mean, x, dither)
            off_plane = _off_plane(x, z[:, column])
            for target in (off_plane, np.abs(off_plane)):
                if (direction := telling_direction(x, target, rng)) is not None:
                    self.views.append(np.vstack([direction @ axes[:n_states], axes[column]]))

    def untried(self, z: Array) -> Mask:
        """Whether each point's action is farther from the law than any that was logged near its state."""
        beyond = np.zeros(len(z), dtype=bool)
        for column, law in self._laws.items():
            beyond |= law.untried(z[:, : self._n_states], z[:, column])
        return beyond


def _bend(mean: Surrogate, x: Array) -> float:
    """How far the law surely departs from a plane, leaving out the few rows that a fit may have chased."""
    return float(np.quantile(np.abs(_off_plane(x, mean.predict(x))) - mean.std(x), 1 - _FRINGE))


def _off_plane(x: Array, values: Array) -> Array:
    affine = np.c_[x, np.ones(len(x))]
    return values - affine @ np.linalg.lstsq(affine, values)[0]


class _DitheredLaw:
    """One action's mean, and the range of the dither around each row.

    That is the whole log's range, except where the dither is plainly narrower, as where an action saturates.
    """

    def __init__(self, mean: Surrogate, x: Array, dither: Array) -> None:
        self._mean, self._rows = mean, KDTree(x)
        nearby = self._rows.query(x, k=min(_NEIGHBOURS, len(x)))[1]
        # The second pass carries a narrow range out to the edge of the place where it was seen.
        least = dither[nearby].min(axis=1)[nearby].max(axis=1)
        most = dither[nearby].max(axis=1)[nearby].min(axis=1)
        low, narrow_low, narrow_high, high = np.quantile(dither, [_FRINGE, _MISSED, 1 - _MISSED, 1 - _FRINGE])
        doubt = _DOUBT * mean.std(x) + dither.std()
        low, high = min(low, (dither + doubt).min()), max(high, (dither - doubt).max())
        self._low = np.where(least > narrow_low, least, low)
        self._high = np.where(most < narrow_high, most, high)

    def untried(self, x: Array, u: Array) -> Mask:
        departure, doubt, nearest = u - self._mean.predict(x), self._mean.std(x), self._rows.query(x)[1]
        return np.logical_or(departure - doubt < self._low[nearest], departure + doubt > self._high[nearest])
