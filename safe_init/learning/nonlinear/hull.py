"""Where a model is claimed: within a polytope round the rows, also in the holes that they leave.

In more than a few states, no log fills its own hull. A hole has rows on every side, so the bound on curvature
is trusted further there than beyond the hull, where a stop or a saturation may begin.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from safe_init._util.arrays import Array, Mask
from safe_init.models.nonlinear import ErrorBound

# How far from a ball its bound is claimed within the hull, in half-ranges of the rows. More lets a set grow
# in fewer steps, on more trust.
FAR = 1.0


def axes_and_diagonals(size: int) -> Array:
    """Each axis, and then the sum and the difference of each pair."""
    axes = np.eye(size)
    return np.array(
        [*axes, *(first + sign * second for first, second in combinations(axes, 2) for sign in (1, -1))]
    )


def with_hull(bound: ErrorBound, psi: Array, unit: Array, is_state: Mask) -> ErrorBound:
    """The bound, with the hull of these features. Actions have limits of their own, and no faces."""
    count = int(is_state.sum())
    whitening = bound.metric[:count, is_state]
    normals = np.vstack([axes_and_diagonals(count) / unit[is_state], whitening[1:]])
    ends = np.array([[along.min(), along.max()] for along in map(psi[:, is_state].dot, normals)]).T
    # The cosine of a short arc hardly varies, and the metric allows for that.
    sizes = np.maximum(np.ptp(ends, axis=0) / 2, np.linalg.norm(normals @ np.linalg.inv(whitening), axis=1))
    faces = np.zeros((len(normals), len(unit)))
    faces[:, is_state] = normals / sizes[:, None]
    is_within = cdist(bound.centres, bound.centres) - bound.radii - bound.radii[:, None] <= FAR + bound.reach
    # From afar a ball must claim no less than those that are nearer to the same place.
    at_reach = bound.floor + bound.slope * bound.reach
    floors, cones = (
        np.array([(is_within * one).max(axis=1) for one in each.T]).T for each in (bound.floor, at_reach)
    )
    outer = np.maximum(floors, cones - at_reach)
    return replace(bound, faces=faces, ends=ends / sizes, outer=outer, far=FAR)
