"""The predictive filter, as a `Filter`."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.filters.batches import as_rows
from safe_init.filters.convex import ConvexFilter
from safe_init.filters.predictive import search, state
from safe_init.filters.predictive.planner import empty_candidate, objective_tables
from safe_init.filters.predictive.tables import core_tables, limit_tables, zone_sizes
from safe_init.filters.predictive.tube import tube_tables
from safe_init.models.core import Core
from safe_init.models.evaluation import CompiledModel
from safe_init.models.predictive import Predictive
from safe_init.sets.angles import Angles

# Backing off keeps this share of its room away from a keep-out zone, in half-ranges of the rows.
_ZONE_ROOM = 0.25
_GIVEN_UP = 1e6
# A proposal's plan keeps this much further from every limit and zone than the proof needs, in half-ranges of
# the rows. It absorbs a step that breaks the model slightly, at the price of that much room.
SPARE = 0.004


class PredictiveFilter:
    """A `Filter` whose filter state holds a backup plan. The first core is the certificate's own."""

    settling_steps = 0

    def __init__(self, predictive: Predictive, cores: Sequence[Core], angles: Angles) -> None:
        model, horizon = predictive.model, predictive.planner.horizon
        n, m = self._n, self._m = model.n_states, model.n_inputs
        self.convex, self.model, self.angles = ConvexFilter(cores[0]), CompiledModel(model), angles
        limits, tables = limit_tables(cores[0].constraints, angles, predictive), core_tables(cores)
        self.tables = search.Search(
            self.model.mean,
            self.model.balls,
            limits,
            tables,
            limits,
            tables,
            False,
            False,
            objective_tables(predictive, cores, limits),
            tube_tables(model, horizon),
            state.review_tables(cores, model.basis),
            empty_candidate(horizon, n, m),
            empty_candidate(horizon, n, m),
            empty_candidate(horizon, n, m),
            empty_candidate(horizon, n, m),
            np.zeros((5, n + m)),
        )
        sizes = np.r_[np.linalg.norm(limits.normals * model.scale, axis=1), self._zone_sizes]
        self.tables = self._less(SPARE * sizes)
        kept, core = cores[0].constraints, cores[0]
        is_tied = ~kept.C.any(axis=1) & (np.count_nonzero(kept.D, axis=1) > 1)
        self._tied_actions = kept.D[is_tied] / kept.slack(core.x_eq, core.u_eq)[is_tied, None]
        self._size, self._no_rows = state.state_size(horizon, n, m), np.zeros((0, 0))
        self._levels = int(limits.action_high[0] - limits.action_low[0]) + 1 if limits.is_discrete else 1

    def core_state(self, z: Array) -> Array:
        return z[..., : self._n]

    def start(self, x: Array) -> Array:
        z = np.zeros((*x.shape[:-1], self._size))
        z[..., : self._n], z[..., self._n] = x, np.nan
        self._run(search.PLAN, z)
        return z

    def contains(self, z: Array) -> Mask:
        n = self._n
        if z[..., :n].tobytes() != z[..., n : 2 * n].tobytes():
            self._run(search.PLAN, z := z.copy())
        return z[..., 2 * n + state.IS_VERIFIED] > 0

    def act(self, z: Array, u: Array) -> tuple[Array, Array]:
        z, u = z.copy(), u.copy()
        self._run(search.ACT, z, u)
        if len(self._tied_actions):
            # A plan that is not verified keeps only to the box of the actions.
            u_eq = self.convex.core.u_eq
            excess = ((u - u_eq) @ self._tied_actions.T).max(axis=-1, keepdims=True)
            u = np.where(excess > 1, u_eq + (u - u_eq) * (1 - 1e-6) / np.maximum(excess, 1), u)
        return u, z

    def advance(self, z: Array, u: Array, x_next: Array) -> Array:
        self._run(search.ADVANCE, z := z.copy(), u.copy(), x_next.copy())
        return z

    def explains(self, z: Array, u: Array, z_next: Array) -> Mask:
        return z_next[..., 2 * self._n + state.WAS_EXPLAINED] > 0

    def safe_levels(self, z: Array) -> Mask:
        """Which discrete actions `act` would let through. Without a verified plan, that includes its best."""
        flags = self._run(search.MASK, z.copy(), np.zeros((*z.shape[:-1], 1)))
        return flags.reshape(*z.shape[:-1], self._levels)

    def fits(self, x: Array, u: Array, x_next: Array) -> Mask:
        """Whether each step fits the nonlinear model; false where that claims nothing."""
        shape, rows = as_rows(x=x, u=u, x_next=x_next)
        flags = self._run(search.JUDGE, *(np.array(part, order="C") for part in rows))
        return flags[:, 0].reshape(shape)[()]

    def keeps_margins(self, z: Array) -> Mask:
        """Whether z's state has a plan within the margins of a `narrowed` filter."""
        strict = copy(self)
        strict.tables = self.tables._replace(starts_strictly=True)
        return strict.contains(strict.start(self.core_state(z)))

    def narrowed(self, share: float) -> PredictiveFilter:
        """The filter that gives up this share of the way from the operating point to each limit."""
        room, other, s = self._room()[0], copy(self), self.tables
        rows, box = len(s.limits.bounds), s.objective.action_box
        room[rows:] = np.minimum(room[rows:], _ZONE_ROOM * self._zone_sizes)
        less = self._less(share * room)
        reserve = share / 2 * (box - s.cores.points[0, self._n :]) * (not s.limits.is_discrete)
        other.tables = less._replace(
            objective=less.objective._replace(action_box=box - reserve), is_backing_off=True
        )
        return other

    def _less(self, margins: Array) -> search.Search:
        """The tables with these margins taken off the certified limits, and then the zones."""
        s = self.tables
        limits, cores = s.certified_limits, s.certified_cores
        rows, zones = np.split(margins, [len(limits.bounds)])
        # Each core shrinks with its own room, and so stays within the margins and within the certified core.
        kept = (1 - margins / self._room()).min(axis=1, initial=1.0)
        return s._replace(
            limits=limits._replace(bounds=limits.bounds - rows, zone_radii=limits.zone_radii + zones),
            cores=cores._replace(P=cores.P / np.maximum(kept, 0.01)[:, None, None] ** 2),
            objective=s.objective._replace(surcharges=_GIVEN_UP * (kept < 0.1)),
        )

    def _room(self) -> Array:
        """From each core's rest point to each limit, and then to each zone."""
        limits, points = self.tables.certified_limits, self.tables.certified_cores.points
        rest, boxes = points[:, None, : self._n], limits.zone_boxes
        gaps = np.linalg.norm(rest - np.clip(rest, boxes[:, 0], boxes[:, 1]), axis=2) - limits.zone_radii
        return np.c_[limits.bounds - points @ limits.normals.T, gaps]

    @property
    def _zone_sizes(self) -> Array:
        return zone_sizes(self.tables.limits, self.model.model.scale[: self._n])

    def _run(self, job: int, z: Array, u: Array | None = None, x_next: Array | None = None) -> Mask:
        """The arrays must be contiguous, and are changed in place."""
        z = z.reshape(-1, z.shape[-1])
        u = self._no_rows if u is None else u.reshape(-1, self._m)
        x_next = self._no_rows if x_next is None else x_next.reshape(-1, self._n)
        flags = np.zeros((len(z), self._levels), dtype=bool)
        search.run(self.tables, job, z, u, x_next, flags)
        return flags
