"""A smooth model of one residual channel: an affine part and a Gaussian process, fitted together."""

import numpy as np
from scipy.linalg import null_space

from safe_init._util.arrays import Array
from safe_init.learning.regression.ard import ARDOptimizer
from safe_init.learning.regression.inducing_points import Regression, Sample
from safe_init.learning.regression.kernel import Indices, telling_rows, used_inputs, whitening
from safe_init.learning.regression.posterior import Surrogate, row_keys
from safe_init.learning.regression.residual_tests import Pattern, find_patterns

__all__ = ["Surrogate", "fit_surrogate"]

_FITTED_ROWS = 20_000
_SEARCH_ROWS = 240
_CENTRES = 300
_FEW_ROWS = 150  # Up to here the quick tests are weak, and the full search is cheap.
_FEWEST_SPARE_ROWS = 5
_GAIN = 3.0  # The log evidence that each further direction has to earn.
_EXACT = 1e-4  # Noise below this share of the nonlinear part's size is the fit's own error.
_FAINT = 0.02  # Share of the gradient's variance below which a direction is put to the test.
_FLATTEST = 0.08  # The rows' least spread, in length scales. Below it the kernel is lost in rounding.


def fit_surrogate(
    z: Array, y: Array, *, features: Array | None = None, resolution: float = 0.0, rng: np.random.Generator
) -> Surrogate:
    """Fit y as a function of the rows of z, whose columns are scaled to about [−1, 1].

    With `features`, the nonlinear part depends on `features @ z`, and its directions are those rows, each
    rescaled. Otherwise they are searched for. Either way there are none if y is affine but for noise, or for
    differences of at most `resolution`.
    """
    rows = _fitted_rows(z, y, rng)
    sample = Sample(z[rows], y[rows])
    fit = Regression.affine_only(sample)
    rounding = max(resolution, 1e-13 * float(np.abs(y).max()))
    if sample.scale > rounding and sample.freedom >= _FEWEST_SPARE_ROWS:
        fit = _searched(fit) if features is None else _declared(fit, features)
    return fit.surrogate()


