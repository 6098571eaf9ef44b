"""From an archive to a certificate."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from safe_init._util.arrays import Array, Mask, share, sizes, vector
from safe_init.certificate import Certificate
from safe_init.data import audit
from safe_init.data.archive import Archive
from safe_init.errors import BadData, NotCertifiable, NotEnoughData
from safe_init.evidence import ChannelEvidence, Evidence
from safe_init.filters.step_check import StepCheck
from safe_init.learning.contradiction import require_no_lag
from safe_init.learning.learner import Learner
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.operating_point import find_operating_point
from safe_init.learning.paper import paper_model
from safe_init.models.prior import Prior
from safe_init.pipeline.design import require_supported_size
from safe_init.pipeline.region_search import RegionSearch
from safe_init.sets.constraints import Constraints
from safe_init.synthesis import safe_set
from safe_init.synthesis.decay_rate import DecayRateSearch
from safe_init.synthesis.diagnosis import diagnose

MAX_ROWS = 5_000_000
MAX_NUMBERS = 100_000_000
_PAPER_NOTE = (
    "made as the paper prints it, for reproduction. The rules of the default method were not applied: noise, "
    "offsets, residuals outside G and places that the data does not cover are all ignored"
)


def certify(
    archive: Archive,
    constraints: Constraints,
    *,
    prior: Prior | None = None,
    x_eq: ArrayLike | Literal["auto"] | None = None,
    u_eq: ArrayLike | None = None,
    alpha: float | None = None,
    risk: float | None = None,
    sensor_error: ArrayLike | None = None,
    method: str = "auto",
    beta: float = 1e-4,
    seed: int | None = 0,
) -> Certificate:
    """Learn a model from the archive, and design a policy and a safe set that keep the constraints for it.

    Args:
        prior: what is known of the plant. The rest is learned.
        x_eq: the state to hold; 0 by default. "auto" is the rest point nearest the middle of the constraints.
        u_eq: by default, the input that holds `x_eq`.
        alpha: xᵀPx shrinks by α² a step. By default, the fastest rate that keeps a large ellipsoid.
        risk: the share of steps that may exceed the disturbance bound. By default the bound covers every
            logged step, with a margin.
        sensor_error: how far each observed state may be from the true one; the limits are tightened by it.
        method: "paper" runs the paper as printed, for reproduction only.
        beta: a smaller value bounds the nonlinearity more cautiously.
        seed: for the learner's own sampling. The same input and seed give the same certificate.

    Raises:
        BadData: the input is malformed, or has rows that span a reset.
        NotCertifiable: no certificate follows from this data; the message says why, and what would help.
    """
    prior = Prior() if prior is None else prior
    _check_inputs(archive, constraints, prior, method, risk)
    n, m = archive.n_states, archive.n_inputs
    alpha = None if alpha is None else share("alpha", alpha)
    risk = None if risk is None else share("risk", risk)
    error = sizes("sensor_error", 0.0 if sensor_error is None else sensor_error, n)
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise BadData(f"seed must be a whole number that is not negative, or None, but is {seed!r}.")
    seed = secrets.randbits(32) if seed is None else seed
    state, action = _state_to_hold(x_eq, n), None if u_eq is None else vector("u_eq", u_eq, m)

    # The matrices are small, so more threads only slow them down.
    with (
        threadpool_limits(1),
        tqdm(desc="certify", unit=" steps", delay=5, leave=False, disable=None) as progress,
    ):
        job = _Job(
            archive, constraints, prior, error, alpha, risk, share("beta", beta), seed, progress.update
        )
        job.require_inside(state, action)
        return job.as_printed(state, action) if method == "paper" else job.by_default(state, action)


@dataclass(frozen=True, eq=False)
class _Job:
    """One call of `certify`, with its arguments checked. A state or action of None is yet to be found."""

    archive: Archive
    constraints: Constraints
    prior: Prior
    sensor_error: Array
    alpha: float | None
    risk: float | None
    beta: float
    seed: int
    tick: Callable[[], object]

    @cached_property
    def limits(self) -> Constraints:
        """The constraints, and the bounds of the action space that was recorded."""
        if self.archive.action_bounds is None:
            return self.constraints
        free = np.full(self.archive.n_states, np.inf)
        return self.constraints & Constraints.box(-free, free, *self.archive.action_bounds)

    @cached_property
    def inside(self) -> Mask:
        return self.archive.within(self.limits)

    def require_inside(self, state: Array | None, action: Array | None) -> None:
        if state is None:
            return
        names = self.archive.state_names + self.archive.action_names
        for limits in (self.limits, self.limits.tightened(self.sensor_error)):
            limits.require_inside(state, action, names)

    def by_default(self, state: Array | None, action: Array | None) -> Certificate:
        learner = self._learner()
        point = self._operating_point(learner, state, action)
        search = RegionSearch(
            learner, self.constraints, self.limits, point, self.sensor_error, self.alpha, self.risk
        )
        best = search.best()
        envelope, notes = best.envelope, list(learner.notes)
        if len(best.slabs):
            notes.append(
                "the region is smaller than what the rows cover, since that gives a larger ellipsoid"
            )
        if (memory := best.bounds.noise.memory) > 1:
            notes.append(f"the residuals are correlated in time, so {memory:.1f} rows count as one")
        if envelope.missing:
            notes.append(f"the region stops short of gaps in the data, such as {envelope.missing[0]}")
        return self._finish(
            best.ellipsoids, "auto", best.bounds.risk, envelope.drift(), best.bounds.channel_evidence(), notes
        )

    def as_printed(self, state: Array | None, action: Array | None) -> Certificate:
        if state is not None and action is None and not state.any():
            action = np.zeros(self.archive.n_inputs)
            self.require_inside(state, action)
        if state is None or action is None:
            point = self._operating_point(self._learner(), state, action)
            state, action = np.split(point, [self.archive.n_states])
        if self.inside.sum() < 2:
            raise NotEnoughData(f"Too few rows: {self.inside.sum()} lie inside the constraints.")
        model, estimates = paper_model(
            self.archive[self.inside], self.prior, state, action, beta=self.beta, seed=self.seed
        )
        channels = tuple(ChannelEvidence(estimate.value, estimate.density) for estimate in estimates)
        ellipsoids = DecayRateSearch(model, self.limits.tightened(self.sensor_error))
        return self._finish(ellipsoids, "paper", None, np.zeros_like(state), channels, [_PAPER_NOTE])

    def _learner(self) -> Learner:
        total, inside = len(self.archive), int(self.inside.sum())
        columns = self.archive.n_states + self.archive.n_inputs
        data = NormalizedData.of(self.archive, self.limits, self.inside) if inside else None
        audit.require_rows(len(data.z) if data else 0, inside, total, columns)
        assert data is not None
        jumps = audit.find_jumps(data.z, data.step)
        # A few outliers are what a stated risk is for.
        if len(jumps) > (self.risk or 0) * len(data.z) / 4:
            raise audit.jump_error(data.index[jumps])
        self.tick()
        learner = Learner(data, self.prior, self.beta, self.seed, self.tick)
        require_no_lag(data, learner.errors)
        if len(jumps):
            learner.notes.append(
                f"jumps, as after a reset, count towards the risk: {audit.list_rows(data.index[jumps])}"
            )
        return learner

    def _operating_point(self, learner: Learner, state: Array | None, action: Array | None) -> Array:
        point = find_operating_point(learner.data, learner.whole, state, action)
        self.require_inside(*np.split(point, [self.archive.n_states]))
        return point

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
        rows = archive[self.inside & archive.within(core.model.within_region(self.limits))]
        unexplained = int((~StepCheck(core).explains(rows.x, rows.u, rows.x_next)).sum())
        if unexplained and method == "auto" and self.risk is None:
            raise NotCertifiable(
                f"{unexplained} logged steps do not fit the learned model, so it is not used."
            )
        evidence = Evidence(
            method=method,
            outside_limits=int((~self.inside).sum()),
            outside_region=int(self.inside.sum()) - len(rows),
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
            self.limits if method == "paper" else self.constraints,
            sensor_error=self.sensor_error,
            evidence=evidence,
            state_names=archive.state_names,
            action_names=archive.action_names,
            dt=archive.dt,
            action_bounds=archive.action_bounds,
        )


def _check_inputs(
    archive: Archive, constraints: Constraints, prior: Prior, method: str, risk: object
) -> None:
    for name, value, kind in (
        ("archive", archive, Archive),
        ("constraints", constraints, Constraints),
        ("prior", prior, Prior),
    ):
        if not isinstance(value, kind):
            raise BadData(f"{name} must be a safe_init.{kind.__name__}, but is a {type(value).__name__}.")
    if method not in ("auto", "paper"):
        raise BadData(f"method must be 'auto' or 'paper', but is {method!r}.")
    if method == "paper" and risk is not None:
        raise BadData("method='paper' has no noise model, so it takes no risk.")
    if not len(archive):
        raise BadData("The archive is empty: it holds no transitions to learn from.")
    n, m = archive.n_states, archive.n_inputs
    require_supported_size(n, m)
    most = min(MAX_ROWS, MAX_NUMBERS // (2 * n + m))
    if len(archive) > most:
        raise BadData(
            f"The archive's {len(archive):,} rows are past the limit of {most:,} for its width. "
            f"Certify a part of it, such as archive[::{len(archive) // most + 1}]."
        )
    constraints.require_sizes(n, m, "the archive")
    if archive.action_bounds is not None and (archive.action_bounds[0] == archive.action_bounds[1]).any():
        raise BadData(
            "An action's recorded bounds are equal, so it cannot vary: leave it out of the archive."
        )


def _state_to_hold(x_eq: ArrayLike | None, n_states: int) -> Array | None:
    if isinstance(x_eq, str):
        if x_eq != "auto":
            raise BadData(f"x_eq must be a state or 'auto', but is {x_eq!r}.")
        return None
    return vector("x_eq", 0.0 if x_eq is None else x_eq, n_states)
