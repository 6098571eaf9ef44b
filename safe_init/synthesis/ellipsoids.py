"""Checked ellipsoids for one model: at a given rate, the largest, and the fastest that is nearly as large."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from safe_init._arrays import Array
from safe_init.certificate import Certificate
from safe_init.constraints import Constraints
from safe_init.errors import NotCertifiable
from safe_init.model import LureModel
from safe_init.synthesis.lmi import Programme

_VOLUME_KEPT = 0.9
# A speed is −log α, or in continuous time α over the plant's own pace.
SPEEDS = tuple(10 ** np.arange(-3, 0.6, 0.5))
SLOW_SPEEDS = (10**-3.5, 1e-4, 1e-5)
_THIN = 1e-4
_FAR = 1e3
_MANY_STATES = 12


class Obstacle(Enum):
    """Why there is no ellipsoid at some rate."""

    GAIN = auto()
    DISTURBANCE = auto()
    SOLVER = auto()


class Ellipsoids:
    """Solves and checks Theorem 3 for one model, remembering each rate that it has tried."""

    def __init__(
        self,
        model: LureModel,
        constraints: Constraints,
        sensor_error: Array | float = 0.0,
        solver_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model, self.constraints = model, constraints
        self.sensor_error = np.full(model.n_states, sensor_error)
        self._options = {"chordal_decomposition_enable": False, **(solver_options or {})}
        limits = model.within_region(constraints.tightened(self.sensor_error))
        faces = limits.normals / limits.slack(model.x_eq, model.u_eq)[:, None]
        self.scale = _natural_scale(model, faces)
        if np.linalg.matrix_rank(faces * self.scale) < len(self.scale):
            # Otherwise the volume may have no maximum.
            faces = np.vstack([faces, np.diag(1 / (_FAR * self.scale))])
        states, inputs = np.split(self.scale, [model.n_states])
        self.programme = Programme(model, faces, np.diag(states), inputs, self._options)
        self.tried: dict[float, Certificate | Obstacle] = {}

    def scaled(self, *, lipschitz: float = 1.0, disturbance: float = 1.0) -> Ellipsoids:
        """The same problem with L and w̄ multiplied by these factors."""
        model = replace(
            self.model,
            lipschitz=self.model.lipschitz * lipschitz,
            disturbance=self.model.disturbance * disturbance,
        )
        return Ellipsoids(model, self.constraints, self.sensor_error, self._options)

    def alpha(self, speed: float) -> float:
        return float(speed * self.programme.pace if self.model.continuous else np.exp(-speed))

    def speed(self, alpha: float) -> float:
        return float(alpha / self.programme.pace if self.model.continuous else -np.log(alpha))

    def at(self, alpha: float) -> Certificate | None:
        """The largest checked ellipsoid at this rate; `tried[alpha]` says why if there is none."""
        if alpha not in self.tried:
            self.tried[alpha] = self._solve(alpha)
        outcome = self.tried[alpha]
        return outcome if isinstance(outcome, Certificate) else None

    def largest(self) -> Certificate | None:
        """The largest ellipsoid over all rates. The volume rises and then falls as the rate quickens."""
        volumes: dict[float, float] = {}
        for speed in SPEEDS:
            volumes[speed] = self._log_volume(speed)
            outcome = self.tried[self.alpha(speed)]
            if outcome is Obstacle.DISTURBANCE and self.quietest[1] > 1:
                return None
            if volumes[speed] < max(volumes.values()) or outcome is Obstacle.GAIN:
                break
        if len(volumes) > 1 and max(volumes.values()) == -np.inf:
            # Near the most noise that can be borne, the rates that work are a narrow band.
            speed = self.quietest[0]
            volumes[speed] = self._log_volume(speed)
        for slower, speed in zip(SLOW_SPEEDS, (SPEEDS[0], *SLOW_SPEEDS), strict=False):
            stalled = max(volumes.values()) == -np.inf and self.tried[self.alpha(speed)] is Obstacle.GAIN
            faster = max((volume for other, volume in volumes.items() if other > speed), default=-np.inf)
            if not (stalled or volumes[speed] > faster + 0.05):
                break
            volumes[slower] = self._log_volume(slower)
        return self.at(self.alpha(max(volumes, key=volumes.__getitem__)))

    def fastest_large(self) -> Certificate | None:
        """The fastest rate that keeps about 90% of the largest ellipsoid's volume."""
        largest = self.largest()
        if largest is None:
            return None
        wanted = log_volume(largest) + np.log(_VOLUME_KEPT)
        slow = fast = self.speed(largest.alpha)
        self.tried[self.alpha(slow)] = chosen = largest
        for fast in (speed for speed in SPEEDS if speed > 1.01 * self.speed(largest.alpha)):
            if self._log_volume(fast) < wanted:
                break
            slow, chosen = fast, self.at(self.alpha(fast)) or chosen
        # Each solve of a large design takes seconds.
        for _ in range(4 if self.model.n_states <= _MANY_STATES else 1):
            above, below = self._log_volume(slow) - wanted, wanted - self._log_volume(fast)
            middle = slow + (fast - slow) * np.clip(0.9 * above / (above + below + 1e-12), 0.3, 0.9)
            if self._log_volume(middle) >= wanted:
                slow, chosen = middle, self.at(self.alpha(middle)) or chosen
            else:
                fast = middle
        return chosen

    @cached_property
    def quietest(self) -> tuple[float, float]:
        """The speed at which the most disturbance can be borne, and the lowest floor there."""
        floors: dict[float, float] = {}

        def measure(speed: float) -> float:
            floor = self.programme.lowest_floor(self.alpha(speed))
            floors[speed] = np.inf if floor is None else floor
            return floors[speed]

        for speed in SPEEDS:
            if measure(speed) > min(floors.values()) or (speed > SPEEDS[0] and floors[speed] == np.inf):
                break
        for step in (10**0.25, 10**0.125):
            best = min(floors, key=floors.__getitem__)
            measure(best * step)
            measure(best / step)
        return min(floors.items(), key=lambda item: item[1])

    def _log_volume(self, speed: float) -> float:
        certificate = self.at(self.alpha(speed))
        return -np.inf if certificate is None else log_volume(certificate)

    def _solve(self, alpha: float) -> Certificate | Obstacle:
        programme = self.programme
        first = self._checked(programme, alpha)
        if first is not None and programme.thinness() > _THIN:
            return first
        if first is None and (obstacle := _obstacle(programme, alpha)):
            return obstacle
        # An ellipsoid exists, but these coordinates suit it badly.
        for _ in range(2):
            refitted = programme.fitted()
            if refitted is None:
                break
            programme = refitted
            if second := self._checked(programme, alpha):
                return second if first is None or log_volume(second) > log_volume(first) else first
            if first is None and (obstacle := _obstacle(programme, alpha)):
                return obstacle
        return first or Obstacle.SOLVER

    def _checked(self, programme: Programme, alpha: float) -> Certificate | None:
        solution = programme.largest(alpha)
        if solution is None:
            return None
        certificate = Certificate(
            model=self.model,
            constraints=self.constraints,
            sensor_error=self.sensor_error,
            alpha=alpha,
            **solution._asdict(),
        )
        try:
            certificate.verify()
        except NotCertifiable:
            return None
        return certificate


