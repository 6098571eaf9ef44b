"""A `NonlinearModel` in compiled form: its prediction, its slopes and its error bound at a point."""

from collections.abc import Sequence
from math import cos, inf, sin, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from safe_init._util.arrays import Array
from safe_init._util.kernels import entry_point, kernel
from safe_init.models.nonlinear import Hinge, KernelSum, NonlinearModel

TURN = 2 * np.pi
# exp(−t) is the 64th power of a series in t/64, which vectorises, unlike the library's.
_SERIES = tuple((1 / np.cumprod(np.arange(1.0, 14.0))[::-1]).tolist())
_FURTHEST = 40.0


class Mean(NamedTuple):
    """g, with every term padded to one size. `predict` leaves its results in `psi`, `g` and `slopes`."""

    centre: Array
    angles: NDArray[np.int64]
    basis: Array
    affine: Array
    shapes: NDArray[np.int64]  # Each term's channel, and its numbers of directions and of points.
    directions: Array  # These and the points are multiplied by √5.
    points: Array
    weights: Array
    hinges: Array  # For each, its normal, and then its offset, its weight and its channel.
    psi: Array
    g: Array
    slopes: Array
    work: Array


class Balls(NamedTuple):
    """The error bound. `locate` leaves the point's own coordinates in `place`.

    `beyond_hull` leaves in `excess` its coordinate along each face's normal, and how far past it it is.
    """

    metric: Array
    centres: Array
    radii: Array
    low: Array
    high: Array
    floor: Array
    slope: Array
    curvature: Array
    frontier: Array
    outer: Array
    faces: Array  # Transposed, so that all are evaluated at once.
    ends: Array
    stretch: Array  # The most that a unit step in the balls' metric moves along each face's normal.
    least_far: Array  # No ball claims less than this from beyond `reach`.
    reach: float
    far: float
    place: Array
    excess: Array
    coarse: NDArray[np.float32]  # The centres, then the largest squared radius less each ball's own.
    scores: NDArray[np.float32]


def mean_tables(
    centre: Array, angles: tuple[int, ...], basis: Array, terms: Sequence[KernelSum], hinges: Sequence[Hinge]
) -> Mean:
    n, size = len(basis), len(centre) + len(angles)
    affine, bent = np.zeros((n, size + 1)), [term for term in terms if len(term.weights)]
    for term in terms:
        affine[term.channel] += term.affine
    shapes = np.array([(term.channel, *term.points.T.shape) for term in bent], dtype=np.int64).reshape(-1, 3)
    _, rank, count = shapes.max(axis=0, initial=0)
    directions, points = np.zeros((len(bent), rank, size)), np.zeros((len(bent), rank, count))
    weights = np.zeros((len(bent), count))
    for i, (term, (_, r, k)) in enumerate(zip(bent, shapes, strict=True)):
        directions[i, :r], points[i, :r, :k] = sqrt(5) * term.directions, sqrt(5) * term.points.T
        weights[i, :k] = term.weights
    return Mean(
        centre.copy(),
        np.array(angles, dtype=np.int64),
        np.array(basis, order="C"),
        affine,
        shapes,
        directions,
        points,
        weights,
        np.array([np.r_[one.normal, one.offset, one.weight, one.channel] for one in hinges]).reshape(
            -1, size + 3
        ),
        *(np.zeros(shape) for shape in (size, n, (n, size), (2, max(rank, count)))),
    )


def mean_steps(mean: Mean, points: Array) -> tuple[Array, Array]:
    """The predicted x⁺ − x at each point (x, u), and its Jacobian."""
    n = len(mean.g)
    steps, jacobians = np.empty((len(points), n)), np.empty((len(points), n, points.shape[1]))
    _steps(mean, np.array(points, order="C"), steps, jacobians)
    return steps, jacobians


