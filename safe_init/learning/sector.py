"""A channel's bound over a region: |c − c(0) − slope·p| ≤ gain ‖metric p‖ + offset.

The design needs only this sector about a re-centred linear part, which is several times smaller than the
Lipschitz constant. Between the rows, it is the Lipschitz constant that justifies the bound.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.linalg import orth
from scipy.optimize import linprog
from scipy.spatial import KDTree

from safe_init._arrays import Array
from safe_init.errors import SolverFailed
from safe_init.learning.dynamics import Channel
from safe_init.learning.frame import some_rows
from safe_init.learning.lipschitz_bound import LipschitzEstimate, bound_slope, steepest_gradient
from safe_init.learning.probes import corners, directions_in

# A direction along which the gradient varies by less than this share is left to the offset.
_FAINT = 0.01
# An offset acts even at rest, so it costs more than a gain that gives the same mean bound.
_OFFSET_COST = 2.0
_ROWS, _SLOPE_ROWS = 20_000, 2000


@dataclass(frozen=True, eq=False)
class Domain:
    """A region H p ≤ h, its rows, and evenly spread probes; p is z minus the operating point `origin`."""

    origin: Array
    H: Array
    h: Array
    rows: Array
    probes: Array


@dataclass(frozen=True, eq=False)
class Sector:
    slope: Array
    metric: Array
    gain: float
    offset: float
    lipschitz: LipschitzEstimate | None = None

    def width(self, p: Array) -> Array:
        return self.gain * np.linalg.norm(p @ self.metric.T, axis=1)


def bound_channel(
    channel: Channel, domain: Domain, measured: Array, errors: Array, beta: float, rng: np.random.Generator
) -> Sector:
    """The narrowest sector around all that the channel could be, given its values at the rows and their errors."""
    origin, confidence = domain.origin, float(stats.norm.isf(beta))
    if channel.is_linear:
        edge = corners(domain.H, domain.h, directions_in(channel.view, 60, rng))
        unsure = confidence * channel.std(origin + np.vstack([edge, domain.probes])).max()
        return Sector(channel.gradient(origin[None])[0], np.zeros((0, len(origin))), 0.0, float(unsure))

    probes = _telling_probes(channel, domain, rng)
    at_rest = channel.predict(origin[None])[0]
    picked = some_rows(len(domain.rows), _ROWS, rng)
    rows, values = domain.rows[picked], measured[picked] - at_rest
    slopes = _Slopes(channel, origin, probes, rows, values, beta, rng)
    slope, strengths, directions = slopes.principal()
    # Moving along a faint direction changes the channel little, so it counts for little distance.
    ruler = strengths[:, None] * directions
    smoothed = values - errors[picked] - rows @ slope
    lowest, highest = _cones(rows @ ruler.T, smoothed, probes @ ruler.T, slopes.lipschitz(slope, ruler).value)
    mean = channel.predict(origin + probes) - at_rest - probes @ slope
    unsure = confidence * channel.std(origin + probes)
    lowest, highest = np.minimum(lowest, mean - unsure), np.maximum(highest, mean + unsure)

    # By Cauchy-Schwarz, square roots give the tightest single norm over a sum of directions.
    metric = np.sqrt(strengths)[:, None] * directions
    tilt, gain, offset = _narrowest(probes @ metric.T, lowest, highest)
    slope = slope + tilt @ metric
    sector = Sector(slope, metric, gain, offset, slopes.lipschitz(slope, metric))
    # The probes can miss a narrow feature that some row has seen.
    beyond = np.abs(measured - errors - at_rest - domain.rows @ slope) - sector.width(domain.rows)
    return replace(sector, offset=max(offset, float(beyond.max())))


def _telling_probes(channel: Channel, domain: Domain, rng: np.random.Generator) -> Array:
    """The region's extremes as the channel sees them, the edges between those, the origin's surroundings, and
    a fair sample of the rest. An even spread alone rarely reaches an extreme."""
    span = channel.surrogate.directions @ channel.view
    span = span / np.linalg.norm(span, axis=1, keepdims=True)
    edge = corners(domain.H, domain.h, directions_in(span, 30 * len(span), rng))
    first, second = edge[rng.integers(len(edge), size=(2, 500))]
    between = first + rng.random((500, 1)) * (second - first)
    inner = between[:200] * rng.random((200, 1)) ** 2
    rows = domain.rows[some_rows(len(domain.rows), 300, rng)]
    return np.vstack([edge, between, inner, domain.probes[:500], rows])


class _Slopes:
    """The channel's gradient over the probes, and its measured values at some rows."""

    def __init__(
        self,
        channel: Channel,
        origin: Array,
        probes: Array,
        rows: Array,
        values: Array,
        beta: float,
        rng: np.random.Generator,
    ) -> None:
        picked = some_rows(len(rows), _SLOPE_ROWS, rng)
        self._channel, self._origin, self._beta, self._rng = channel, origin, beta, rng
        self._rows, self._values = rows[picked], values[picked]
        self._gradients = channel.gradient(origin + probes)
        self._variances = channel.surrogate.gradient_std((origin + probes) @ channel.view.T) ** 2

    def principal(self) -> tuple[Array, Array, Array]:
        """The middle gradient; the directions in which it varies, and by how much against the most."""
        span = self._channel.surrogate.directions @ self._channel.view
        used = span.any(axis=0)
        span = orth(span[:, used].T).T @ np.eye(len(used))[used]
        mean = self._gradients.mean(axis=0)
        directions = np.linalg.svd((self._gradients - mean) @ span.T, full_matrices=False)[2] @ span
        along = (self._gradients - mean) @ directions.T
        strengths = np.ptp(along, axis=0) / 2 + self._std(directions.T).max(axis=0) + 1e-300
        kept = strengths > _FAINT * strengths.max()
        middle = mean + (along.min(axis=0) + along.max(axis=0)) / 2 @ directions
        return middle, strengths[kept] / strengths.max(), directions[kept]

    def lipschitz(self, slope: Array, metric: Array) -> LipschitzEstimate:
        """The constant of the channel less slope·p, as a function of q = metric p."""
        from_q, q = np.linalg.pinv(metric), self._rows @ metric.T
        steepest = steepest_gradient((self._gradients - slope) @ from_q, self._std(from_q), self._beta)
        values, projected = self._values - self._rows @ slope, q @ from_q.T
        rest = values - self._channel.predict(self._origin + projected) + projected @ slope
        return bound_slope(q, values, steepest, noise=float(np.ptp(rest)) / 2, beta=self._beta, rng=self._rng)

    def _std(self, columns: Array) -> Array:
        return np.sqrt(self._variances @ (self._channel.view @ columns) ** 2)


