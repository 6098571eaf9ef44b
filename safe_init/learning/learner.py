"""Learns an envelope over any part of the constraints, reusing fits where it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.data.audit import require_excitation, rows_needed
from safe_init.errors import NotEnoughData
from safe_init.learning.axes import Axes
from safe_init.learning.confidence_band import ConfidenceBand, Domain
from safe_init.learning.coverage.region import CoveredRegion
from safe_init.learning.dynamics import Dynamics, unit_rows
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.region_fit import RegionFit
from safe_init.learning.structure import Structure
from safe_init.models.prior import Prior
from safe_init.sets.constraints import Constraints
from safe_init.sets.polytope import remove_redundant, sample_polytope, satisfied

# A fit is renewed for a part that holds less than this share of its rows: far rows blur the near ones.
_REFIT = 0.5
_FEWEST_ACTION_LEVELS = 20


class Coverage(NamedTuple):
    """The covered region H p ≤ h, the share of it that a gap may hold unseen, and the gaps cut off."""

    H: Array
    h: Array
    resolution: float
    gaps: tuple[str, ...]


class Learner:
    """Fits the whole frame at once; `notes` says what the data made of the prior."""

    def __init__(
        self, data: NormalizedData, prior: Prior, beta: float, seed: int, tick: Callable[[], object]
    ) -> None:
        self.data, self._beta, self._seed, self._tick = data, beta, seed, tick
        self.notes: list[str] = []
        self._control_affine = prior.control_affine
        self._coverages: dict[bytes, Coverage] = {}
        whole = self._fit_whole(prior)
        if whole.contradicts_prior(data):
            self.notes.append(
                "the data contradicts the declared structure, so q was learned, and only what the rows "
                "cover in all of (x, u) is certified"
            )
            whole = self._fit_whole(replace(prior, Cq=None, Dq=None))
        self.whole, self._fits = whole, [whole]
        self.errors = whole.errors @ whole.structure.basis.T

    def envelope(self, point: Array, limits: Constraints, slabs: Array) -> RegionFit:
        """Bounds over the covered part of the limits that also has |s·p| ≤ 1 for each row s of `slabs`."""
        data, rng, coverage = self.data, np.random.default_rng(self._seed), self.covered(point, limits)
        origin = data.from_plant(point)
        rows = data.z - origin
        H, h = _faces(limits, point, data.scale)
        wanted = satisfied(H, h + 1e-6, rows) & (np.abs(rows @ slabs.T) <= 1 + 1e-6).all(axis=1)
        lengths = np.tile(np.linalg.norm(slabs, axis=1), 2)
        H, h = (
            np.vstack([coverage.H, np.vstack([slabs, -slabs]) / lengths[:, None]]),
            np.r_[coverage.h, 1 / lengths],
        )
        H, h = remove_redundant(H, h)
        inside = wanted & satisfied(H, h + 1e-6, rows)
        if inside.sum() < rows_needed(len(origin)):
            raise NotEnoughData(
                f"Too few rows: only {inside.sum()} lie in the region that the archive covers."
            )

        dynamics = self._fit_for(wanted)
        domain = Domain(origin, H, h, rows[inside], sample_polytope(H, h, rows[inside], 500, rng))
        measured, errors = dynamics.measured[inside[dynamics.rows]], dynamics.errors[inside[dynamics.rows]]
        bands = tuple(
            ConfidenceBand(channel, domain, measured[:, i], errors[:, i], self._beta, self._seed)
            for i, channel in enumerate(dynamics.channels)
        )
        self._tick()
        depths = 1 - (np.argsort(np.argsort(np.abs(rows @ slabs.T).max(axis=1, initial=0.0))) / len(rows))
        return RegionFit(
            data,
            dynamics,
            point,
            domain,
            data.index[inside],
            bands,
            coverage.gaps,
            outer_errors=self.errors[~wanted],
            outer_depths=depths[~wanted],
        )

    def _fit_whole(self, prior: Prior) -> Dynamics:
        structure = Structure.of(self.data, prior)
        is_action = np.arange(len(self.data.scale)) >= self.data.n_states
        if not structure.binding:
            require_excitation(self.data.z, self.data.names, is_action, prior.control_affine)
        for i, q in enumerate(structure.arguments if structure.binding else ()):
            if q is not None and len(view := unit_rows(q, self.data.z)):
                names = _argument_names(i, len(view))
                require_excitation(self.data.z @ view.T, names, np.abs(view) @ is_action > 0)
        return Dynamics.fit(self.data, structure, np.ones(len(self.data.z), bool), self._seed, self._tick)

    def _fit_for(self, rows: Mask) -> Dynamics:
        closest = min((fit for fit in self._fits if fit.rows[rows].all()), key=lambda fit: fit.rows.sum())
        if rows.sum() >= _REFIT * closest.rows.sum():
            return closest
        self._fits.append(Dynamics.fit(self.data, closest.structure, rows, self._seed, self._tick))
        return self._fits[-1]

    def covered(self, point: Array, limits: Constraints) -> Coverage:
        """The part of the limits that the rows cover, around the operating `point`."""
        key = np.r_[point, limits.normals.ravel(), limits.b].tobytes()
        if key not in self._coverages:
            self._coverages[key] = self._cover(point, limits)
        return self._coverages[key]

    def _cover(self, point: Array, limits: Constraints) -> Coverage:
        data, rng = self.data, np.random.default_rng(self._seed)
        H, h = _faces(limits, point, data.scale)
        rows = data.z - data.from_plant(point)
        rows = rows[satisfied(H, h + 1e-6, rows)]
        identity, gaps, resolution = np.eye(len(point)), list[str](), 0.0
        # Wherever coverage leaves a side open, the rows' extent closes it.
        closed = ~data.open.ravel() if self.whole.structure.binding else np.zeros(2 * len(point), dtype=bool)
        for side in np.vstack([-identity, identity])[~closed]:
            if not (rows @ side > 0).any():
                raise NotEnoughData(
                    "Data is missing: all rows within the limits lie to one side of the operating point, in "
                    f"{data.names[np.abs(side).argmax()]}. Log on all sides of it, or choose another x_eq."
                )
            H, h = np.vstack([H, side]), np.r_[h, (rows @ side).max()]

        for view, axes, n_inputs, part in self._to_cover(rows, point):
            # A limit on what the view leaves out hardly narrows it.
            within = np.isclose(H @ np.linalg.pinv(view) @ view, H).all(axis=1)
            region = CoveredRegion(
                part @ view.T, H[within] @ np.linalg.pinv(view), h[within], axes, n_inputs, rng
            )
            lengths = np.linalg.norm(region.H @ view, axis=1)
            H, h = np.vstack([H, region.H @ view / lengths[:, None]]), np.r_[h, region.h / lengths]
            gaps, resolution = gaps + region.gaps, max(resolution, region.resolution)
        return Coverage(*remove_redundant(H, h), resolution, tuple(gaps))

    def _to_cover(self, rows: Array, point: Array) -> Iterator[tuple[Array, Axes, int, Array]]:
        """Each linear view that must be covered, its names, how many actions end it, and by which rows."""
        data, d = self.data, len(point)
        if self.whole.structure.binding:  # A complete prior says that nothing matters but each q.
            for i, channel in enumerate(self.whole.channels):
                if size := len(channel.view):
                    scale = 1 / np.abs(channel.view / data.scale).max(axis=1)
                    yield channel.view, Axes(_argument_names(i, size), np.zeros(size), scale), 0, rows
            return
        # Where the step is affine in an input, its two extreme levels show all between, at the states they
        # cover.
        switched = [j for j in range(data.n_states, d) if self._control_affine and has_few_levels(rows[:, j])]
        kept = [j for j in range(d) if j not in switched]
        axes = Axes([data.names[j] for j in kept], point[kept], data.scale[kept])
        ends = [(j, pick(rows[:, j])) for j in switched for pick in (np.min, np.max)]
        for j, level in ends:
            at_level = replace(
                axes, condition=f" and {data.names[j]} = {point[j] + data.scale[j] * level:.6g}"
            )
            yield np.eye(d)[kept], at_level, len(kept) - data.n_states, rows[rows[:, j] == level]
        if not switched:
            yield np.eye(d), axes, d - data.n_states, rows


def has_few_levels(action: Array) -> bool:
    return len(np.unique(action.round(6))) < _FEWEST_ACTION_LEVELS


def _faces(limits: Constraints, point: Array, scale: Array) -> tuple[Array, Array]:
    """The limits as H p ≤ h with normals of length 1, where p is the normalized deviation from `point`."""
    lengths = np.linalg.norm(limits.normals * scale, axis=1)
    return limits.normals * scale / lengths[:, None], (limits.b - limits.normals @ point) / lengths


def _argument_names(channel: int, size: int) -> list[str]:
    return [f"q[{k}] of channel {channel}" for k in range(size)]