class CompiledModel:
    """The tables that kernels read, and the model for batches of points (x, u)."""

    def __init__(self, model: NonlinearModel) -> None:
        bound, size = model.bound, len(model.bound.metric)
        self.model, self.mean = (
            model,
            mean_tables(model.centre, model.angles, model.basis, model.terms, model.hinges),
        )
        parts = bound.metric, bound.centres, bound.radii, bound.low, bound.high, bound.floor, bound.slope
        in_places = bound.faces @ np.linalg.pinv(bound.metric)
        is_seen = np.isclose(
            in_places @ bound.metric, bound.faces, rtol=1e-6, atol=1e-9 * np.abs(bound.faces).max(initial=0)
        ).all(axis=1)
        stretch = np.where(is_seen, 1.001 * np.linalg.norm(in_places, axis=1), 1e150)
        at_reach = bound.floor + (bound.slope + bound.curvature * bound.reach) * bound.reach
        least_far = (at_reach + bound.outer).min(axis=0)
        coarse = np.vstack([bound.centres.T, bound.radii.max() ** 2 - bound.radii**2])
        self.balls = Balls._make(
            [
                *(
                    np.array(part, order="C")
                    for part in (
                        *parts,
                        bound.curvature,
                        bound.frontier,
                        bound.outer,
                        bound.faces.T,
                        bound.ends,
                        stretch,
                        least_far,
                    )
                ),
                bound.reach,
                max(bound.far, bound.reach),
                np.zeros(size),
                np.zeros((2, len(bound.faces))),
                np.array(coarse, dtype=np.float32, order="C"),
                np.zeros(len(bound.radii), dtype=np.float32),
            ]
        )

    def steps(self, points: Array) -> tuple[Array, Array]:
        """The predicted x⁺ − x at each point, and its Jacobian."""
        return mean_steps(self.mean, points)

    def bounds(self, points: Array, *, tightest: bool = True) -> Array:
        """The bound on each |εᵢ| at each point; infinite where nothing is claimed.

        Unless `tightest`, it is only the nearest ball's bound, which is far quicker to find.
        """
        bounds = np.empty((len(points), self.model.n_states))
        _bounds(self.mean, self.balls, np.array(points, order="C"), tightest, bounds)
        return bounds

    def distances(self, points: Array) -> Array:
        """For each point, how far it is beyond about the nearest ball, and beyond the hull."""
        distances = np.empty((len(points), 2))
        _distances(self.mean, self.balls, np.array(points, order="C"), distances)
        return distances


@kernel
def wrapped(value: float, period: float) -> float:
    """The value, moved by whole periods to within half a period of 0. A period of 0 is none."""
    return value - period * np.rint(value / period) if period > 0 else value


@kernel
def lift(mean: Mean, point: Array) -> None:
    """Set ψ for the point (x, u)."""
    psi, size = mean.psi, len(mean.centre)
    for j in range(size):
        psi[j] = point[j] - mean.centre[j]
    for a in range(len(mean.angles)):
        angle = psi[mean.angles[a]]
        psi[mean.angles[a]], psi[size + a] = sin(angle), cos(angle) - 1


@kernel
def _decay(t: float) -> float:
    """exp(−t)."""
    small, decay = t * (-1 / 64), 0.0
    for factor in _SERIES:
        decay = decay * small + factor
    decay = decay * small + 1.0
    for _ in range(6):
        decay *= decay
    return decay


@kernel
def _square_distances(mean: Mean, term: int) -> None:
    """Write √5 W ψ to the first row of `work`, and its squared distance from each point to the second."""
    work, count = mean.work, mean.shapes[term, 2]
    for k in range(count):
        work[1, k] = 0.0
    for r in range(mean.shapes[term, 1]):
        along = 0.0
        for j in range(len(mean.psi)):
            along += mean.directions[term, r, j] * mean.psi[j]
        work[0, r] = along
        for k in range(count):
            work[1, k] += (along - mean.points[term, r, k]) ** 2


@kernel
def hessian_norm(mean: Mean, term: int) -> float:
    """The Frobenius norm of a term's second derivatives in W ψ, at the ψ that is set."""
    work, points, count = mean.work, mean.points, mean.shapes[term, 2]
    _square_distances(mean, term)
    diagonal, square = 0.0, 0.0
    for k in range(count):
        t = min(sqrt(work[1, k]), _FURTHEST)
        work[1, k] = mean.weights[term, k] * _decay(t)
        diagonal -= (1 + t) * work[1, k]
    for r in range(mean.shapes[term, 1]):
        for q in range(r + 1):
            entry, first, second = diagonal if q == r else 0.0, work[0, r], work[0, q]
            for k in range(count):
                entry += work[1, k] * (first - points[term, r, k]) * (second - points[term, q, k])
            square += entry**2 * (1 if q == r else 2)
    return 5 / 3 * sqrt(square)


