"""How far off the first predictions of an episode are, since a reset hides any unmeasured speed."""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.data.archive import Archive
from safe_init.data.trajectories import Trajectories
from safe_init.models.lure import LureModel
from safe_init.models.memory import Memory
from safe_init.models.observer import NoiseModel
from safe_init.sets.polytope import axis_bounds

# The readings that may be averaged to see a start through their noise, and the accuracy at which that stops.
_MOST_STEPS, _ACCURATE = 64, 0.03
# An error counts by what it has beyond this many standard errors of its estimate.
_BY_CHANCE = 2.5


def start_errors(model: LureModel, memory: Memory, archive: Archive, links: Trajectories) -> Array:
    """For each of the first steps, a bound on what a reset adds to the error of the model over z.

    It covers the log's own starts, with a margin.
    """
    n, noise = memory.n_states, memory.observer.noise if memory.observer else None
    assert model.region is not None
    ends = np.array(axis_bounds(model.region.normals, model.region.b))
    covered = np.c_[links.lagged(archive, memory.entries, model.u_eq), archive.u]
    covered, (low, high) = covered[((ends[0] <= covered) & (covered <= ends[1])).all(axis=1)], ends[:, :n]
    starts = np.flatnonzero((links.previous < 0) & ((low <= archive.x) & (archive.x <= high)).all(axis=1))
    covered = np.vstack([np.r_[model.x_eq, model.u_eq], covered])
    if noise is None:
        seen = _as_measured(model, memory, archive, links, starts)
    else:
        seen = _through_noise(model, memory, archive, links, starts, noise, covered)
    errors = seen * margin(len(starts))
    # The memory starts as if the plant had stood still, though it may have been let go with no force on it.
    still = (covered[:, :n] - model.x_eq[:n]) @ memory.at_rest[:, :n].T
    drift = np.abs(still @ model.A[:n].T - still[:, :n]).max(axis=0)
    for k, (column, lag) in enumerate(memory.entries):
        if column < n and lag:
            errors[:lag] += np.abs(model.A[:n, k]) * drift[column]
    return errors[: np.flatnonzero(errors.any(axis=1)).max(initial=-1) + 1]


def margin(starts: int) -> float:
    """The largest of a few starts falls well short of the largest that there can be."""
    return float(1 + 3 / np.sqrt(max(starts, 9)))


def _as_measured(
    model: LureModel, memory: Memory, archive: Archive, links: Trajectories, starts: np.ndarray
) -> Array:
    """What the sectors and the disturbance leave of each of the first steps."""
    n, rows, errors = memory.n_states, starts, np.zeros((memory.depth, memory.n_states))
    for error in errors:
        z, u = links.lagged(archive, memory.entries, model.u_eq, rows), archive.u[rows]
        allowed = model.channel_bounds(z, u) @ np.abs(model.G.T) + model.disturbance
        excess = np.abs(archive.x_next[rows] - model.predict(z, u)[:, :n]) - allowed[:, :n]
        error[:], rows = excess.max(axis=0, initial=0.0), links.following[rows]
        rows = rows[rows >= 0]
    return errors


def _through_noise(
    model: LureModel,
    memory: Memory,
    archive: Archive,
    links: Trajectories,
    starts: np.ndarray,
    noise: NoiseModel,
    covered: Array,
) -> Array:
    """The push at the first step that best explains how the readings leave the model's own course."""
    n, errors = memory.n_states, np.zeros((memory.depth, memory.n_states))
    step_size = np.abs(model.predict(*np.hsplit(covered, [memory.size])) - covered[:, : memory.size])[:, :n]
    rows, z = starts, links.lagged(archive, memory.entries, model.u_eq, starts)
    # The unknowns are the first reading's noise, and the push.
    response = np.c_[memory.at_rest[:, :n], np.zeros((memory.size, n))]
    design, misses = [response[:n]], [np.zeros((len(starts), n))]
    deviation, found = np.hypot(noise.white, noise.slow) + noise.process + noise.remainder, np.zeros(n)
    for k in range(_MOST_STEPS):
        if not (going := rows >= 0).any() or going.mean() < 0.5:
            break
        z, response = model.predict(z, archive.u[rows]), model.A @ response
        response[:n, n:] += np.eye(n) * (k == 0)
        design.append(response[:n])
        misses.append(archive.x_next[rows] - z[:, :n])
        weights = np.tile(1 / deviation, k + 2)
        estimator = np.linalg.pinv(np.vstack(design) * weights[:, None])[n:]
        # Process noise and d act as pushes too, and no average removes them.
        doubt = np.linalg.norm(estimator, axis=1) + np.sqrt(k + 1) * (noise.process + noise.remainder)
        pushes = np.abs(np.hstack(misses)[going] * weights @ estimator.T).max(axis=0)
        found, rows = pushes * (pushes > (_BY_CHANCE + 1) * doubt), np.where(going, links.following[rows], -1)
        if (
            np.linalg.norm(estimator, axis=1) <= np.maximum(_ACCURATE * step_size.max(axis=0), doubt / 2)
        ).all():
            break
    errors[: max(*memory.state_lags, 1)] = found
    return errors
