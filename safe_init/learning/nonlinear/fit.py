"""From rows to a `NonlinearModel`, and the risk that they show for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from safe_init._util.arrays import Array, Mask
from safe_init.data.crowding import at_most
from safe_init.learning.noise import Noise
from safe_init.learning.nonlinear.error_bound import REACH, ChannelErrors, Cover, calibrate, whitening_metric
from safe_init.learning.nonlinear.mean import ChannelFit, find_directions, shared_channels
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.order_statistics import OrderStatistics
from safe_init.learning.regression.kernel import Indices
from safe_init.learning.structure import MATERIAL, RESOLUTION
from safe_init.learning.time_series import autocorrelation_time
from safe_init.models.evaluation import CompiledModel
from safe_init.models.nonlinear import ErrorBound, NonlinearModel, features
from safe_init.models.prior import Prior, channel_arguments

# Folds are made of runs of consecutive rows, since a row's neighbours in time would give it away.
_FOLDS, _RUNS_PER_FOLD = 4, 10
# The share of the rows, furthest out, that is predicted from the rest to see how errors grow beyond the data.
_SHELL = 0.1
# Rows near rest show no curvature, so at least this much is assumed: over one half-range, a channel's slope
# may change by this share of itself. More is more cautious beyond the rows, and leaves less room there.
DEFAULT_CURVATURE = 0.2
# Where no row shows an action entering other than linearly, a distance in it counts by this share.
_LINEAR_ACTION_WEIGHT = 0.4
# Beyond the rows, the bound is at least this many of the regression's standard deviations.
_DEVIATIONS = 3.0
# The bound is built from this many rows, and then from any others that do not fit it.
_CALIBRATED_ROWS = 20_000
# Noise seldom exceeds this many times its median size. What does is the fit's own error, as at a kink.
_LARGEST_NOISE = 10.0


@dataclass(frozen=True, eq=False)
class NonlinearFit:
    """A model, each row's held-out `errors` in normalized states, and how many rows are independent.

    `misses` counts the held-out rows that the other rows' bound did not cover. `noise` is the part of the
    errors that is alike everywhere.
    """

    model: NonlinearModel
    errors: Array
    order: OrderStatistics
    misses: int
    notes: list[str]
    noise: Array

    @property
    def is_noisy(self) -> bool:
        """Whether the errors are more than a good fit's own, at more than a few rows."""
        return bool(np.quantile(np.abs(self.errors), 0.9, axis=0).max() > MATERIAL)


