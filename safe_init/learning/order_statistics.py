"""Bounds that few rows exceed, and the risk that they show, whatever the law of the noise.

If k of N independent rows exceed a bound or were used to place it, the chance that a fresh one falls beyond
it is Beta(k, N − k + 1) distributed (Wilks; Tukey).
"""

from typing import NamedTuple

import numpy as np
from scipy import stats

from safe_init._util.arrays import Array
from safe_init.errors import NotEnoughData
from safe_init.evidence import RISK_CONFIDENCE
from safe_init.learning.structure import RESOLUTION

# The chance per step at which the default bound is aimed.
TAIL_CHANCE = 1e-6
FEWEST_INDEPENDENT = 20


class OrderStatistics(NamedTuple):
    """For so many `rows`, which count as fewer `independent` ones, and a bound with so many `thresholds`."""

    rows: int
    independent: float
    thresholds: int

    @property
    def autocorrelation_time(self) -> float:
        return self.rows / self.independent

    def bound(self, sizes: Array, least: Array, risk: float) -> Array:
        """A bound of at least `least` for each column, that few enough rows exceed to show `risk`."""
        allowed = stats.binom.ppf(1 - RISK_CONFIDENCE, int(self.independent), risk) - self.thresholds
        if allowed < 0:
            shown = self.shown_risk(0)
            alike = f", which count as {self.independent:,.0f}," if self.autocorrelation_time > 1 else ""
            raise NotEnoughData(
                f"The archive is too short to show risk={risk:g}: its {self.rows:,} distinct rows in the "
                f"covered region{alike} show no less than {min(1.01 * shown, 1):.3g}. About "
                f"{shown / risk:,.1f} times as many rows and episodes are needed."
            )
        last = -int(allowed * self.autocorrelation_time) - 1
        own = np.maximum(np.partition(sizes, last, axis=0)[last], least)
        return np.asarray(own * max(np.partition((sizes / own).max(axis=1), last)[last], 1.0) + RESOLUTION)

    def shown_risk(self, exceeding: int) -> float:
        """The risk of a bound that this many rows exceed."""
        blocks = self.thresholds + exceeding / self.autocorrelation_time
        return float(stats.beta.ppf(RISK_CONFIDENCE, blocks, max(int(self.independent) - blocks + 1, 1e-3)))


def gaussian_quantile(risk: float | None) -> float:
    """How many standard deviations normal noise keeps within, but for this chance a step."""
    return float(stats.norm.isf((risk or TAIL_CHANCE) / 2))
