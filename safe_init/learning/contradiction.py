"""Whether the errors of a fit still depend on the state or the action, which shows that a prior is false."""

import numpy as np
from scipy import stats

from safe_init._util.arrays import Array
from safe_init.data.crowding import at_most, uncrowded_rows
from safe_init.learning.structure import MATERIAL

_FALSE_ALARMS = 1e-6
_ROWS = 10_000
# The fit's own errors are not quite noise, so a pattern must explain this share beyond chance.
_CLEAR_SHARE = 0.03


def depends_on(z: Array, errors: Array, resolution: float, reach: Array) -> bool:
    """Whether the errors depend on z. `reach` is how far each column would be certified beyond its rows.

    A faint dependence counts if it would no longer be faint that far out.
    """
    largest = np.abs(errors).max()
    if largest <= resolution:
        return False
    rows = at_most(uncrowded_rows(z), _ROWS)
    z, errors = z[rows], errors[rows]
    for terms in (z, polynomial_terms(z)):
        if terms.shape[1] > len(z) / 4:
            break
        slopes, beyond_chance = _regression(terms, errors)
        if beyond_chance * errors.var() > resolution**2 and beyond_chance > _CLEAR_SHARE:
            return True
        if terms is z and beyond_chance > 0 and np.abs(slopes) @ reach > largest:
            return True
    freed = reach > 0.5
    if not freed.any() or largest < MATERIAL:
        return False
    # Noise that grows with a column is not bounded by what a small part of its range showed.
    return explained_share(np.c_[z[:, freed], np.abs(z[:, freed])], np.abs(errors)) > 0


def polynomial_terms(z: Array) -> Array:
    """The columns, their products in pairs, and their cubes."""
    first, second = np.triu_indices(z.shape[1])
    return np.c_[z, z[:, first] * z[:, second], z**3]


def explained_share(terms: Array, values: Array) -> float:
    """The share of the values' variance that the terms explain, beyond what chance could."""
    return _regression(terms, values)[1]


def _regression(terms: Array, values: Array) -> tuple[Array, float]:
    terms, values = terms - terms.mean(axis=0), values - values.mean()
    slopes, _, rank, _ = np.linalg.lstsq(terms.T @ terms, terms.T @ values, rcond=1e-12)
    explained = (terms @ slopes) @ values / (values @ values + 1e-300)
    chance = stats.beta.isf(_FALSE_ALARMS, max(rank, 1) / 2, (len(terms) - rank - 1) / 2)
    return slopes, float(explained - chance)
