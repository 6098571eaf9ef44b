"""The default method of `learn_lipschitz`: a surrogate tells noise from slope, and bounds the gradient."""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.errors import NotEnoughData
from safe_init.learning.lipschitz.bound import (
    LipschitzEstimate,
    bound_slope,
    steepest_neighbours,
)
from safe_init.learning.lipschitz.gradient import steepest_in_box
from safe_init.learning.regression.kernel import Indices
from safe_init.learning.regression.surrogate import Surrogate, fit_surrogate

Box = tuple[Array, Array]

_SPARE_ROWS = 10
_UNSEEN_SHARE = 0.1  # Of the domain's width, on any one side.
_NOISE_PADDING = 1.2
_OUTLIER = 6.0  # In typical errors: beyond it, Gaussian noise is no explanation.
_WILDEST = 100.0  # In typical errors: beyond it, no noise is, and the row counts as slope.
_LONG = 3000


def default_estimate(
    q: Array, phi: Array, box: Box | None, *, beta: float, rng: np.random.Generator
) -> LipschitzEstimate:
    """The bound for checked samples that all lie in `box`, which defaults to the one that they span."""
    _check_enough_rows(q)
    q_rounding = float(np.linalg.norm([_rounding(column) for column in q.T]))
    if box is None:
        q = _within_own_span(q)
        box = q.min(axis=0), q.max(axis=0)
    else:
        _check_coverage(q, *box)
    middle, half = (box[0] + box[1]) / 2, (box[1] - box[0]) / 2
    z, rounding = (q - middle) / half, _rounding(phi)
    values = phi - phi[0]
    surrogate = fit_surrogate(z, values, rng=rng)
    errors = _standardised_errors(surrogate, z, values)
    steepest = steepest_in_box(surrogate, z, values, half, beta, rng)
    noise = _noise_bound(errors, z, values, rng) + rounding + steepest * q_rounding
    rows = _rows_for_slopes(q, values, errors, noise, rng)
    return bound_slope(q[rows], values[rows], steepest, noise=noise, beta=beta, rng=rng)


def _check_enough_rows(q: Array) -> None:
    needed = 2 * q.shape[1] + _SPARE_ROWS
    if len(np.unique(q[:_LONG], axis=0)) < needed and (found := len(np.unique(q, axis=0))) < needed:
        raise NotEnoughData(
            f"Too few samples: telling slope from noise in {q.shape[1]} dimension(s) takes at least {needed} "
            f"distinct rows of q inside the domain, but there are {found}."
        )


def _rounding(values: Array) -> float:
    """The most that storing these numbers can have changed one, in float32 if they fit it exactly."""
    with np.errstate(over="ignore"):
        kind = np.float32 if (values.astype(np.float32) == values).all() else np.float64
    return float(np.finfo(kind).eps) * float(np.abs(values).max())


def _span(q: Array) -> Array:
    """Rows that span the directions in which q varies, judged with each column at its own scale."""
    widths = np.ptp(q, axis=0)
    scaled = (q - q.mean(axis=0)) / np.where(widths > 0, widths, np.inf)
    _, sizes, axes = np.linalg.svd(np.linalg.qr(scaled, mode="r"))
    return axes[sizes > 1e-5 * sizes[0]] * widths


def _within_own_span(q: Array) -> Array:
    """q without constant or dependent columns, in coordinates that keep all distances."""
    q = q[:, np.ptp(q, axis=0) > 0]
    span = _span(q)
    return q if len(span) == q.shape[1] else (q - q[0]) @ np.linalg.qr(span.T)[0]


def _check_coverage(q: Array, low: Array, high: Array) -> None:
    unseen = np.maximum(q.min(axis=0) - low, high - q.max(axis=0)) / (high - low)
    # Uniform samples stop short of an edge by 9/N of the width once in 10,000 times.
    if unseen.max() > min(max(_UNSEEN_SHARE, 9 / len(q)), 0.3):
        j = int(unseen.argmax())
        raise NotEnoughData(
            f"Column {j} of q spans only [{q[:, j].min():.4g}, {q[:, j].max():.4g}] of the domain "
            f"[{low[j]:.4g}, {high[j]:.4g}], and φ may be steeper beyond. Sample there, or narrow the domain."
        )
    if len(_span(q)) < q.shape[1]:
        raise NotEnoughData(
            "The columns of q depend linearly on each other, so the samples show nothing of φ in the rest of "
            "the domain. Vary the columns independently, or leave the domain out."
        )


def _standardised_errors(surrogate: Surrogate, z: Array, values: Array) -> Array:
    """Errors of the noise's size: a fit's are too small by the factor that held-out ones are too large."""
    return np.sqrt(np.abs(values - surrogate.predict(z))) * np.sqrt(np.abs(surrogate.errors(z, values)))


def _noise_bound(errors: Array, z: Array, values: Array, rng: np.random.Generator) -> float:
    """A little over the largest error, unless that is out of all proportion to the other rows'.

    A feature too narrow for the surrogate also leaves large errors, and must not be excused as noise. It
    spoils the fit around it, so the typical error is measured again without the worst rows.
    """
    largest = float(errors.max())
    for _ in range(3):
        calm = errors <= _OUTLIER * _typical(errors)
        if calm.all() or largest > _WILDEST * _typical(errors):
            break
        before, rows = _typical(errors), rng.permutation(np.flatnonzero(calm))[:_LONG]
        z, values = z[rows], values[rows]
        errors = _standardised_errors(fit_surrogate(z, values, rng=rng), z, values)
        if _typical(errors) > 0.7 * before:
            break
    typical = _typical(errors)
    return _NOISE_PADDING * (largest if largest <= _WILDEST * typical else _OUTLIER * typical)


def _typical(errors: Array) -> float:
    """For Gaussian errors, their standard deviation."""
    return float(np.quantile(errors, 0.8)) / 1.28


def _rows_for_slopes(
    q: Array, values: Array, errors: Array, noise: float, rng: np.random.Generator
) -> Indices:
    """All rows, or from a long log a random few and the steepest pairs round those that fit worst."""
    if len(q) <= _LONG:
        return np.arange(len(q))
    around = [
        np.argpartition(np.linalg.norm(q - q[row], axis=1), 20)[:20] for row in np.argsort(-errors)[:20]
    ]
    rows = np.union1d(np.concatenate(around), rng.choice(len(q), _LONG, replace=False))
    return np.union1d(rows[steepest_neighbours(q[rows], values[rows], noise)], rng.choice(rows, 450))
