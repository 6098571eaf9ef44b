"""The search for a region that can be certified: a smaller one has a smaller L, and often less noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from safe_init._util.arrays import Array
from safe_init.data.audit import list_rows
from safe_init.errors import NotCertifiable, NotEnoughData
from safe_init.learning.learner import Learner
from safe_init.learning.region_fit import RegionFit, SectorFit
from safe_init.models.core import Core
from safe_init.sets.constraints import Constraints
from safe_init.sets.ellipsoid import log_volume
from safe_init.synthesis.decay_rate import DecayRateSearch
from safe_init.synthesis.diagnosis import diagnose, is_stabilisable

_SHARES = (0.8, 0.64, 0.5, 0.38, 0.28, 0.2, 0.13, 0.08)
# An ellipsoid with this share of a perfectly known plant's volume is not worth a smaller region.
_GOOD_ENOUGH = 0.6
# The safe set lies in the region too, so a smaller region has to gain this much.
_WORTHWHILE = 1.1
_RISKS = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True, eq=False)
class Attempt:
    """The design over one region. `slabs` are the rows s of the further limits |s·p| ≤ 1."""

    slabs: Array
    bounds: SectorFit
    ellipsoids: DecayRateSearch
    core: Core | None

    @property
    def envelope(self) -> RegionFit:
        return self.bounds.envelope

    @property
    def score(self) -> float:
        return -np.inf if self.core is None else log_volume(self.core.P)

    @cached_property
    def is_good_enough(self) -> bool:
        if self.core is None:
            return False
        ideal = self.ellipsoids.scaled(lipschitz=0.0, disturbance=0.0).at(self.core.alpha)
        return ideal is None or self.score >= log_volume(ideal.P) + np.log(_GOOD_ENOUGH)

    @cached_property
    def floor(self) -> float:
        """How far from feasible the noise puts it: below 1 is feasible, and infinite if L is too large."""
        if self.core is not None:
            return 0.0
        return self.ellipsoids.smallest_ultimate_bound[1] if is_stabilisable(self.ellipsoids) else np.inf


@dataclass(eq=False)
class RegionSearch:
    learner: Learner
    constraints: Constraints
    limits: Constraints
    point: Array
    sensor_error: Array
    alpha: float | None
    risk: float | None

    def __post_init__(self) -> None:
        self._attempts: list[Attempt] = []
        self._gaps: list[NotEnoughData] = []

    def best(self) -> Attempt:
        """The attempt with the largest ellipsoid; raises a refusal that explains itself if there is none."""
        d = len(self.point)
        whole = self._attempt(np.zeros((0, d)))
        if whole is not None and whole.is_good_enough:
            return whole
        arguments = np.zeros((0, d)) if whole is None else _steep_directions(whole.envelope)
        for directions in (arguments, np.eye(d)):
            if len(directions):
                self._shrink(directions, whole)
        found = [attempt for attempt in self._attempts if attempt.core is not None]
        if not found:
            raise self._refusal()
        best = self._loosened(max(found, key=lambda attempt: attempt.score))
        return whole if whole is not None and best.score < whole.score + np.log(_WORTHWHILE) else best

    def _attempt(self, slabs: Array) -> Attempt | None:
        try:
            attempt = self._design(slabs, self.learner.envelope(self.point, self.limits, slabs), self.risk)
        except NotEnoughData as error:
            self._gaps.append(error)
            return None
        self._attempts.append(attempt)
        return attempt

    def _design(self, slabs: Array, envelope: RegionFit, risk: float | None) -> Attempt:
        """The better of the designs for sectors with and without a gain."""
        attempts = []
        for flat in (False, True):
            bounds = SectorFit(envelope, risk, flat=flat)
            ellipsoids = DecayRateSearch(bounds.model, self.constraints.tightened(self.sensor_error))
            core = ellipsoids.largest() if self.alpha is None else ellipsoids.at(self.alpha)
            attempts.append(Attempt(slabs, bounds, ellipsoids, core))
            if not bounds.model.n_channels or attempts[-1].is_good_enough:
                break
        sloped, level = attempts[0], attempts[-1]
        if level.core is None:
            # A flat sector counts the nonlinearity as noise: a fair account only if noise dominates anyway.
            added = level.bounds.model.disturbance / sloped.bounds.model.disturbance
            return level if sloped.core is None and (added < 1.5).all() else sloped
        return level if level.score > sloped.score + np.log(_WORTHWHILE) else sloped

    def _shrink(self, directions: Array, whole: Attempt | None) -> None:
        """Narrow the region along all these directions, until the ellipsoid stops growing or rows run out."""
        data = self.learner.data
        rows = data.z - data.from_plant(self.point) if whole is None else whole.envelope.domain.rows
        reach = np.maximum(np.abs(rows @ directions.T).max(axis=0), 1e-9)
        tried, misses = [] if whole is None else [whole], 0
        for share in _SHARES:
            attempt = self._attempt(directions / (share * reach[:, None]))
            misses = 0 if attempt else misses + 1
            if misses == 3:
                return
            if attempt is not None:
                if any(attempt.score < other.score or attempt.floor > 1.5 * other.floor for other in tried):
                    return
                tried.append(attempt)

    def _loosened(self, best: Attempt) -> Attempt:
        """Widen one slab at a time again, wherever that enlarges the ellipsoid."""
        if not 1 < len(best.slabs) <= 8:
            return best
        for i in range(len(best.slabs)):
            widening = np.where(np.arange(len(best.slabs)) == i, 1.35, 1.0)[:, None]
            for _ in range(3):
                wider = self._attempt(best.slabs / widening)
                if wider is None or wider.score < best.score + 0.02:
                    break
                best = wider
        return best

    def _refusal(self) -> NotCertifiable:
        if not self._attempts:
            return self._gaps[0]
        names = self.learner.data.names[: self.constraints.n_states]
        first = self._attempts[0]
        stable = [attempt for attempt in self._attempts if attempt.floor < np.inf]
        diagnosis = diagnose(first.ellipsoids, self.alpha, names)
        parts = [str(diagnosis.error)]
        if len(first.slabs):
            parts.insert(0, f"{self._gaps[0]} A smaller region was tried.")
        if stable and stable[0] is not first:
            diagnosis = diagnose(stable[0].ellipsoids, self.alpha, names)
            parts.append(f"In a smaller region: {diagnosis.error}")
        elif len(self._attempts) > 1:
            parts.append("No smaller region that the rows cover does better.")
        if diagnosis.is_noise and stable:
            parts.append(f"The noisiest are {list_rows(stable[0].bounds.noisiest_rows(5))}.")
            parts.append(self._risk_that_works(stable[:3]))
        if first.envelope.missing:
            parts.append(f"The region was cut short where data is missing: {first.envelope.missing[0]}.")
        return type(diagnosis.error)(" ".join(parts))

    def _risk_that_works(self, attempts: list[Attempt]) -> str:
        def works(attempt: Attempt, risk: float) -> bool:
            try:
                return self._design(attempt.slabs, attempt.envelope, risk).core is not None
            except NotEnoughData:
                return False

        risks, least = [risk for risk in _RISKS if risk > (self.risk or 0)], None
        for attempt in attempts:
            while risks and works(attempt, risks[-1]):
                least = risks.pop()
        if least is None:
            return f"No risk up to {_RISKS[-1]} would help: widen the limits, or measure with less noise."
        return f"risk={least:g} could be met: it lets that share of steps exceed the disturbance bound."


def _steep_directions(envelope: RegionFit) -> Array:
    """The distinct directions along which the channels that matter most are nonlinear."""
    weights = [
        np.linalg.norm(column) * np.ptp(np.r_[band.lowest, band.highest]) * (band.metric**2).sum(axis=1)
        for column, band in zip(envelope.dynamics.structure.basis.T, envelope.bands, strict=True)
    ]
    rows, weight = np.vstack([band.metric for band in envelope.bands]), np.concatenate(weights)
    kept = np.zeros((0, rows.shape[1]))
    for i in np.argsort(-weight, kind="stable"):
        direction = rows[i] / np.linalg.norm(rows[i])
        if weight[i] > 0.1 * weight.max() and not (np.abs(kept @ direction) > 0.95).any():
            kept = np.vstack([kept, direction])
    return kept
