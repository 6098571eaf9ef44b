"""The support of an action given the state: what the logging policy tried, around its mean.

The rows of a feedback law with dither fill a band, u = law(x) + dither. No box in a few coordinates shows
where a curved band ends, nor that the dither narrows towards the operating point.
"""

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.learning.coverage.windows import FINEST
from safe_init.learning.regression.surrogate import fit_surrogate

# The fit's errors widen the dither that is seen, so its outermost share is given up.
_FRINGE = 0.01
# The shares of the region's volume, nearest to rest, in which the dither is measured and extrapolated.
_AT_REST, _NEAR_REST = 0.03, 0.25


class ActionSupport:
    """One action's mean given the state, fitted to evenly thinned rows. The origin is the operating point."""

    def __init__(self, x: Array, u: Array, rng: np.random.Generator) -> None:
        self._x, self._u, self._law = x, u, fit_surrogate(x, u, rng=rng)
        self._dither = self._law.errors(x, u)
        self.gain = np.linalg.lstsq(np.c_[x, np.ones(len(x))], u)[0][:-1]
        self.is_feedback = self._dither.std() < 0.9 * u.std()
        self.waist = _waist_direction(x, np.abs(self._dither))
        self.low, self.high = -np.inf, np.inf
        self.narrows = False

    @property
    def directions(self) -> list[Array]:
        """Those of the state along which the action's mean, or its spread, changes."""
        return [*([self.gain] if self.is_feedback else []), *self._law.directions[:3], *self.waist]

    def measure(self, x: Array, u: Array) -> bool:
        """Set the range of the dither, given probes of the region; false if that excludes nothing."""
        if self.is_feedback and len(self._law.directions):
            departures = u - self._law.predict(x)
            low, high = -_first_gap(-self._dither, -departures), _first_gap(self._dither, departures)
            seen = np.quantile(
                self._dither[(low <= self._dither) & (self._dither <= high)], [_FRINGE, 1 - _FRINGE]
            )
            self.low, self.high = np.where(np.isfinite([low, high]), seen, [low, high])
        scale = x.std(axis=0)
        for view in (np.diag(1 / scale), *np.eye(len(scale))[:, None], *self.waist[:, None]):
            width = self._width_at_rest(*(np.linalg.norm(points @ view.T, axis=1) for points in (self._x, x)))
            if width < min(-self.low, self.high):
                self.low, self.high, self.narrows = -width, width, True
        return bool(np.isfinite([self.low, self.high]).any())

    def slope(self, x: Array) -> Array:
        return self._law.gradient(x)

    def untried(self, x: Array, u: Array) -> Mask:
        # A straight band keeps straight edges, which take two faces.
        std = self._law.std(x) if len(self._law.directions) else np.median(self._law.std(self._x))
        departure, doubt = u - self._law.predict(x), 1.5 * std
        return np.logical_or(departure - doubt < self.low, departure + doubt > self.high)

    def _width_at_rest(self, distance: Array, probe_distance: Array) -> float:
        """The dither's half-width at distance 0, if it plainly narrows towards there; otherwise infinite.

        Few rows lie at rest, yet every episode goes there. So the narrowing is extrapolated, linearly.
        """
        size = np.abs(self._dither)
        at_rest, near = (distance <= reach for reach in np.quantile(probe_distance, [_AT_REST, _NEAR_REST]))
        widest = size[at_rest].max(initial=0.0)
        chance = np.mean(size <= 1.25 * widest) ** at_rest.sum()
        if chance > 1e-5:
            return np.inf
        design, weights = np.c_[np.ones(near.sum()), distance[near]], np.ones(near.sum())
        for _ in range(4):  # The scatter is proportional to the width, which weighted least squares uses.
            line = np.linalg.lstsq(design * weights[:, None], size[near] * weights)[0]
            weights = 1 / np.maximum(design @ line, 0.1 * size[near].mean())
        ratios = size[near] * weights
        errors = ratios.std() * np.sqrt(np.diag(np.linalg.pinv((design.T * weights**2) @ design)))
        if line[1] < 3 * errors[1]:
            return float(widest)
        return float(min(widest, (line[0] - 3 * errors[0]) * np.quantile(ratios, 0.95)))


def _first_gap(rows: Array, probes: Array) -> float:
    """Where the first large empty interval above the rows' median begins; infinite if there is none."""
    edges = np.append(np.sort(rows)[len(rows) // 2 :], np.inf)
    shares = np.diff(np.searchsorted(np.sort(probes), edges)) / len(probes)
    return float(edges[:-1][shares > max(FINEST, 18 / len(rows))].min(initial=np.inf))


def _waist_direction(x: Array, size: Array) -> Array:
    """A row v such that `size` grows with |v · x|, or no row if there is plainly none."""
    white = x / x.std(axis=0)
    # The principal Hessian direction (Li, 1992), refined by regression on the signs that it gives.
    v = np.linalg.eigh((white.T * (size - size.mean())) @ white)[1][:, -1]
    weights = np.ones(len(x))
    for _ in range(6):
        design = np.c_[np.sign(white @ v)[:, None] * white, np.ones(len(x))]
        fit = np.linalg.lstsq(design * weights[:, None], size * weights)[0]
        v, weights = fit[:-1], 1 / np.maximum(design @ fit, 0.2 * size.mean() + 1e-300)
    grows = np.cov(np.abs(white @ v), size)[0, 1] > 0.2 * np.abs(white @ v).std() * size.std()
    return (v / x.std(axis=0))[None][: int(grows)]
