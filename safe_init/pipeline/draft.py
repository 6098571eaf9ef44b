"""From a model that can be certified to the certificate: the rate, the safe set, the starts, the evidence."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.certificate import Certificate
from safe_init.errors import NotCertifiable
from safe_init.evidence import ChannelEvidence, Evidence
from safe_init.learning.hidden_starts import margin, start_errors
from safe_init.learning.innovations import Calibration
from safe_init.models.memory import Memory
from safe_init.models.observer import NoiseModel
from safe_init.pipeline.request import Request
from safe_init.pipeline.room import measure_room, share_of_limits
from safe_init.synthesis import safe_set
from safe_init.synthesis.decay_rate import DecayRateSearch
from safe_init.synthesis.diagnosis import diagnose
from safe_init.synthesis.observer import ErrorSystem

# The shares of what the log's resets hide that are allowed for in turn, until enough starts are left.
_ALLOWANCES = (1.0, 0.8, 0.65, 0.5, 0.35, 0.2, 0.1, 0.03)
# The share of the starts that is enough: to cover every reset in the log; where that cannot be done; and
# where the log has so few runs that they only show how a recording began, and not how episodes do.
_FEW_STARTS, _SOME_STARTS, _MOST_STARTS = 0.1, 0.2, 0.6
_FEWEST_RESETS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Draft:
    """The designs for a learned model, with what its certificate is to say.

    Attributes:
        errors, calibration: how an observer's errors evolve, and what the log made of them, if there is one.
        was_narrowed: whether the region is smaller than what the rows cover.
        main_disturbance: what most of w̄ allows for, as `Room.bound_by` names it.
    """

    ellipsoids: DecayRateSearch
    sensor_error: Array
    drift: Array
    notes: list[str] = field(default_factory=list)
    method: str = "auto"
    memory: Memory | None = None
    errors: ErrorSystem | None = None
    calibration: Calibration | None = None
    risk: float | None = None
    channels: tuple[ChannelEvidence, ...] = ()
    resolution: float | None = None
    was_narrowed: bool = False
    main_disturbance: str = "noise"

    def finish(self, request: Request) -> Certificate:
        """Choose the rate, enlarge the safe set, and compare every row in the region with the final model."""
        archive, memory, alpha = request.archive, self.memory, request.alpha
        core = self.ellipsoids.fastest_large() if alpha is None else self.ellipsoids.at(alpha)
        if core is None:
            raise diagnose(self.ellipsoids, alpha, archive.state_names).error
        request.tick()
        certificate = Certificate.from_core(
            safe_set.enlarge(core),
            request.limits if self.method == "paper" else request.constraints,
            sensor_error=self.sensor_error,
            memory=memory if memory and (memory.depth or memory.observer) else None,
            state_names=archive.state_names,
            action_names=archive.action_names,
            dt=archive.dt,
            action_bounds=archive.action_bounds,
        )
        request.tick()
        notes = list(self.notes)
        if memory is not None and memory.depth and memory.is_read_by(core.model):
            certificate = self._with_hold(certificate, memory, request, notes)
        certificate.verify()
        covered, unexplained = self._compared(certificate, request)
        if unexplained and self.method == "auto" and request.risk is None:
            raise NotCertifiable(
                f"{unexplained} logged steps do not fit the learned model, so it is not used."
            )
        evidence = Evidence(
            method=self.method,
            outside_limits=int((~request.inside).sum()),
            outside_region=int((request.inside & ~covered).sum()),
            checked=int(covered.sum()),
            unexplained=unexplained,
            skipped=archive.skipped,
            risk=self.risk,
            drift=tuple(self.drift.tolist()),
            channels=self.channels,
            notes=tuple(notes),
            resolution=self.resolution,
            room=measure_room(
                certificate,
                request,
                was_narrowed=self.was_narrowed,
                main_disturbance=self.main_disturbance,
                n_nonlinear=len(self.channels),
            ),
        )
        return replace(certificate, evidence=evidence)

    def _compared(self, certificate: Certificate, request: Request) -> tuple[Mask, int]:
        """The rows in the region, and how many of them do not fit the model."""
        if self.calibration is not None:
            return request.inside & self.calibration.covered, self.calibration.unexplained
        # The model is claimed up to the limits themselves, whatever a sensor's error takes off them.
        untightened = replace(certificate, sensor_error=0 * self.sensor_error)
        covered = request.inside & untightened.covers(request.archive)
        return covered, int((covered & ~certificate.check(request.archive)).sum())

    def _with_hold(
        self, certificate: Certificate, memory: Memory, request: Request, notes: list[str]
    ) -> Certificate:
        """The certificate with a hold for what the log's resets hide, or for as much as leaves starts."""
        archive, model, n = request.archive, certificate.model, certificate.n_states
        hidden = start_errors(model, memory, archive, request.links)
        if not len(hidden):
            return certificate
        errors, usual = self.errors, np.zeros(n)
        if errors is None:
            covered = certificate.covers(archive)
            z = request.links.lagged(archive, memory.entries, model.u_eq)[covered]
            usual = 1.1 * np.abs(model.G[:n]) @ model.channel_bounds(z, archive.u[covered]).max(axis=0)
            usual, scale = usual + 1.1 * model.disturbance[:n], np.ptp(z[:, :n], axis=0)
            errors = ErrorSystem(model, memory, NoiseModel.silence(n), scale)
        whole, runs = share_of_limits(certificate, request), int((request.links.previous < 0).sum())
        are_resets = runs >= _FEWEST_RESETS
        for allowance in _ALLOWANCES:
            if (hold := errors.hold(usual + allowance * hidden)) is None:
                continue
            held = replace(certificate, memory=replace(memory, hold=hold))
            try:
                covers_the_log = allowance * margin(runs) >= 1
                enough = (_FEW_STARTS if covers_the_log else _SOME_STARTS) if are_resets else _MOST_STARTS
                if share_of_limits(held, request) < enough * whole and allowance > _ALLOWANCES[-1]:
                    continue
            except NotCertifiable:
                continue
            if are_resets and not covers_the_log:
                notes.append(
                    f"only {allowance * margin(runs):.0%} of the hidden motion with which the log's runs "
                    "begin is allowed for, since hardly any start is safe for all of it. Start episodes "
                    "nearer to rest than that, or measure the speeds"
                )
            return held
        raise NotCertifiable(
            "No start is safe: the state that is not measured takes several readings to be seen, and the "
            "plant may leave the safe set meanwhile. Measure it, or use a quieter sensor."
        )