@kernel
def past_hinge(mean: Mean, hinge: int) -> float:
    """h·ψ − c, at the ψ that is set."""
    past = -mean.hinges[hinge, -3]
    for j in range(len(mean.psi)):
        past += mean.hinges[hinge, j] * mean.psi[j]
    return past


@kernel
def predict(mean: Mean, point: Array, step: Array, jacobian: Array) -> None:
    """Write the predicted x⁺ − x at the point (x, u), and its Jacobian."""
    lift(mean, point)
    psi, slopes, basis, work = mean.psi, mean.slopes, mean.basis, mean.work
    n, size = len(mean.g), len(mean.centre)
    for i in range(n):
        value = mean.affine[i, 0]
        for j in range(len(psi)):
            slopes[i, j] = mean.affine[i, j + 1]
            value += slopes[i, j] * psi[j]
        mean.g[i] = value
    for term in range(len(mean.shapes)):
        i, rank, count, value = mean.shapes[term, 0], mean.shapes[term, 1], mean.shapes[term, 2], 0.0
        _square_distances(mean, term)
        for k in range(count):
            t = min(sqrt(work[1, k]), _FURTHEST)
            decay = mean.weights[term, k] * _decay(t)
            value += (1 + t + t * t * (1 / 3)) * decay
            work[1, k] = (1 + t) * decay * (-1 / 3)
        for r in range(rank):
            along, rate = work[0, r], 0.0
            for k in range(count):
                rate += work[1, k] * (along - mean.points[term, r, k])
            for j in range(len(psi)):
                slopes[i, j] += rate * mean.directions[term, r, j]
        mean.g[i] += value
    for hinge in range(len(mean.hinges)):
        past, weight, i = past_hinge(mean, hinge), mean.hinges[hinge, -2], int(mean.hinges[hinge, -1])
        if past > 0:
            mean.g[i] += weight * past
            for j in range(len(psi)):
                slopes[i, j] += weight * mean.hinges[hinge, j]

    for row in range(n):
        step[row] = 0.0
        for j in range(size):
            jacobian[row, j] = 0.0
        for i in range(n):
            weight = basis[row, i]
            if weight != 0:
                step[row] += weight * mean.g[i]
                for j in range(size):
                    jacobian[row, j] += weight * slopes[i, j]
        for a in range(len(mean.angles)):
            j, by_cosine = mean.angles[a], 0.0
            for i in range(n):
                by_cosine += basis[row, i] * slopes[i, size + a]
            jacobian[row, j] = jacobian[row, j] * (psi[size + a] + 1) - by_cosine * psi[j]


@kernel
def locate(balls: Balls, psi: Array) -> None:
    """Set `place` to the coordinates of ψ among the balls."""
    for i in range(len(psi)):
        total = 0.0
        for j in range(len(psi)):
            total += balls.metric[i, j] * psi[j]
        balls.place[i] = total


@kernel
def nearest_ball(balls: Balls) -> int:
    """About the nearest ball to `place`. Any ball's bound holds, so this need not be exact."""
    coarse, scores, ranks, size = balls.coarse, balls.scores, balls.scores.view(np.int32), len(balls.place)
    for k in range(len(scores)):
        scores[k] = coarse[size, k]
    for j in range(size):
        coordinate = np.float32(balls.place[j])
        for k in range(len(scores)):
            gap = coarse[j, k] - coordinate
            scores[k] += gap * gap
    # Positive floats sort as integers do. With the index in the low bits, a vectorised minimum finds it.
    best = np.int32(0x7FFFFFFF)
    for k in range(len(scores)):
        best = min(best, np.int32((ranks[k] & 0x7FFF8000) | k))
    return int(best & 0x7FFF)


