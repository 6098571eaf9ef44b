"""A predictive certificate: audit the rows, fit a nonlinear model, and find cores about its rest points."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from safe_init._util.arrays import Array, Mask, show
from safe_init.certificate import Certificate
from safe_init.data import audit
from safe_init.data.archive import Archive
from safe_init.data.jumps import find_edges, find_jumps, jump_error, robust_residual
from safe_init.errors import BadData, NotCertifiable, NotEnoughData
from safe_init.evidence import Evidence
from safe_init.filters.predictive.tables import float32_box
from safe_init.learning import sensor
from safe_init.learning.action_changes import tried_changes
from safe_init.learning.nonlinear.fit import NonlinearFit, fit_nonlinear
from safe_init.learning.nonlinear.rest_points import relaxed_steps
from safe_init.learning.normalized_data import NormalizedData
from safe_init.learning.symptoms import late_actions, missing_state
from safe_init.models.evaluation import CompiledModel
from safe_init.models.lags import Lags
from safe_init.models.predictive import MOST_LEVELS, Predictive, RestCore
from safe_init.pipeline import refusals
from safe_init.pipeline.planner_search import first_settings, measure_plans, tune_planner
from safe_init.pipeline.request import Request
from safe_init.pipeline.rest_search import RestSearch
from safe_init.sets.angles import Angles
from safe_init.sets.constraints import Constraints
from safe_init.synthesis.rest_cores import CoreBuilder

# Rows cannot cover more dimensions than this closely enough for a local bound.
MOST_STATES = 16
# Steps that end this far beyond a limit, in half-ranges of the rows, are still fitted: they show the plant at
# the limit. Those that end further out only raise the error bound where they begin.
_JUST_BEYOND = 0.05
_NO_MEMORY = "A predictive certificate has no memory of its own."


def by_prediction(
    request: Request, angles: tuple[int, ...], *, may_move: bool = False, like: Certificate | None = None
) -> Certificate:
    """The predictive certificate, or a refusal that names its cause.

    Args:
        angles: the states that wrap at 2π.
        may_move: whether another operating point may be taken, if there is no core about the requested one.
        like: an earlier certificate of this plant. Its model's structure and its planner's settings are kept,
            which saves most of the time.
    """
    try:
        return _certificate(request, angles, may_move, like.predictive if like else None)
    except (BadData, NotCertifiable) as refusal:
        if flaw := refusals.flaw_of_the_log(request.archive):
            raise type(refusal)(flaw) from None
        raise


def _certificate(
    given: Request, indices: tuple[int, ...], may_move: bool, like: Predictive | None
) -> Certificate:
    archive, n = given.archive, given.archive.n_states
    if n > MOST_STATES:
        raise BadData(f"{n} states are past the limit of {MOST_STATES} for a predictive certificate.")
    angles, names = (
        Angles(indices, given.constraints, archive.state_names),
        archive.state_names + archive.action_names,
    )
    request = replace(
        given,
        archive=replace(archive, x=angles.wrap(archive.x), x_next=angles.wrap(archive.x_next)),
        constraints=angles.constraints,
        x_eq=None if given.x_eq is None else angles.wrap(given.x_eq),
    )
    if not may_move:
        request.require_inside(request.x_eq, request.u_eq)
    data, is_ordinary, notes = _audited(request, angles)
    low, high = _action_box(request, data)
    fit = fit_nonlinear(
        data,
        indices,
        request.prior,
        is_ordinary=is_ordinary,
        seed=request.seed,
        tick=request.tick,
        like=like.model if like else None,
    )
    _require_no_memory(request, data, fit, is_ordinary)
    shown = sensor.sensor_error(
        data, fit.noise, Lags.none(n, archive.n_inputs), request.constraints, request.risk
    )
    if shown.any():
        notes.append(f"the errors look like sensor noise, so the limits lose {show(shown)}")

    free, sensor_error = np.full(n, np.inf), request.sensor_error + shown
    actions = Constraints.box(-free, free, low, high)
    limits = (angles.constraints & actions).tightened(sensor_error)
    builder = CoreBuilder(
        CompiledModel(fit.model), limits, actions, angles, archive.is_discrete, names, request.alpha
    )
    search = RestSearch(builder, data, fit.errors)
    core, recipe = search.main_core(request.x_eq, request.u_eq, may_move)
    if request.x_eq is not None and (core.x_eq != request.x_eq).any():
        notes.append("there is no core about 0, so x_eq is another rest point")
    request.tick()
    others = tuple(
        RestCore(other.model, other.K, other.P, other.alpha, other.disturbance_multipliers)
        for other in search.other_cores(core, recipe)
    )
    settings = like.planner if like else first_settings(core, recipe, archive.is_discrete)
    certificate = Certificate.from_core(
        core,
        given.constraints,
        sensor_error=sensor_error,
        predictive=Predictive(fit.model, others, low, high, archive.is_discrete, settings),
        state_names=archive.state_names,
        action_names=archive.action_names,
        dt=archive.dt,
        action_bounds=archive.action_bounds,
    )
    certificate.verify()
    if like is None:
        certificate = tune_planner(certificate, data.to_plant(data.z[data.uncrowded])[:, :n], request.tick)
    return replace(certificate, evidence=_evidence(certificate, request, fit, notes))


def _audited(request: Request, angles: Angles) -> tuple[NormalizedData, Mask, list[str]]:
    """The rows to learn from, which of them a smooth model can fit, and what to say of the others."""
    archive, inside, notes = request.archive, request.inside, []
    columns = archive.n_states + archive.n_inputs
    audit.require_rows(int(inside.sum()), int(inside.sum()), len(archive), columns)
    data = _normalized(archive, request.limits, inside, angles)
    audit.require_rows(len(data.z), int(inside.sum()), len(archive), columns)
    is_action = np.arange(columns) >= archive.n_states
    audit.require_excitation(
        data.z, data.names, is_action, request.prior.control_affine or archive.is_discrete
    )
    if late := late_actions(data):
        raise refusals.FlawedLog(late)

    jumps, is_ordinary = find_jumps(data.z, data.step), np.ones(len(data.z), dtype=bool)
    is_ordinary[jumps.rows] = False
    # A jump to beyond the limits is at most an impact there, and the bound covers it where it lies.
    strays = jumps.rows[request.limits.contains(archive.x_next[data.index[jumps.rows]])]
    for edge in find_edges(data.z, data.step, data.scale, jumps) if len(strays) else ():
        if edge.period is not None:
            unit = "" if np.isclose(edge.period, 2 * np.pi) else "Log it in radians. "
            raise BadData(
                f"{refusals.describe_edge(data, edge)}. {unit}Add {data.names[edge.state]!r} to angles."
            )
        notes.append(f"{refusals.describe_edge(data, edge)}, so plans keep clear of that")
        strays = np.setdiff1d(strays, edge.rows)
    if len(strays) > (request.risk or 0) * len(data.z) / 4:
        flaw = missing_state(data, robust_residual(data.z, data.step, data.uncrowded))
        raise NotCertifiable(f"{flaw} {_NO_MEMORY}") if flaw else jump_error(data.index[strays])
    if len(strays):
        notes.append(
            f"jumps, as after a reset, count towards the risk: {audit.list_rows(data.index[strays])}"
        )
        kept, impacts = inside.copy(), data.index[~is_ordinary]
        kept[data.index[strays]] = False
        data = _normalized(archive, request.limits, kept, angles)
        is_ordinary = ~np.isin(data.index, impacts)
    # Well beyond the limits a plant may do anything, such as hit a stop, which would spoil the fit within
    # them.
    limits, n = request.limits, archive.n_states
    slack = limits.slack(archive.x_next[data.index], np.zeros(archive.n_inputs))[
        :, (alone := ~limits.D.any(axis=1))
    ]
    stays = (slack > -_JUST_BEYOND * np.abs(limits.C[alone]) @ data.scale[:n]).all(axis=1)
    request.tick()
    return data, is_ordinary & stays if stays.mean() > 0.5 else is_ordinary, notes


def _normalized(archive: Archive, limits: Constraints, rows: Mask, angles: Angles) -> NormalizedData:
    data = NormalizedData.of(archive, limits, rows)
    x = archive.x[data.index]
    return replace(
        data, step=(angles.near(archive.x_next[data.index], x) - x) / data.scale[: archive.n_states]
    )


def _action_box(request: Request, data: NormalizedData) -> tuple[Array, Array]:
    """The actions that are both allowed and within the range of the log."""
    n, u = data.n_states, request.archive.u[data.index]
    least, most = (end[n:] for end in request.limits.bounds())
    low, high = np.maximum(u.min(axis=0), least), np.minimum(u.max(axis=0), most)
    if not request.archive.is_discrete:
        # A random action falls just short of its bound, and an agent's proposal should not be cut for that.
        near = 0.01 * (high - low)
        return float32_box(np.where(low - least < near, least, low), np.where(most - high < near, most, high))
    if u.max() - u.min() >= MOST_LEVELS:
        raise BadData(f"The discrete actions span more than {MOST_LEVELS} levels. Use a continuous input.")
    if len(missing := np.setdiff1d(np.arange(u.min(), u.max()), u)):
        raise NotEnoughData(
            f"Too little excitation: the action {missing[0]:g} is never taken within the limits."
        )
    return u.min(axis=0), u.max(axis=0)


def _require_no_memory(request: Request, data: NormalizedData, fit: NonlinearFit, is_ordinary: Mask) -> None:
    """Refuse a plant whose step depends on earlier ones, or a log that could not show it."""
    if fit.is_noisy and (flaw := missing_state(data, fit.errors * is_ordinary[:, None])):
        raise NotCertifiable(f"{flaw} {_NO_MEMORY}")
    if request.prior.instant_input or request.prior.is_complete:
        return
    archive, (low, high) = request.archive, data.to_plant(np.outer([-1, 1], np.ones(len(data.scale))))
    box = Constraints.box(
        low[: data.n_states], high[: data.n_states], low[data.n_states :], high[data.n_states :]
    )
    tried = tried_changes(archive, request.links, request.inside, box, data.centre, request.risk)
    for name, most in zip(archive.action_names, tried, strict=True):
        if np.isfinite(most):
            raise NotEnoughData(
                f"Too little excitation: the log hardly shows {name} changing by more than {most:.3g} a "
                "step, and a backup plan may change it faster. The actuator may have a rate limit or a lag. "
                "Log faster changes; or, if it has neither, pass Prior(instant_input=True)."
            )


def _evidence(certificate: Certificate, request: Request, fit: NonlinearFit, notes: list[str]) -> Evidence:
    archive = request.archive
    covered = request.inside & certificate.covers(archive)
    unexplained = int((covered & ~certificate.check(archive)).sum())
    if unexplained and request.risk is None:
        raise NotCertifiable(f"{unexplained} logged steps do not fit the learned model, so it is not used.")
    risk = fit.order.shown_risk(unexplained + fit.misses)
    if request.risk is not None and risk > request.risk:
        raise NotEnoughData(
            f"The archive is too short to show risk={request.risk:g}: its rows show no less than "
            f"{min(1.01 * risk, 1):.3g}. About {risk / request.risk:,.1f} times as many are needed."
        )
    rest = np.r_[certificate.x_eq, certificate.u_eq][None]
    drift = relaxed_steps(certificate.predictive_filter.model, rest, archive.is_discrete)[0][0]
    return Evidence(
        method="auto",
        outside_limits=int((~request.inside).sum()),
        outside_region=int((request.inside & ~covered).sum()),
        checked=int(covered.sum()),
        unexplained=unexplained,
        skipped=archive.skipped,
        risk=risk,
        drift=tuple(drift.tolist()),
        channels=(),
        notes=(*notes, *fit.notes),
        room=measure_plans(certificate, request),
    )
