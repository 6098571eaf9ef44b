"""A confidence band summed up as a sector: |c(p) − c(0) − slope·p| ≤ gain ‖metric p‖ + offset.

The design needs only this bound about a re-centred linear part, and its gain is several times smaller than
the Lipschitz constant.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linprog

from safe_init._util.arrays import Array
from safe_init.errors import SolverFailed
from safe_init.learning.confidence_band import ConfidenceBand

# An offset acts even at rest, so it costs more than a gain that gives the same mean bound.
_GAIN_COST, _OFFSET_COST = 0.5, 2.0


@dataclass(frozen=True, eq=False)
class Sector:
    """The terms of the bound above, in normalized deviations p from the operating point."""

    slope: Array
    metric: Array
    gain: float
    offset: float

    def width(self, p: Array) -> Array:
        """gain ‖metric p‖, for each row of p."""
        return self.gain * np.linalg.norm(p @ self.metric.T, axis=1)


def fit_sector(band: ConfidenceBand, *, allowance: float, flat: bool) -> Sector:
    """The narrowest sector that holds the estimate, and the whole band to within `allowance`.

    A `flat` one has no gain, which suits a nonlinearity that is steep but small, such as friction.
    """
    lowest = np.minimum(band.lowest + allowance, band.mean)
    highest = np.maximum(band.highest - allowance, band.mean)
    q = band.probes @ band.metric.T
    tilt, gain = _narrowest(q, lowest, highest, flat) if len(band.metric) else (np.zeros(0), 0.0)
    sector = Sector(band.slope + tilt @ band.metric, band.metric, gain, 0.0)

    # The offset is found afresh, so that it does not rest on the solver's tolerance.
    at_probes = np.maximum(highest - q @ tilt, q @ tilt - lowest) - sector.width(band.probes)
    # The probes can miss a narrow feature that some row has seen.
    rows = band.domain.rows
    at_rows = np.abs(band.measured - band.errors - band.at_rest - rows @ sector.slope) - sector.width(rows)
    return replace(sector, offset=float(max(at_probes.max(), at_rows.max() - allowance, 0.0)))


def _narrowest(q: Array, lowest: Array, highest: Array, flat: bool) -> tuple[Array, float]:
    """(tilt, gain) with tilt·q ± (gain ‖q‖ + offset) around [lowest, highest], by one linear program."""
    size = np.linalg.norm(q, axis=1)
    reach, height = size.max(), max(np.abs(lowest).max(), np.abs(highest).max(), 1e-300)
    widths = np.c_[size / reach, np.ones(len(q))]
    result = linprog(
        np.r_[np.zeros(q.shape[1]), _GAIN_COST, _OFFSET_COST],
        -np.block([[q / reach, widths], [-q / reach, widths]]),
        np.r_[-highest, lowest] / height,
        bounds=[(None, None)] * q.shape[1] + [(0, 0 if flat else None), (0, None)],
    )
    if not result.success:
        raise SolverFailed(f"The solver failed while bounding the nonlinearity: {result.message}")
    return result.x[:-2] * height / reach, max(float(result.x[-2] * height / reach), 0.0)