@kernel
def distance_beyond(balls: Balls, ball: int) -> tuple[float, int]:
    """t from `place` to a ball, negative inside it; and the axis of the face that is furthest off, or −1."""
    square, beyond, axis = 0.0, -inf, -1
    for j in range(len(balls.place)):
        square += (balls.place[j] - balls.centres[ball, j]) ** 2
        gap = max(balls.low[ball, j] - balls.place[j], balls.place[j] - balls.high[ball, j])
        if gap > beyond:
            beyond, axis = gap, j
    radial = sqrt(square) - balls.radii[ball]
    return (beyond, axis) if beyond > radial else (radial, -1)


@kernel
def error_at(balls: Balls, ball: int, channel: int, beyond: float, outside: float) -> float:
    """A ball's bound on a channel's error, this far `beyond` its surface and `outside` the hull."""
    t = min(max(beyond, 0.0), balls.reach)
    error = balls.floor[ball, channel] + (balls.slope[ball, channel] + balls.curvature[channel] * t) * t
    error += balls.frontier[channel] * outside**2
    return error if beyond <= balls.reach else error + balls.outer[ball, channel]


@kernel
def beyond_hull(balls: Balls, psi: Array) -> float:
    """How far ψ is past the furthest face of the hull, or 0. The caller must catch NaN in ψ."""
    along, excess, most = balls.excess[0], balls.excess[1], 0.0
    for k in range(len(along)):
        along[k] = 0.0
    for j in range(len(psi)):
        for k in range(len(along)):
            along[k] += balls.faces[j, k] * psi[j]
    for k in range(len(along)):
        excess[k] = max(balls.ends[0, k] - along[k], along[k] - balls.ends[1, k])
        most = max(most, excess[k])
    return most


@kernel
def tightest_bound(balls: Balls, psi: Array, bound: Array) -> None:
    """Write the least bound that any ball gives each channel at ψ; infinite if nothing is claimed there."""
    for i in range(len(bound)):
        bound[i] = inf
    outside = beyond_hull(balls, psi)
    if outside > balls.reach:
        return
    locate(balls, psi)
    nearest_ball(balls)
    widest = sqrt(balls.coarse[len(balls.place), 0] + balls.radii[0] ** 2)
    for furthest in (balls.reach, balls.far):
        # A score is d² − r² + the largest r², so no ball within that distance scores more than this.
        most, is_least = 1.01 * (widest + furthest) ** 2 + 1e-4, True
        for ball in range(len(balls.radii)):
            if balls.scores[ball] <= most:
                beyond = distance_beyond(balls, ball)[0]
                if beyond <= furthest:
                    for i in range(len(bound)):
                        bound[i] = min(bound[i], error_at(balls, ball, i, beyond, outside))
        for i in range(len(bound)):
            is_least &= bound[i] <= balls.least_far[i] + balls.frontier[i] * outside**2
        if is_least:
            return


@entry_point
def _steps(mean: Mean, points: Array, steps: Array, jacobians: Array) -> None:
    for k in range(len(points)):
        predict(mean, points[k], steps[k], jacobians[k])


@entry_point
def _distances(mean: Mean, balls: Balls, points: Array, distances: Array) -> None:
    for k in range(len(points)):
        lift(mean, points[k])
        locate(balls, mean.psi)
        distances[k, 0] = distance_beyond(balls, nearest_ball(balls))[0]
        distances[k, 1] = beyond_hull(balls, mean.psi)


@entry_point
def _bounds(mean: Mean, balls: Balls, points: Array, tightest: bool, bounds: Array) -> None:
    for k in range(len(points)):
        lift(mean, points[k])
        if tightest:
            tightest_bound(balls, mean.psi, bounds[k])
            continue
        locate(balls, mean.psi)
        ball = nearest_ball(balls)
        beyond = distance_beyond(balls, ball)[0]
        outside = beyond_hull(balls, mean.psi)
        is_claimed = beyond <= balls.far and outside <= balls.reach
        for i in range(bounds.shape[1]):
            bounds[k, i] = error_at(balls, ball, i, beyond, outside) if is_claimed else inf
