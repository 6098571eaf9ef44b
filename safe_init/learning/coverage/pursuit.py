"""Projection pursuit: the one direction along which a faint, wavy dependence shows best."""

import numpy as np
from scipy import stats

from safe_init._util.arrays import Array

_BINS, _CANDIDATES = 16, 400
_SPREADS = (1e3, 0.3, 0.1, 0.03)  # Of each round's candidates about the best so far. The first is all round.
_CHANCE = 1e-8


def telling_direction(x: Array, y: Array, rng: np.random.Generator) -> Array | None:
    """A unit vector along which the mean of y varies by more than chance would, if one is found."""
    x, y, best, score = x - x.mean(axis=0), (y - y.mean()) / (y.std() + 1e-300), np.eye(x.shape[1])[0], 0.0
    for spread in _SPREADS:
        nearby = best + rng.normal(0, spread, (_CANDIDATES, len(best)))
        candidates = np.vstack([best, np.eye(len(best)), nearby])
        candidates /= np.linalg.norm(candidates, axis=1, keepdims=True)
        scores = [_explained(x @ direction, y) for direction in candidates]
        best, score = candidates[np.argmax(scores)], max(scores)
    return best if score > stats.chi2.isf(_CHANCE, _BINS - 1) else None


def _explained(s: Array, y: Array) -> float:
    """The sum of squares that the means of y in bins of s explain."""
    bins = ((s - s.min()) * (0.999 * _BINS / (np.ptp(s) + 1e-300))).astype(np.intp)
    return float((np.bincount(bins, y) ** 2 / np.maximum(np.bincount(bins), 1)).sum())
