"""Learns an envelope over any part of the constraints, reusing fits where it can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.data.audit import require_excitation, rows_needed
from safe_init.errors import NotEnoughData
from safe_init.learning.confidence_band import ConfidenceBand, Domain
from safe_init.learning.coverage.behavior_policy import BehaviorPolicy
from safe_init.learning.coverage.region import Axes, Coverage, Findings
from safe_init.learning.dynamics import Dynamics, unit_rows
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.region_fit import RegionFit
from safe_init.learning.structure import Structure
from safe_init.models.prior import Prior
from safe_init.sets.constraints import Constraints
from safe_init.sets.polytope import remove_redundant, sample_polytope, satisfied

# A fit is renewed for a part that holds less than this share of its rows: far rows blur the near ones.
_REFIT = 0.5


class Learner:
    """Fits the whole frame at once; `notes` says what the data made of the prior."""

    def __init__(
        self, data: NormalizedData, prior: Prior, beta: float, seed: int, tick: Callable[[], object]
    ) -> None:
        self.data, self._beta, self._seed, self._tick = data, beta, seed, tick
        self.notes: list[str] = []
        self._behavior: BehaviorPolicy | None = None
        # Over all the limits: by channel under a complete prior, and otherwise under None.
        self._findings: dict[int | None, Findings] = defaultdict(Findings)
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
        """Bounds over the covered part of the limits that also has |s·p| ≤ 1 for each row s of `slabs`.

        Keep to one `point`, and ask for the whole first: each part keeps clear of the gaps found there.
        """
        data, rng = self.data, np.random.default_rng(self._seed)
        origin = data.from_plant(point)
        rows = data.z - origin
        H = np.vstack([limits.normals * data.scale, slabs, -slabs])
        h = np.r_[limits.b - limits.normals @ point, np.ones(2 * len(slabs))]
        H, h = H / np.linalg.norm(H, axis=1, keepdims=True), h / np.linalg.norm(H, axis=1)
        wanted = satisfied(H, h + 1e-6, rows)

        findings = deepcopy(self._findings) if len(slabs) else self._findings
        if self.whole.structure.binding:
            H, h = self._cover_arguments(rows[wanted], H, h, findings, rng)
        else:
            axes = Axes(data.names, point, data.scale)
            if self._behavior is None:
                self._behavior = BehaviorPolicy(rows, data.n_states, np.random.default_rng(self._seed))
            coverage = Coverage(
                rows[wanted], H, h, axes, rng, findings[None], limits.n_inputs, self._behavior
            )
            H, h = coverage.H, coverage.h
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
            tuple(place for found in findings.values() for place in found.missing),
            outer_errors=self.errors[~wanted],
            outer_depths=depths[~wanted],
        )

    def _fit_whole(self, prior: Prior) -> Dynamics:
        structure = Structure.of(self.data, prior)
        is_action = np.arange(len(self.data.scale)) >= self.data.n_states
        if not structure.binding:
            require_excitation(self.data.z, self.data.names, is_action)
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

    def _cover_arguments(
        self, rows: Array, H: Array, h: Array, findings: dict[int | None, Findings], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Under a complete prior only each q need be covered, but the data bounds infinite limits."""
        d = rows.shape[1]
        open_sides = np.vstack([-np.eye(d), np.eye(d)])[self.data.open.ravel()]
        ends = (rows @ open_sides.T).max(axis=0, initial=0.0)
        if (ends <= 0).any():
            name = self.data.names[np.abs(open_sides[ends.argmin()]).argmax()]
            raise NotEnoughData(f"Data is missing: {name} has no limit, and no rows, on one side of rest.")
        H, h = np.vstack([H, open_sides]), np.r_[h, ends]
        for i, channel in enumerate(self.whole.channels):
            if size := len(channel.view):
                scale = 1 / np.abs(channel.view / self.data.scale).max(axis=1)
                axes = Axes(_argument_names(i, size), np.zeros(size), scale)
                q = rows @ channel.view.T
                coverage = Coverage(q, np.zeros((0, size)), np.zeros(0), axes, rng, findings[i])
                normals = coverage.H @ channel.view
                lengths = np.linalg.norm(normals, axis=1)
                H, h = np.vstack([H, normals / lengths[:, None]]), np.r_[h, coverage.h / lengths]
        return H, h


def _argument_names(channel: int, size: int) -> list[str]:
    return [f"q[{k}] of channel {channel}" for k in range(size)]
