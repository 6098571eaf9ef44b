"""A predictive certificate: fit a nonlinear model to the rows, and find cores about its rest points."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from safe_init._util.arrays import Array, Mask, show
from safe_init.certificate import Certificate
from safe_init.data import audit
from safe_init.errors import BadData, NotCertifiable, NotEnoughData
from safe_init.evidence import Evidence
from safe_init.filters.predictive.margins import half_the_gaps
from safe_init.filters.predictive.tables import limit_tables
from safe_init.learning import sensor
from safe_init.learning.hidden_starts import shows_resets
from safe_init.learning.nonlinear.fit import NonlinearFit, as_noise, fit_bound
from safe_init.learning.nonlinear.observer import LogReplay
from safe_init.learning.nonlinear.rest_points import relaxed_steps
from safe_init.models.evaluation import CompiledModel
from safe_init.models.lags import Lags
from safe_init.models.memory import Memory
from safe_init.models.predictive import Caution, Predictive, RestCore, SaturatedObserver
from safe_init.pipeline import refusals
from safe_init.pipeline.planner_search import first_settings, measure_plans, tune_planner
from safe_init.pipeline.predictive_actions import a_little_beyond, shown_changes, tried_actions
from safe_init.pipeline.predictive_rows import fit_with_memory
from safe_init.pipeline.request import Request
from safe_init.pipeline.rest_search import RestSearch
from safe_init.sets.angles import Angles
from safe_init.sets.constraints import Constraints
from safe_init.synthesis.rest_cores import CoreBuilder

# A growing certificate lets an action change this many times as fast as the log shows.
_FASTER = 1.3


@dataclass(frozen=True, eq=False)
class Regrowth:
    """What a certificate that is to grow takes over.

    Attributes:
        earlier: the one before it, if any. What that remembers and assumes of a reset is kept.
        reserve: the share of the tried actions that proposals' plans leave unused.
        is_reset: which rows are known to follow a reset. A thinned archive has runs that do not.
        retunes: whether to tune the planner afresh, in place of keeping the earlier settings.
    """

    earlier: Certificate | None
    reserve: float
    is_reset: Mask
    retunes: bool


def by_prediction(request: Request, angles: tuple[int, ...], growth: Regrowth | None = None) -> Certificate:
    """The predictive certificate with these `angles`, or a refusal that names its cause."""
    try:
        return _certificate(request, angles, growth)
    except (BadData, NotCertifiable) as refusal:
        if flaw := refusals.flaw_of_the_log(request.archive):
            raise type(refusal)(flaw) from None
        raise


def _certificate(given: Request, indices: tuple[int, ...], growth: Regrowth | None) -> Certificate:
    archive, n = given.archive, given.archive.n_states
    angles = Angles(indices, given.constraints, archive.state_names)
    request = replace(
        given,
        archive=replace(archive, x=angles.wrap(archive.x), x_next=angles.wrap(archive.x_next)),
        constraints=angles.constraints,
        x_eq=None if given.x_eq is None else angles.wrap(given.x_eq),
    )
    if not request.may_move:
        request.require_inside(request.x_eq, request.u_eq)
    rows = int(request.inside.sum())
    audit.require_rows(rows, rows, len(archive), n + archive.n_inputs)
    mean, memory, notes = fit_with_memory(request, indices, _earlier_lags(request, growth), bool(growth))
    tried, memory, more = _tried_actions(request, memory, growth)
    if memory.size > mean.data.n_states:
        mean, memory, notes = fit_with_memory(request, indices, memory, bool(growth))
    low, high = a_little_beyond(request, tried) if growth else tried

    replay = LogReplay(mean, memory, request.archive, request.links)
    observer, white = (request.memory is not False and replay.best_observer) or (None, np.zeros(n))
    estimates = replay.fitted_rows(observer) if observer else None
    fit = fit_bound(
        mean,
        request.prior,
        memory,
        request.tick,
        None if estimates is None else (estimates, replay.errors(estimates)),
        grows=growth is not None,
    )
    lags = Lags(memory.state_lags, ((0,),) * archive.n_inputs)
    shown = white + sensor.sensor_error(
        mean.data, as_noise(mean.errors, mean.is_ordinary), lags, request.constraints, request.risk
    )
    if shown.any():
        notes.append(f"the errors look like sensor noise, so the limits lose {show(shown)}")

    model, sensor_error = CompiledModel(fit.model), request.sensor_error + shown
    limits = angles.constraints & Constraints.on_actions(n, low, high)
    limits = memory.extend_constraints(
        limits.tightened(sensor_error + (observer.radius if observer else 0.0))
    )
    names = mean.data.names
    builder = CoreBuilder(
        model, limits, np.array([low, high]), tried, angles, archive.is_discrete, names, request.alpha
    )
    search = RestSearch(builder, mean.data, mean.errors, memory)
    core, recipe = search.main_core(request.x_eq, request.u_eq, request.may_move)
    if request.x_eq is not None and (core.x_eq[:n] != request.x_eq).any():
        notes.append("there is no core about 0, so x_eq is another rest point")
    request.tick()
    others = tuple(
        RestCore(other.model, other.K, other.P, other.alpha, other.disturbance_multipliers)
        for other in search.other_cores(core, recipe)
    )

    earlier = growth and growth.earlier and growth.earlier.predictive
    keeps_settings = earlier and growth and not growth.retunes
    predictive = Predictive(
        fit.model,
        others,
        low,
        high,
        archive.is_discrete,
        earlier.planner if earlier and keeps_settings else first_settings(core, recipe, archive.is_discrete),
        observer=observer,
        start_errors=_start_errors(request, replay, model, observer, core.u_eq, growth),
    )
    points = mean.data.to_plant(mean.data.z)
    ends = np.c_[
        points[:, : memory.size] + mean.data.step * mean.data.scale[: memory.size], points[:, memory.size :]
    ]
    spare = half_the_gaps(
        limit_tables(limits, angles, predictive), np.vstack([points, ends]), fit.model.scale
    )
    certificate = Certificate.from_core(
        core,
        given.constraints,
        sensor_error=sensor_error,
        memory=memory if memory.depth else None,
        predictive=replace(
            predictive, caution=Caution(spare, tried[0], tried[1], growth.reserve if growth else 0.0)
        ),
        state_names=archive.state_names,
        action_names=archive.action_names,
        dt=archive.dt,
        action_bounds=archive.action_bounds,
    )
    certificate.verify()
    if not keeps_settings:
        certificate = tune_planner(certificate, points[mean.data.uncrowded, :n], request.tick)
    evidence = _evidence(certificate, request, fit, [*notes, *more])
    return replace(certificate, evidence=replace(evidence, premises=given.premises))


def _earlier_lags(request: Request, growth: Regrowth | None) -> Memory:
    none = Memory.none(request.archive.n_states, request.archive.n_inputs)
    remembered = growth and growth.earlier and growth.earlier.memory
    if remembered and remembered.is_differenced and not np.isfinite(remembered.max_change).any():
        return none.reaching(remembered.entries)
    return none


def _tried_actions(
    request: Request, memory: Memory, growth: Regrowth | None
) -> tuple[Array, Memory, list[str]]:
    """The actions that plans may count on, and the memory with any bound on how fast they change."""
    tried, archive = tried_actions(request), request.archive
    shown = shown_changes(request, tried)
    earlier = growth.earlier if growth else None
    if (
        earlier
        and np.isfinite(shown).any()
        and not (earlier.memory and np.isfinite(earlier.memory.max_change).any())
    ):
        # The range has grown, but not yet been swung through. The earlier one has.
        caution = earlier.predictive and earlier.predictive.caution
        ends = (
            [caution.tried_low, caution.tried_high]
            if caution
            else np.array(earlier.limits.bounds())[:, archive.n_states :]
        )
        tried, shown = np.where(np.isfinite(shown), np.clip(ends, *tried), tried), np.full(len(shown), np.inf)
    notes = [
        f"the log hardly shows {name} changing by more than {most:.3g} a step, so no faster change is "
        "certified: the actuator may have a rate limit or a lag. If it has neither, pass "
        "Prior(instant_input=True)"
        for name, most, stated in zip(archive.action_names, shown, request.rate_limit, strict=True)
        if most < stated
    ]
    changes = np.minimum(shown * (_FASTER if growth else 1.0), request.rate_limit)
    if np.isfinite(changes).any() and (request.memory is False or archive.is_discrete):
        why = "memory=False" if request.memory is False else "The actions are discrete"
        cause = notes[0] if notes else "a rate_limit is given"
        raise NotCertifiable(f"{why}, but a certificate would need to bound the action's change: {cause}.")
    if memory.depth:
        remembered = ", ".join(memory.names(archive.state_names, archive.action_names)[archive.n_states :])
        notes.append(
            f"the filter remembers {remembered}, since the step depends on earlier ones, as with a delay, a "
            "slow actuator or an unmeasured speed"
        )
    last = [(archive.n_states + j, 1) for j in np.flatnonzero(np.isfinite(changes)).tolist()]
    return tried, replace(memory.reaching(last), max_change=changes), notes


def _start_errors(
    request: Request,
    replay: LogReplay,
    model: CompiledModel,
    observer: SaturatedObserver | None,
    u_eq: Array,
    growth: Regrowth | None,
) -> Array:
    if not replay.memory.depth:
        return np.zeros(0)
    is_start = (request.links.previous < 0) & request.inside & shows_resets(request.links, request.prior)
    earlier = growth and growth.earlier
    if not (
        growth
        and earlier
        and earlier.predictive
        and earlier.memory
        and earlier.memory.entries == replay.memory.entries
    ):
        return replay.start_errors(model, observer, u_eq, is_start)
    found = replay.start_errors(model, observer, u_eq, is_start & growth.is_reset)
    known = (
        earlier.predictive.start_errors
        @ np.abs(np.linalg.solve(model.model.basis, earlier.predictive.model.basis)).T
    )
    return np.maximum(found, known) if len(found) and len(known) else max(found, known, key=len)


def _evidence(certificate: Certificate, request: Request, fit: NonlinearFit, notes: list[str]) -> Evidence:
    archive = request.archive
    covered = request.inside & certificate.covers(archive)
    unexplained = int((covered & ~certificate.check(archive)).sum())
    if unexplained > len(archive) // 1000 * certificate.has_memory and request.risk is None:
        raise NotCertifiable(f"{unexplained} logged steps do not fit the learned model, so it is not used.")
    risk = fit.order.shown_risk(unexplained + fit.misses)
    if request.risk is not None and risk > request.risk:
        raise NotEnoughData(
            f"The archive is too short to show risk={request.risk:g}: its rows show no less than "
            f"{min(1.01 * risk, 1):.3g}. About {risk / request.risk:,.1f} times as many are needed."
        )
    rest = np.r_[certificate.core.x_eq, certificate.u_eq][None]
    drift = relaxed_steps(certificate.predictive_filter.model, rest, archive.is_discrete)[0][0]
    return Evidence(
        method="auto",
        outside_limits=int((~request.inside).sum()),
        outside_region=int((request.inside & ~covered).sum()),
        checked=int(covered.sum()),
        unexplained=unexplained,
        skipped=archive.skipped,
        risk=risk,
        drift=tuple(drift[: archive.n_states].tolist()),
        channels=(),
        notes=(*notes, *fit.notes),
        room=measure_plans(certificate, request),
    )
