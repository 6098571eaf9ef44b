"""Patterns in what a fit leaves over that show a false premise: a wrong prior, or a missing state."""

import numpy as np
from scipy import stats

from safe_init._util.arrays import Array
from safe_init.errors import NotCertifiable
from safe_init.learning.noise import MATERIAL
from safe_init.learning.normalized_data import NormalizedData

_CHANCE = 1e-6
_ROWS = 10_000
# The fit's own errors are not quite noise, so a pattern must explain this share beyond chance.
_CLEAR_SHARE = 0.03
_LAG_SHARE = 0.1


def depends_on(z: Array, errors: Array, resolution: float, reach: Array) -> bool:
    """Whether the errors depend on z. `reach` is how far each column would be certified beyond its rows.

    A faint dependence counts if it would no longer be faint that far out.
    """
    largest = np.abs(errors).max()
    if largest <= resolution:
        return False
    stride = len(z) // _ROWS + 1
    z, errors = z[::stride], errors[::stride]
    first, second = np.triu_indices(z.shape[1])
    for terms in (z, np.c_[z, z[:, first] * z[:, second], z**3]):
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
    return _regression(np.c_[z[:, freed], np.abs(z[:, freed])], np.abs(errors))[1] > 0


def require_no_lag(data: NormalizedData, errors: Array) -> None:
    """Raise if the last action still acts, and could do so much more than the smooth log shows.

    `errors` has a row for each of the frame's, and a column for each state.
    """
    n = data.n_states
    follows = np.abs(data.z[1:, :n] - data.z[:-1, :n] - data.step[:-1]).max(axis=1) < 1e-9
    now = 1 + np.flatnonzero(follows)[: 5 * _ROWS]
    # Sensor noise shows in the previous error, and is no lag.
    known = np.c_[np.ones(len(now)), data.z[now], errors[now - 1] / (errors.std(axis=0) + 1e-300)]
    if len(now) < 5 * known.shape[1]:
        return
    targets = np.c_[errors[now], data.z[now - 1, n:]]
    leftovers, earlier_actions = np.hsplit(targets - known @ np.linalg.lstsq(known, targets)[0], [n])
    for name, earlier in zip(data.names[n:], earlier_actions.T, strict=True):
        # An agent can change an action by its whole range in one step.
        unseen = 1 - np.abs(earlier).max()
        for target, leftover, error in zip(data.names, leftovers.T, errors.T, strict=False):
            slope, beyond_chance = _regression(earlier[:, None], leftover)
            matters = abs(slope[0]) * unseen > max(np.abs(error).max() / 2, MATERIAL)
            if earlier.std() > 1e-6 and beyond_chance > _LAG_SHARE and matters:
                raise NotCertifiable(
                    f"The state is incomplete: the next {target} also depends on the previous step's {name}, "
                    "as with a delay or a slow actuator. The log's actions change too slowly to show "
                    f"what a sudden change would do. Add '{name}[-1]' to the state, or the actuator's own "
                    "output; or log with actions that jump."
                )


def _regression(terms: Array, values: Array) -> tuple[Array, float]:
    """The slopes, and the share of the variance that they explain beyond what chance could."""
    terms, values = terms - terms.mean(axis=0), values - values.mean()
    slopes, _, rank, _ = np.linalg.lstsq(terms.T @ terms, terms.T @ values, rcond=1e-12)
    explained = (terms @ slopes) @ values / (values @ values + 1e-300)
    return slopes, float(explained - stats.beta.isf(_CHANCE, max(rank, 1) / 2, (len(terms) - rank - 1) / 2))
