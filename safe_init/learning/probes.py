"""Directions in which to probe a region."""

import numpy as np

from safe_init._util.arrays import Array


def directions_in(span: Array, count: int, rng: np.random.Generator) -> Array:
    """The rows of `span` and, if there are several, `count` mixes of them; each with both signs."""
    mixes = rng.standard_normal((count if len(span) > 1 else 0, len(span)))
    directions = np.vstack([span, mixes @ span])
    return np.vstack([directions, -directions])