def _cones(rows: Array, values: Array, probes: Array, lipschitz: float) -> tuple[Array, Array]:
    """The least and the most that a function this steep can be at each probe, given the nearest rows."""
    distance, nearest = KDTree(rows).query(probes, k=6)
    # A jump has no Lipschitz constant; it is taken to be no higher than all the variation seen.
    rise = np.minimum(lipschitz * distance, np.ptp(values))
    return (values[nearest] - rise).max(axis=1), (values[nearest] + rise).min(axis=1)


def _narrowest(q: Array, lowest: Array, highest: Array) -> tuple[Array, float, float]:
    """(tilt, gain, offset) with tilt·q ± (gain ‖q‖ + offset) around [lowest, highest], by one LP."""
    size = np.linalg.norm(q, axis=1)
    reach, height = size.max(), max(np.abs(lowest).max(), np.abs(highest).max(), 1e-300)
    widths = np.c_[size / reach, np.ones(len(q))]
    result = linprog(
        np.r_[np.zeros(q.shape[1]), 0.5, _OFFSET_COST],
        -np.block([[q / reach, widths], [-q / reach, widths]]),
        np.r_[-highest, lowest] / height,
        bounds=[(None, None)] * q.shape[1] + [(0, None)] * 2,
    )
    if not result.success:
        raise SolverFailed(f"The solver failed while bounding the nonlinearity: {result.message}")
    tilt, gain = result.x[:-2] * height / reach, max(float(result.x[-2] * height / reach), 0.0)
    # Recomputed, so that the bound does not rest on the solver's tolerance.
    offset = (np.maximum(highest - q @ tilt, q @ tilt - lowest) - gain * size).max()
    return tilt, gain, max(float(offset), 0.0)
