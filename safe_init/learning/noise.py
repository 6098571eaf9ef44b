"""From residuals to a disturbance bound, and the risk that the rows can show for it."""

from __future__ import annotations

import numpy as np
from scipy import stats

from safe_init._util.arrays import Array
from safe_init.errors import NotEnoughData
from safe_init.evidence import RISK_CONFIDENCE
from safe_init.learning.structure import RESOLUTION

# Errors below this share of a half-range are taken for the fit's own, and not for the plant's noise.
MATERIAL = 1e-4
_TAIL_TARGET = 1e-6
_FEWEST_INDEPENDENT = 20
_SLOW = 10


class Noise:
    """The errors of a fit, in the order of the log, with a column for each state.

    A disturbance that varies slowly, or comes in bursts, takes `memory` rows to show one independent value.
    """

    def __init__(self, errors: Array) -> None:
        self.errors = errors
        largest = np.abs(errors).max(axis=0)
        self._thresholds = max(int((largest > RESOLUTION).sum()), 1)
        self.memory = max((_memory(column) for column in errors.T[largest > MATERIAL]), default=1.0)
        self._independent = len(errors) / self.memory
        if self._independent < _FEWEST_INDEPENDENT:
            raise NotEnoughData(
                f"The disturbance drifts too slowly to be bounded from this log: it persists for about "
                f"{self.memory:,.0f} steps, so {len(errors):,} rows show only {self._independent:.1f} "
                "independent values. Log for longer, or measure what drifts and add it to the state."
            )

    def tail_bound(self, also: Array) -> Array:
        """For each state the largest error, plus what an exponential tail would add by one step in 10⁶."""
        sizes = np.abs(np.vstack([self.errors, also]))
        count = int(np.clip(np.sqrt(len(sizes)), 10, 200))
        tail = np.sort(np.partition(sizes, -count - 1, axis=0)[-count - 1 :], axis=0)
        decay = (tail[1:] - tail[0]).mean(axis=0)
        bound = tail[-1] + decay * max(np.log(1 / (_TAIL_TARGET * self._independent)), 3.0)
        if self.memory < _SLOW:
            return bound
        # The largest errors of a slow disturbance are one excursion, which says nothing of a tail.
        return np.maximum(bound, stats.t.isf(1e-5, self._independent) * self.errors.std(axis=0))

    def quantile_bound(self, excess: Array, least: Array, risk: float) -> Array:
        """A bound of at least `least` for each state, that few enough rows exceed to show `risk`."""
        allowed = stats.binom.ppf(1 - RISK_CONFIDENCE, int(self._independent), risk) - self._thresholds
        if allowed < 0:
            rows, shown = len(excess), self.shown_risk(0)
            raise NotEnoughData(
                f"The archive is too short to show risk={risk:g}: its {rows:,} distinct rows in the covered "
                f"region show no less than {1.01 * shown:.3g}. About {rows * shown / risk:,.0f} are needed."
            )
        last = -int(allowed * self.memory) - 1
        own = np.maximum(np.partition(excess, last, axis=0)[last], least)
        return own * max(np.partition((excess / own).max(axis=1), last)[last], 1.0) + RESOLUTION

    def shown_risk(self, exceeding: int) -> float:
        """The risk of a bound that this many rows exceed.

        If k of N independent rows exceed a bound or were used to place it, the chance that a fresh one falls
        beyond it is Beta(k, N − k + 1) distributed, whatever the noise's law (Wilks; Tukey).
        """
        blocks = self._thresholds + exceeding / self.memory
        return float(stats.beta.ppf(RISK_CONFIDENCE, blocks, max(int(self._independent) - blocks + 1, 1e-3)))


def are_localised(depths: Array) -> bool:
    """Fisher's test that some rows lie far out, given the share of all rows beyond each."""
    return bool(stats.combine_pvalues(depths).pvalue < 1e-3)


def _memory(errors: Array) -> float:
    """The integrated autocorrelation time of the errors, or of their being large; 1 if it is slight."""
    centred = errors - errors.mean()
    correlation = max(centred[1:] @ centred[:-1] / (centred @ centred + 1e-300), 0.0)
    times = [(1 + correlation) / (1 - correlation)]
    is_large = np.abs(errors) > np.quantile(np.abs(errors), 0.97)
    for series in (centred, is_large - is_large.mean()):
        for length in (8, 64, 512):
            if (batches := len(series) // length) >= 30:
                means = series[: batches * length].reshape(batches, length).mean(axis=1)
                times.append(length * means.var() / (series.var() + 1e-300))
    return float(max(times)) if max(times) > 2 else 1.0
