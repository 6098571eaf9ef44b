"""The bounds learned over one region, and the model that they give at any risk."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from safe_init._arrays import Array
from safe_init.constraints import Constraints
from safe_init.errors import NotEnoughData
from safe_init.evidence import ChannelEvidence, SlopeDensity
from safe_init.learning.dynamics import Dynamics
from safe_init.learning.frame import Frame
from safe_init.learning.noise import quantile_bound, shown_risk, spare_rows, tail_bound
from safe_init.learning.operating_point import is_at_rest
from safe_init.learning.sector import Domain, Sector
from safe_init.learning.structure import RESOLUTION
from safe_init.model import LureModel


@dataclass(frozen=True, eq=False)
class Envelope:
    """One sector for each channel of `dynamics`, over a domain around the operating `point`.

    `fitted` says which of the rows of `dynamics` are the domain's. `missing` lists the gaps that were cut off.
    """

    frame: Frame
    dynamics: Dynamics
    point: Array
    domain: Domain
    fitted: Array
    sectors: tuple[Sector, ...]
    missing: tuple[str, ...]

    def model(self, risk: float | None) -> tuple[LureModel, float]:
        """The model in the plant's units, and the risk that the rows show for it."""
        frame, structure, n = self.frame, self.dynamics.structure, self.frame.n_states
        disturbance, shown = self._disturbance(risk)
        slopes = structure.known + structure.basis @ [sector.slope for sector in self.sectors]
        AB = np.eye(*slopes.shape) + slopes * frame.scale[:n, None] / frame.scale
        channels = [self._in_plant_units(i) for i in self._nonlinear]
        normals = self.domain.H / frame.scale
        model = LureModel(
            AB[:, :n],
            AB[:, n:],
            np.reshape([column for column, _, _ in channels], (-1, n)).T,
            [q[:, :n] for _, q, _ in channels],
            [q[:, n:] for _, q, _ in channels],
            lipschitz=[
                self.sectors[i].gain * unit for i, (_, _, unit) in zip(self._nonlinear, channels, strict=True)
            ],
            disturbance=disturbance * frame.scale[:n],
            x_eq=self.point[:n],
            u_eq=self.point[n:],
            region=Constraints(normals[:, :n], normals[:, n:], self.domain.h + normals @ self.point),
        )
        return model, shown

    def channel_evidence(self) -> tuple[ChannelEvidence, ...]:
        evidence = []
        for i in self._nonlinear:
            estimate, unit = self.sectors[i].lipschitz, self._in_plant_units(i)[2]
            assert estimate is not None
            grid, density = (
                np.multiply(estimate.density.grid, unit),
                np.divide(estimate.density.density, unit),
            )
            rescaled = SlopeDensity(
                tuple(grid.tolist()), tuple(density.tolist()), estimate.density.level / unit
            )
            evidence.append(ChannelEvidence(estimate.value * unit, rescaled))
        return tuple(evidence)

    def drift(self) -> Array:
        """The step at the operating point, in the plant's units; zero if it cannot be told from rest."""
        step = self.dynamics.step(self.domain.origin) * self.frame.scale[: self.frame.n_states]
        return np.zeros_like(step) if is_at_rest(self.dynamics, self.domain.origin) else step

    def noisiest_rows(self, count: int) -> Array:
        """The archive's indices of the rows that lie farthest outside the sectors."""
        worst = np.argsort(-self._excess().max(axis=1))[:count]
        return self.frame.index[self.dynamics.rows][self.fitted][worst]

    @property
    def _nonlinear(self) -> list[int]:
        return [i for i, sector in enumerate(self.sectors) if sector.gain > 0]

    def _disturbance(self, risk: float | None) -> tuple[Array, float]:
        basis, rows = self.dynamics.structure.basis, len(self.domain.rows)
        offsets = np.abs(basis) @ [sector.offset for sector in self.sectors]
        systematic = np.abs(self.dynamics.step(self.domain.origin)) + offsets + RESOLUTION
        noise = self.dynamics.errors[self.fitted] @ basis.T
        thresholds = max(int((np.abs(noise).max(axis=0) > RESOLUTION).sum()), 1)
        if risk is None:
            return systematic + tail_bound(noise), shown_risk(rows, thresholds)
        spare = spare_rows(rows, thresholds, risk)
        if spare < 0:
            least = shown_risk(rows, thresholds)
            raise NotEnoughData(
                f"The archive is too short to show risk={risk:g}: its {rows:,} distinct rows in the covered "
                f"region show no less than {1.005 * least:.3g}. About {rows * least / risk:,.0f} would be needed."
            )
        # One quantile of the whole excess: separate margins for each part would add up to far more.
        excess = self._excess()
        bound = quantile_bound(excess, systematic, spare) + RESOLUTION
        return bound, shown_risk(rows, thresholds + int((excess > bound).any(axis=1).sum()))

    def _excess(self) -> Array:
        """|w| for each row and state, once φ has taken up all that its sector allows."""
        rows, structure = self.domain.rows, self.dynamics.structure
        beyond = self.dynamics.measured[self.fitted] + np.linalg.solve(
            structure.basis, structure.known @ self.domain.origin
        )
        for i, sector in enumerate(self.sectors):
            beyond[:, i] -= rows @ sector.slope
            beyond[:, i] -= np.clip(beyond[:, i], -sector.width(rows), sector.width(rows))
        return np.abs(beyond @ structure.basis.T)

    def _in_plant_units(self, i: int) -> tuple[Array, Array, float]:
        """Gᵢ, [Cqᵢ Dqᵢ], and the factor that takes a gain to them. Learned ones have a leading entry of 1."""
        structure, scale, metric = self.dynamics.structure, self.frame.scale, self.sectors[i].metric
        column = structure.basis[:, i] * scale[: self.frame.n_states]
        size = 1.0 if i < structure.n_declared else abs(column[_leading(structure.basis[None, :, i])])
        declared = structure.arguments[i]
        if declared is not None and len(declared) == 1:
            return (
                column / size,
                declared / scale,
                float(size * np.linalg.norm(metric) / np.linalg.norm(declared)),
            )
        q = metric / scale
        leading = q[:, _leading(metric)]
        length = np.linalg.norm(leading)
        return column / size, q * np.where(leading < 0, -1.0, 1.0)[:, None] / length, float(size * length)


def _leading(rows: Array) -> int:
    """The first column that is about as heavy as any."""
    weights = np.linalg.norm(rows, axis=0)
    return int((weights > 0.9 * weights.max()).argmax())