def log_volume(certificate: Certificate) -> float:
    """The logarithm of the ellipsoid's volume, up to a constant."""
    return float(-np.linalg.slogdet(certificate.P)[1] / 2)


def _obstacle(programme: Programme, alpha: float) -> Obstacle | None:
    """Proof of infeasibility, from two problems that always have an answer, unlike Theorem 3 itself."""
    stability = programme.stability(alpha)
    if stability is None:
        return Obstacle.SOLVER
    if stability < 1e-9:
        return Obstacle.GAIN
    floor = programme.lowest_floor(alpha)
    if floor is None:
        # The next attempt is posed in the coordinates of the last solution.
        programme.stability(alpha)
    return Obstacle.DISTURBANCE if floor is not None and floor > 0.999 else None


def _natural_scale(model: LureModel, faces: Array) -> Array:
    """A size for each state and input: the distance to its nearest limit, or what its couplings imply."""
    with np.errstate(divide="ignore"):
        scale = 1 / np.abs(faces).max(axis=0, initial=0.0)
    n = model.n_states
    coupling = np.abs(np.hstack([model.A, model.B]))
    for _ in range(len(scale)):
        for free in np.flatnonzero(np.isinf(scale)):
            known = np.isfinite(scale)
            moves = (coupling[known[:n], free] / scale[:n][known[:n]]).max(initial=0.0)
            moved = coupling[free, known] @ scale[known] if free < n else 0.0
            if moves or moved:
                scale[free] = np.sqrt(moved / moves) if moves and moved else (moved or 1 / moves)
    return np.where(np.isinf(scale), 1.0, scale)
