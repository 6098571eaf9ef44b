"""The steps from an archive to a certificate: audit, fit, operating point, region, design and final check."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from safe_init._util.arrays import Array, show
from safe_init.certificate import Certificate
from safe_init.data import audit
from safe_init.data.archive import Archive
from safe_init.data.jumps import Edge, find_edges, find_jumps, jump_error, robust_residual
from safe_init.errors import BadData, NotCertifiable, NotEnoughData
from safe_init.evidence import ChannelEvidence, Evidence
from safe_init.filters.step_check import StepCheck
from safe_init.learning.learner import Learner
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.operating_point import find_operating_point, room_around
from safe_init.learning.paper import paper_model
from safe_init.learning.symptoms import late_actions, missing_state
from safe_init.models.prior import Prior
from safe_init.pipeline import refusals
from safe_init.pipeline.region_search import Attempt, RegionSearch
from safe_init.sets.constraints import Constraints
from safe_init.synthesis import safe_set
from safe_init.synthesis.decay_rate import DecayRateSearch
from safe_init.synthesis.diagnosis import diagnose

_PAPER_NOTE = (
    "made as the paper prints it, for reproduction. The rules of the default method were not applied: noise, "
    "offsets, residuals outside G and places that the data does not cover are all ignored"
)
_TRY_AUTO = " Give an x_eq inside them, or pass x_eq='auto' to have a rest point found."
# The room left between a limit and a row that hit a wall, in half-ranges of the rows.
_CLEARANCE = 0.01
# Once the hardest impacts are left out, gentler ones may stand out in turn.
_EDGE_PASSES = 3
# With less room than this around the operating point, in half-ranges of the rows, another one is tried.
_CRAMPED = 0.3
_MOST_FINDINGS = 3


@dataclass(eq=False)
class Certification:
    """One call of `certify`, with its arguments checked. A state or action of None is yet to be found.

    `tick` is called after each step of the work, to show progress.
    """

    archive: Archive
    constraints: Constraints
    prior: Prior
    sensor_error: Array
    alpha: float | None
    risk: float | None
    beta: float
    seed: int
    tick: Callable[[], object]

    def __post_init__(self) -> None:
        # The constraints, and the bounds of the action space that was recorded.
        self._limits = self.constraints
        if self.archive.action_bounds is not None:
            free = np.full(self.archive.n_states, np.inf)
            self._limits &= Constraints.box(-free, free, *self.archive.action_bounds)
        self._inside = self.archive.within(self._limits)
        # Those limits, moved in from any wall or seam at which the state jumps.
        self._smooth_limits = self._limits
        self._notes: list[str] = []

    def by_default(self, state: Array | None, action: Array | None) -> Certificate:
        """The certificate by the default method, or a refusal that names its true cause."""
        try:
            self._require_inside(state, action)
            learner = self._learner(state)
            best = self._best_region(learner, state, action)
        except (BadData, NotCertifiable) as refusal:
            if flaw := refusals.flaw_of_the_log(self.archive):
                raise type(refusal)(flaw) from None
            raise
        fit, notes = best.region_fit, self._notes + learner.notes
        if len(best.slabs):
            notes.append(
                "the region is smaller than what the rows cover, since that gives a larger ellipsoid"
            )
        notes += fit.noise.findings[:_MOST_FINDINGS]
        if (rows := fit.noise.autocorrelation_time) > 1:
            notes.append(f"the residuals are correlated in time, so {rows:.1f} rows count as one")
        if fit.missing:
            notes.append(f"the region stops short of gaps in the data, such as {fit.missing[0]}")
        channels = best.sector_fit.channel_evidence()
        return self._finish(best.ellipsoids, "auto", best.sector_fit.risk, fit.drift(), channels, notes)

    def by_paper(self, state: Array | None, action: Array | None) -> Certificate:
        """The certificate by the paper's method, as printed."""
        if state is not None and action is None and not state.any():
            action = np.zeros(self.archive.n_inputs)
        self._require_inside(state, action)
        if state is None or action is None:
            point = self._operating_point(self._learner(state), state, action)
            state, action = np.split(point, [self.archive.n_states])
        if self._inside.sum() < 2:
            raise NotEnoughData(f"Too few rows: {self._inside.sum()} lie inside the constraints.")
        model, estimates = paper_model(
            self.archive[self._inside], self.prior, state, action, beta=self.beta, seed=self.seed
        )
        channels = tuple(ChannelEvidence(estimate.value, estimate.density) for estimate in estimates)
        ellipsoids = DecayRateSearch(model, self._limits.tightened(self.sensor_error))
        return self._finish(ellipsoids, "paper", None, np.zeros_like(state), channels, [_PAPER_NOTE])

    def _require_inside(self, state: Array | None, action: Array | None, advice: str = _TRY_AUTO) -> None:
        if state is None:
            return
        names = self.archive.state_names + self.archive.action_names
        try:
            for limits in (self._limits, self._limits.tightened(self.sensor_error)):
                limits.require_inside(state, action, names)
        except BadData as error:
            raise BadData(f"{error}{advice}") from None

    def _normalized(self) -> NormalizedData:
        archive, inside = self.archive, self.archive.within(self._smooth_limits)
        data = NormalizedData.of(archive, self._smooth_limits, inside) if inside.any() else None
        columns = archive.n_states + archive.n_inputs
        audit.require_rows(len(data.z) if data else 0, int(inside.sum()), len(archive), columns)
        assert data is not None
        return data

    def _learner(self, state: Array | None) -> Learner:
        """The fit to all rows, once they have passed the audit."""
        data = self._normalized()
        if late := late_actions(data):
            raise NotCertifiable(late)
        jumps = find_jumps(data.z, data.step)
        for _ in range(_EDGE_PASSES):
            if not len(jumps.rows) or not (edges := find_edges(data.z, data.step, data.scale, jumps)):
                break
            for edge in edges:
                self._keep_clear_of(edge, data, state)
            data = self._normalized()
            jumps = find_jumps(data.z, data.step)
        # A few outliers are what a stated risk is for.
        if len(jumps.rows) > (self.risk or 0) * len(data.z) / 4:
            if flaw := missing_state(data, robust_residual(data.z, data.step, data.uncrowded)):
                raise NotCertifiable(flaw)
            raise jump_error(data.index[jumps.rows])
        if len(jumps.rows):
            rows = audit.list_rows(data.index[jumps.rows])
            self._notes.append(f"jumps, as after a reset, count towards the risk: {rows}")
        self.tick()
        return Learner(data, self.prior, self.beta, self.seed, self.tick)

    def _keep_clear_of(self, edge: Edge, data: NormalizedData, state: Array | None) -> None:
        """Move a limit in, past every row from which the plant reached this edge."""
        n, j = data.n_states, edge.state
        nearest = (edge.side * data.z[edge.rows, j]).min() - _CLEARANCE
        bound = edge.side * data.centre[j] + data.scale[j] * nearest
        if state is not None and edge.side * state[j] >= bound:
            raise BadData(refusals.edge_refusal(data, edge))
        normal = edge.side * np.eye(len(data.scale))[j]
        self._smooth_limits &= Constraints([normal[:n]], [normal[n:]], bound)
        self._notes.append(f"{refusals.describe_edge(data, edge)}, so the region keeps clear of that")

    def _operating_point(self, learner: Learner, state: Array | None, action: Array | None) -> Array:
        limits = self._smooth_limits.tightened(self.sensor_error)
        point = find_operating_point(learner.data, learner.whole, limits, state, action)
        advice = " No rest point was found that does." if state is None else ""
        self._require_inside(point[: self.archive.n_states], point[self.archive.n_states :], advice)
        return point

    def _search(self, learner: Learner, point: Array) -> Attempt:
        return RegionSearch(
            learner, self.constraints, self._smooth_limits, point, self.sensor_error, self.alpha, self.risk
        ).best()

    def _best_region(self, learner: Learner, state: Array | None, action: Array | None) -> Attempt:
        point = None
        try:
            point = self._operating_point(learner, state, action)
            return self._search(learner, point)
        except (BadData, NotCertifiable) as refusal:
            if flaw := refusals.flaw_of_the_state(learner.data, learner.errors):
                raise NotCertifiable(flaw) from None
            cramped = point is None or room_around(learner.data, self._limits, point) < _CRAMPED
            if state is not None and cramped and (better := self._rest_point_that_works(learner)):
                raise type(refusal)(f"{refusal} {better}") from None
            raise

    def _rest_point_that_works(self, learner: Learner) -> str | None:
        try:
            point = self._operating_point(learner, None, None)
            self._search(learner, point)
        except (BadData, NotCertifiable):
            return None
        state, action = np.split(point, [self.archive.n_states])
        return (
            f"x_eq='auto', with no u_eq, gives a certificate about the rest point x_eq = {show(state)}, "
            f"u_eq = {show(action)}."
        )

    def _finish(
        self,
        ellipsoids: DecayRateSearch,
        method: str,
        risk: float | None,
        drift: Array,
        channels: tuple[ChannelEvidence, ...],
        notes: list[str],
    ) -> Certificate:
        """Choose the rate, enlarge the safe set, and compare every row in the region with the final model."""
        archive = self.archive
        core = ellipsoids.fastest_large() if self.alpha is None else ellipsoids.at(self.alpha)
        if core is None:
            raise diagnose(ellipsoids, self.alpha, archive.state_names).error
        self.tick()
        rows = archive[self._inside & archive.within(core.model.within_region(self._limits))]
        unexplained = int((~StepCheck(core).explains(rows.x, rows.u, rows.x_next)).sum())
        if unexplained and method == "auto" and self.risk is None:
            raise NotCertifiable(
                f"{unexplained} logged steps do not fit the learned model, so it is not used."
            )
        evidence = Evidence(
            method=method,
            outside_limits=int((~self._inside).sum()),
            outside_region=int(self._inside.sum()) - len(rows),
            checked=len(rows),
            unexplained=unexplained,
            skipped=archive.skipped,
            risk=risk,
            drift=tuple(drift.tolist()),
            channels=channels,
            notes=tuple(notes),
        )
        self.tick()
        return Certificate.from_core(
            safe_set.enlarge(core),
            self._limits if method == "paper" else self.constraints,
            sensor_error=self.sensor_error,
            evidence=evidence,
            state_names=archive.state_names,
            action_names=archive.action_names,
            dt=archive.dt,
            action_bounds=archive.action_bounds,
        )
