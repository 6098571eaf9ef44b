"""The states z that a memory would have held along a log."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from safe_init._util.arrays import Array, Mask
from safe_init.data.archive import Archive
from safe_init.data.trajectories import Trajectories
from safe_init.models.lure import LureModel
from safe_init.models.memory import Memory
from safe_init.sets.constraints import Constraints

# An estimate is trusted once under this share of what it remembers came from outside the region.
_STALE = 0.1
# What a start hides can be far larger than what a short way outside the region adds.
_AT_START = 10.0


def replay(model: LureModel, memory: Memory, archive: Archive, links: Trajectories) -> Array:
    """z before each row's step. Each run of consecutive rows is met as `SafetyFilter` meets an episode."""
    z = links.lagged(archive, memory.entries, model.u_eq)
    if memory.observer is not None:
        gains = np.array([*(memory.hold.gains if memory.hold else ()), memory.observer.gain])
        z, x_next = z - model.x_eq, archive.x_next - model.x_eq[: memory.n_states]
        pushes = (archive.u - model.u_eq) @ model.B.T
        _observe(z, pushes, x_next, links.order, links.following, links.time, model.A.copy(), gains)
        z += model.x_eq
    return z


def are_covered(
    model: LureModel, memory: Memory, limits: Constraints, z: Array, u: Array, links: Trajectories
) -> Mask:
    """The rows for which the model is claimed: (z, u) keeps the `limits`, and z rests on such rows alone."""
    inside = limits.contains(z, u)
    if not memory.is_read_by(model):
        return inside
    if memory.observer is not None:
        loop = model.A - memory.observer.gain @ model.A[: memory.n_states]
        pole, first = np.abs(np.linalg.eigvals(loop)).max(), _AT_START * any(memory.state_lags)
        inside &= _staleness(inside, links.order, links.previous, pole, first) < _STALE
    return inside & (links.time >= max(memory.depth, len(memory.hold or ())))


@njit(cache=True)
def _observe(
    z: Array,
    pushes: Array,
    x_next: Array,
    order: NDArray[np.intp],
    following: NDArray[np.intp],
    time: NDArray[np.intp],
    A: Array,
    gains: Array,
) -> None:
    """Overwrite z, in deviations, with the observer's estimates after each episode's first row."""
    size, n = gains.shape[1:]
    predicted = np.empty(size)
    for row in order:
        if following[row] < 0:
            continue
        for i in range(size):
            predicted[i] = pushes[row, i]
            for j in range(size):
                predicted[i] += A[i, j] * z[row, j]
        step = min(time[row], len(gains) - 1)
        for i in range(size):
            z[following[row], i] = predicted[i]
            for j in range(n):
                z[following[row], i] += gains[step, i, j] * (x_next[row, j] - predicted[j])


@njit(cache=True)
def _staleness(
    inside: Mask, order: NDArray[np.intp], previous: NDArray[np.intp], pole: float, first: float
) -> Array:
    """For each row, the weight of the earlier ones outside, under a memory that fades by `pole` a step."""
    stale = np.empty(len(inside))
    for row in order:
        last = previous[row]
        stale[row] = first if last < 0 else pole * stale[last] + (1 - pole) * (not inside[last])
    return stale