def fit_nonlinear(
    data: NormalizedData,
    angles: tuple[int, ...],
    prior: Prior,
    *,
    is_ordinary: Mask,
    seed: int,
    tick: Callable[[], object],
    like: NonlinearModel | None = None,
) -> NonlinearFit:
    """Fit the mean, and calibrate the bound.

    Args:
        data: the rows, with the step of each angle taken the short way round.
        is_ordinary: false for rows that no smooth model fits, such as impacts. They only raise the bound.
        like: an earlier model of this plant. Its channels and directions are kept, which saves their search.
    """
    n, points = data.n_states, data.to_plant(data.z)
    centre = data.centre if like is None else like.centre
    unit = np.r_[data.scale, data.scale[list(angles)]]
    unit[[*angles, *range(len(centre), len(unit))]] = np.tile(np.minimum(data.scale[list(angles)], 1.0), 2)
    z, steps = features(points, centre, angles) / unit, data.step * data.scale[:n]
    rows = data.uncrowded[is_ordinary[data.uncrowded]]

    basis = data.scale[:n, None] * shared_channels(z[rows], data.step[rows]) if like is None else like.basis
    values = np.linalg.solve(basis, steps.T).T
    pairs = [(j, len(centre) + a) for a, j in enumerate(angles)]
    if like is None:
        declared = _declared_features(prior, data, angles)
        groups = [[j, *(cosine for sine, cosine in pairs if sine == j)] for j in range(len(centre))]
        found = [find_directions(z, y, rows, declared, seed, tick) for y in values.T]
        usual = np.median([np.linalg.norm(W, axis=0) for W in found], axis=0)
        fits = [ChannelFit.best(z, y, rows, W, usual, groups) for y, W in zip(values.T, found, strict=True)]
    else:
        fits = [
            ChannelFit.along(z, y, rows, [term.directions * unit for term in like.terms if term.channel == i])
            for i, y in enumerate(values.T)
        ]
    terms = tuple(term for i, fit in enumerate(fits) for term in fit.kernel_sums(i, unit))

    folds = np.empty(len(z), dtype=np.intp)
    folds[data.trajectories.order] = np.arange(len(z)) * (_FOLDS * _RUNS_PER_FOLD) // len(z) % _FOLDS
    own, held_out = values - np.array([fit.predict(z) for fit in fits]).T, np.empty_like(values)
    for fold in range(_FOLDS):
        held_out[folds == fold] = np.array([fit.errors_without(folds == fold) for fit in fits]).T
        tick()
    sizes = np.maximum(np.abs(own), np.abs(held_out))

    actions, weight = slice(n, len(centre)), 1.0
    if not any(term.directions[:, actions].any() for term in terms):
        # If the plant is affine in u then so is the error, which is therefore largest at a logged level.
        weight = 0.0 if prior.control_affine else _LINEAR_ACTION_WEIGHT
    metric = whitening_metric(z[at_most(data.uncrowded, _CALIBRATED_ROWS)], actions, pairs, weight)
    places = z @ metric.T
    growth = _growth(fits, places, sizes, rows)

    noise, rows_per_value, notes = _noise(data, held_out, is_ordinary)
    # A float32 reading is rounded in proportion to its size, and the sum of the kernels to that of its terms.
    rounding = np.abs(np.linalg.inv(basis)) @ (2.0**-24 * np.abs(points[:, :n]).max(axis=0))
    least = (
        np.minimum(rounding, MATERIAL)
        + RESOLUTION / 2
        + 1e-14 * sum(np.abs(term.weights).sum() for term in terms)
    )
    curvature = DEFAULT_CURVATURE if prior.curvature is None else prior.curvature
    bends = curvature / 2 * np.sqrt(3) * values[rows].std(axis=0)

    used = at_most(data.uncrowded, _CALIBRATED_ROWS) if len(z) > _CALIBRATED_ROWS else np.arange(len(z))
    possible = partial(_nearest_possible, data, centre, angles, unit)
    while True:
        errors = [
            ChannelErrors(sizes[used, i], growth[used, i], least[i], noise[i], bends[i]) for i in range(n)
        ]
        bound, shares = calibrate(Cover(places[used]), metric / unit, errors, folds[used], is_ordinary[used])
        bound = _with_doubt(bound, fits, metric, possible)
        model = NonlinearModel(centre, data.scale, angles, basis, terms, bound)
        tick()
        others = np.setdiff1d(np.arange(len(z)), used)
        misfits = others[(sizes[others] > CompiledModel(model).bounds(points[others])).any(axis=1)]
        if not len(misfits):
            break
        used = np.union1d(used, misfits)
    in_time = shares[np.argsort(np.argsort(data.trajectories.order)[used])]
    bursts = autocorrelation_time((in_time > np.quantile(in_time, 0.97)).astype(float))
    independent = len(used) / max(bursts, rows_per_value)
    order = OrderStatistics(len(used), independent, n)
    return NonlinearFit(
        model,
        in_states := held_out @ basis.T / data.scale[:n],
        order,
        int((shares > 1 + 1e-9).sum()),
        notes,
        _as_noise(in_states, is_ordinary),
    )


def _declared_features(prior: Prior, data: NormalizedData, angles: tuple[int, ...]) -> Array | None:
    """The scaled features that the prior's q is made of. An angle in q stands for its sine and its cosine."""
    if not prior.declares_q:
        return None
    n, size = data.n_states, len(data.scale)
    count = next((len(q) for q in (prior.Cq, prior.Dq) if isinstance(q, tuple)), 1)
    Cq, Dq = channel_arguments(prior.Cq, prior.Dq, count, n, size - n)
    q = np.pad(
        np.vstack([np.c_[C, D] for C, D in zip(Cq, Dq, strict=True)]) * data.scale, ((0, 0), (0, len(angles)))
    )
    turned = [j for a, i in enumerate(angles) if q[:, i].any() for j in (i, size + a)]
    q[:, turned] = 0.0
    q = np.unique(np.vstack([q[q.any(axis=1)], np.eye(q.shape[1])[turned]]), axis=0)
    return q if len(q) else None