def _fitted_rows(z: Array, y: Array, rng: np.random.Generator) -> Indices:
    """Distinct rows in random order. From a long log, outlying rows are kept in preference."""
    # A copy of a row is no second measurement: it would pass for proof that there is no noise.
    _, rows = np.unique(row_keys(z, y), return_index=True)
    rows = rng.permutation(np.sort(rows))
    if len(rows) <= _FITTED_ROWS:
        return rows
    common, rest = np.split(rows, [_FITTED_ROWS * 3 // 4])
    white, middle = whitening(z[common]).T, z[common].mean(axis=0)
    parts = np.array_split(rest, len(rest) // _FITTED_ROWS + 1)
    distance = np.concatenate([np.linalg.norm((z[part] - middle) @ white, axis=1) for part in parts])
    priority = distance**4 / rng.exponential(size=len(rest))
    outlying = rest[np.sort(np.argsort(-priority)[: _FITTED_ROWS - len(common)])]
    return rng.permutation(np.concatenate([common, outlying]))


def _declared(affine: Regression, features: Array) -> Regression:
    sample = affine.sample
    reach = np.ptp(sample.z @ features.T, axis=0) / 2
    features = features / np.where(reach > 0, reach, 1.0)[:, None]
    s = sample.z @ features.T
    if not reach.any() or not (len(s) <= _FEW_ROWS or find_patterns(s, sample.residual)):
        return affine
    W = _relevance(affine, s, s).scaled(reach > 0).W
    # A weak dependence may show in all the rows, yet not in the few that chose W.
    return _best(affine, _regress(affine, W @ features), Regression(sample, *_placed(affine, features)))


def _searched(affine: Regression) -> Regression:
    z = affine.sample.z
    patterns = find_patterns(z, affine.residual)
    if not patterns and len(z) > _FEW_ROWS:
        return affine
    hint = np.zeros(z.shape[1], dtype=bool)
    for pattern in patterns:
        if np.count_nonzero(pattern.directions) <= 2 and pattern.strength > patterns[0].strength / 3:
            hint |= pattern.directions.any(axis=0)
    found = _regress(affine, _full_rank(_relevance(affine, z, z).search(hint)))
    fit = _narrowed(_turned(_best(affine, found)))
    # The search saw few rows. Whatever all the rows show that it missed is put back.
    for _ in range(3):
        if fit.variance < _EXACT**2 or (wider := _widened(fit, find_patterns(z, fit.residual))) is fit:
            break
        fit = _narrowed(_turned(wider))
    return fit


def _turned(fit: Regression) -> Regression:
    """The fit with oblique directions turned, within the inputs in use, to suit all the rows."""
    used = used_inputs(fit.directions)
    z = fit.sample.z
    for _ in range(6):
        if not 0 < len(fit.directions) < used.sum():
            break
        across = null_space(fit.directions[:, used]).T @ np.eye(len(used))[used]
        changes = fit.slopes()[:, :, None] * (z @ across.T)[:, None, :]
        step, gain = fit.step(changes.reshape(len(z), -1))
        if gain < 1:
            break
        turned = _regress(fit, fit.directions + step.reshape(-1, len(across)) @ across)
        if turned.cost > fit.cost - 1:
            break
        fit = turned
    return fit


def _narrowed(fit: Regression) -> Regression:
    """The fit without the directions along which its gradient hardly varies, if it does as well."""
    W = fit.directions
    if len(W) < 2:
        return fit
    white = whitening(fit.sample.z @ W.T)
    back = np.linalg.inv(white)
    powers, axes = np.linalg.eigh(np.cov((fit.slopes() @ back).T))
    faint = int((np.cumsum(powers) < _FAINT * powers.sum()).sum())
    for dropped in range(faint, max(faint - 2, 0), -1):
        kept = axes[:, dropped:]
        narrow = _turned(_regress(fit, np.linalg.qr(back @ kept, mode="r") @ kept.T @ white @ W))
        if narrow.variance < _EXACT**2 or _best(fit, narrow) is narrow:
            return narrow
    return fit


def _widened(fit: Regression, patterns: list[Pattern]) -> Regression:
    """The fit with the directions of the strongest pattern that it lacks, if they earn their place."""
    z, known = fit.sample.z, fit.directions
    for pattern in patterns:
        extra = _new_rows(known, pattern.directions)
        if len(extra):
            extra = extra / (np.ptp(z @ extra.T, axis=0)[:, None] / 2 + 1e-12)
            size = np.linalg.norm(z @ known.T) / np.linalg.norm(z @ extra.T) if len(known) else 1.0
            W = np.vstack([known, min(size / 2, 1.0) * extra])
            tuned = _relevance(fit, z, z @ W.T).refined(W)
            tried = [tuned, W] if len(known) else [tuned, W, _finest(z, W)]
            return _best(fit, *(_regress(fit, _full_rank(directions)) for directions in tried))
    # A pattern along the known directions is finer than their length scale.
    return _best(fit, _regress(fit, _finest(z, known))) if patterns and len(known) else fit


def _finest(z: Array, W: Array) -> Array:
    """W at about the shortest length scale that the centres can resolve."""
    return W * _CENTRES ** (1 / len(W)) / (10 * _spread(z, W))


def _spread(z: Array, W: Array) -> float:
    """The rows' standard deviation, in length scales, along the direction where it is largest."""
    return float((z @ W.T).std(axis=0).max()) + 1e-300


def _new_rows(known: Array, candidates: Array) -> Array:
    """The candidates that lie outside the span of the known rows and of each other."""
    rows = known
    for row in candidates:
        if np.linalg.norm(row - row @ np.linalg.pinv(rows) @ rows) > 0.05 * np.linalg.norm(row):
            rows = np.vstack([rows, row])
    return rows[len(known) :]


def _full_rank(W: Array) -> Array:
    """W with no more rows than it has inputs, and the same distances."""
    used = used_inputs(W)
    return W if len(W) <= used.sum() else np.linalg.qr(W[:, used], mode="r") @ np.eye(len(used))[used]


def _relevance(fit: Regression, s: Array, spread: Array) -> ARDOptimizer:
    rows = telling_rows(spread, fit.residual, _SEARCH_ROWS)
    return ARDOptimizer(s[rows], fit.sample.z[rows], fit.sample.residual[rows])


def _placed(earlier: Regression, directions: Array) -> tuple[Array, Array]:
    z = earlier.sample.z
    return directions, z[telling_rows(z @ directions.T, earlier.residual, _CENTRES)]


def _regress(earlier: Regression, directions: Array) -> Regression:
    """The fit of all rows along these directions, at the length scale that those rows favour."""
    if not len(directions):
        return earlier
    z = earlier.sample.z
    directions, centres = _placed(earlier, directions * max(1.0, _FLATTEST / _spread(z, directions)))
    fit = Regression(earlier.sample, directions, centres)
    for factor in (2.0, 0.5):
        start = fit
        for _ in range(4):
            too_flat = factor * _spread(z, fit.directions) < _FLATTEST
            if too_flat or fit.variance < (_EXACT / 10) ** 2:
                break
            trial = Regression(earlier.sample, factor * fit.directions, centres)
            if trial.cost > fit.cost - 1:
                break
            fit = trial
        if fit is not start:
            break
    return fit


def _best(*fits: Regression) -> Regression:
    return min(fits, key=lambda fit: fit.cost + _GAIN * (len(fit.directions) + bool(len(fit.directions))))
