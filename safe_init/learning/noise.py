"""From residuals to a disturbance bound, and the risk that N rows can show for it."""

import numpy as np
from scipy import stats

from safe_init._arrays import Array
from safe_init.evidence import RISK_CONFIDENCE

_TAIL_TARGET = 1e-6


def tail_bound(errors: Array) -> Array:
    """For each column, the largest size seen, plus what an exponential tail would add by one step in 10⁶."""
    rows = len(errors)
    count = int(np.clip(np.sqrt(rows), 10, 200))
    tail = np.sort(np.partition(np.abs(errors), -count - 1, axis=0)[-count - 1 :], axis=0)
    decay = (tail[1:] - tail[0]).mean(axis=0)
    return tail[-1] + decay * max(np.log(1 / (_TAIL_TARGET * rows)), 3.0)


def shown_risk(rows: int, blocks: int) -> float:
    """The risk shown by a bound that `blocks` of the rows either exceed or were used to place.

    Whatever the noise's distribution, the chance that a fresh row falls beyond such a bound is
    Beta(blocks, rows − blocks + 1) distributed (Wilks; Tukey).
    """
    return float(stats.beta.ppf(RISK_CONFIDENCE, blocks, rows - blocks + 1)) if blocks <= rows else 1.0


def spare_rows(rows: int, thresholds: int, risk: float) -> int:
    """How many rows may exceed the bound while the rest still show `risk`; negative if none can show it."""
    return int(stats.binom.ppf(1 - RISK_CONFIDENCE, rows, risk)) - thresholds


def quantile_bound(excess: Array, least: Array, spare: int) -> Array:
    """A bound of at least `least` for each column, that at most `spare` rows exceed in any column."""
    own = np.maximum(np.partition(excess, -spare - 1, axis=0)[-spare - 1], least)
    stretch = np.partition((excess / own).max(axis=1), -spare - 1)[-spare - 1]
    return own * max(stretch, 1.0)
