"""Which steps show something that a certificate's rows did not."""

from __future__ import annotations

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.certificate import Certificate
from safe_init.filters.predictive.margins import SPARE, distances_to_limits
from safe_init.models.estimation import standing_still

# A step is new this far beyond the nearest ball or the hull, in half-ranges of the rows; or this share of the
# way from the rows to a limit.
_BEYOND, _INTO_A_GAP = (0.3, 0.03), 0.25


def are_new(certificate: Certificate | None, x: Array, u: Array, x_next: Array) -> Mask:
    """Whether each step begins beyond the rows, tries a new action, or ends nearer a limit than any did."""
    predictive = certificate.predictive if certificate else None
    if certificate is None or predictive is None or predictive.caution is None:
        return np.ones(len(x), dtype=bool)
    caution, kind, n = predictive.caution, certificate.predictive_filter, certificate.n_states
    s, s_next = x, certificate.angles.wrap(x_next)
    if (memory := certificate.memory) is not None:
        # A step's own change stands for the one before it, which is near enough.
        s, s_next = (standing_still(memory, part, certificate.u_eq) for part in (x, s_next))
        for k, (column, lag) in enumerate(memory.entries[n:], n):
            s[:, k] = (
                u[:, column - n]
                if column >= n
                else (lag == 1) * (certificate.angles.near(x_next, x) - x)[:, column]
            )
    is_untried = ((u < caution.tried_low) | (u > caution.tried_high)).any(axis=1)
    distances, sizes = distances_to_limits(
        kind.tables.certified_limits, np.c_[s_next, u], predictive.model.scale
    )
    is_nearer = (distances < 2 * caution.spare * (1 - _INTO_A_GAP)) & (caution.spare > SPARE * sizes)
    is_beyond = kind.model.distances(np.c_[s, u]) > _BEYOND
    return np.asarray(is_untried | is_nearer.any(axis=1) | is_beyond.any(axis=1))