def _growth(fits: list[ChannelFit], places: Array, sizes: Array, rows: Indices) -> Array:
    """At the outermost rows, how fast the error of a fit to the others grows with the distance from those."""
    radius = np.linalg.norm(places - places[rows].mean(axis=0), axis=1)
    is_outer, growth = np.zeros(len(places), dtype=bool), np.zeros_like(sizes)
    is_outer[rows] = radius[rows] > np.quantile(radius[rows], 1 - _SHELL)
    if is_outer.any():
        distances = KDTree(places[rows[~is_outer[rows]]]).query(places[is_outer])[0]
        errors = np.abs([fit.errors_without(is_outer) for fit in fits]).T
        growth[is_outer] = np.maximum(errors - sizes[is_outer], 0) / np.maximum(distances, REACH / 2)[:, None]
    return growth


def _with_doubt(
    bound: ErrorBound, fits: list[ChannelFit], metric: Array, possible: Callable[[Array], Array]
) -> ErrorBound:
    """The bound, raised to cover the regression's own doubt at probes on and beyond each ball's surface.

    That guarantees nothing by itself. But it tells a rough function, which cannot be extrapolated, from a
    smooth one, in places where no held-out row lies. `possible` moves features to where a plan could be.
    """
    floor, slope, inverse, radii = (
        bound.floor.copy(),
        bound.slope.copy(),
        np.linalg.pinv(metric),
        bound.radii[:, None],
    )
    ends = np.maximum(bound.low - bound.centres, -radii), np.minimum(bound.high - bound.centres, radii)
    for i, fit in enumerate(fits):
        used = np.any([term.fit.directions.any(axis=0) for term in fit.terms], axis=0)
        usual = np.quantile(fit.std(fit.z[fit.rows[:1000]]), 0.95)
        axes = np.flatnonzero(np.abs(inverse[used]).sum(axis=0) > 0.1)
        for further, axis, (side, end) in product(
            (0, REACH / 3, REACH), axes, zip((-1, 1), ends, strict=True)
        ):
            probes = possible(
                bound.centres @ inverse.T + np.outer(end[:, axis] + side * further, inverse[:, axis])
            )
            t = bound.distances(probes @ metric.T)
            doubt = _DEVIATIONS * (fit.std(probes) - usual) - bound.curvature[i] * t**2
            floor[:, i] = np.maximum(floor[:, i], doubt * (t < REACH / 30))
            slope[:, i] = np.maximum(
                slope[:, i], (doubt - floor[:, i]) / np.maximum(t, REACH / 30) * (t < 1.5 * REACH)
            )
    return replace(bound, floor=floor, slope=slope)


def _nearest_possible(
    data: NormalizedData, centre: Array, angles: tuple[int, ...], unit: Array, z: Array
) -> Array:
    """z, with the states within their limits, each angle on its circle, and each action a logged one."""
    n, size, psi = data.n_states, len(centre), z * unit
    points = psi[:, :size] + centre
    points[:, angles] = centre[list(angles)] + np.arctan2(psi[:, angles], psi[:, size:] + 1)
    low, high = (
        data.to_plant(np.where(is_open, 2 * end, end))
        for end, is_open in zip((data.low, data.high), data.open, strict=True)
    )
    points = np.clip(points, low, high)
    for j in range(n, size):
        logged = data.centre[j] + data.scale[j] * np.unique(data.z[:_CALIBRATED_ROWS, j])
        points[:, j] = logged[np.searchsorted((logged[1:] + logged[:-1]) / 2, points[:, j])]
    return features(points, centre, angles) / unit


def _as_noise(errors: Array, is_used: Mask) -> Array:
    """The errors, as far as they are alike everywhere. The local bound covers what stands out."""
    median = np.median(np.abs(errors[is_used]), axis=0)
    largest = _LARGEST_NOISE * median * (_LARGEST_NOISE * median > 2 * MATERIAL)
    return np.asarray(np.clip(errors, -largest, largest) * is_used[:, None])


def _noise(data: NormalizedData, errors: Array, is_used: Mask) -> tuple[Array, float, list[str]]:
    """A bound on each channel's noise and on what actions drive of it, and how many rows count as one."""
    rows = np.flatnonzero(is_used)
    if not (usual := _as_noise(errors, is_used)[rows]).any():
        return np.zeros(errors.shape[1]), 1.0, []
    noise = Noise(data, rows, usual, np.zeros(len(data.scale)))
    # A slope that varies between episodes is at its worst at the edge of the rows.
    bound = (noise.tail_bound(usual[:0]) + noise.gains.sum(axis=1)) * usual.any(axis=0)
    return bound, noise.autocorrelation_time, noise.findings[:3]
