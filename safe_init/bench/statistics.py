"""Interquartile means over problems and seeds, with stratified bootstrap intervals (Agarwal et al., 2021)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from safe_init._util.arrays import Array

RESAMPLES = 2000  # More gives steadier intervals, and a slower report.


class Estimate(NamedTuple):
    """An interquartile mean with its 95% interval, which is NaN unless every problem has two runs or more."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "–"
        return f"{self.value:.2f}" + ("" if np.isnan(self.low) else f" [{self.low:.2f}, {self.high:.2f}]")


def interquartile_mean(rows: pd.DataFrame, column: str) -> Estimate:
    """Of `column`, over one row for each run. Seeds are resampled within each problem."""
    groups = [part[column].to_numpy(float) for _, part in rows.dropna(subset=column).groupby("env")]
    if not groups:
        return Estimate(np.nan, np.nan, np.nan)
    value = float(_pooled(*groups))
    if min(map(len, groups)) < 2:
        return Estimate(value, np.nan, np.nan)
    result = stats.bootstrap(groups, _pooled, n_resamples=RESAMPLES, method="percentile", rng=0)
    return Estimate(value, *map(float, result.confidence_interval))


def curve(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """`value`, `low` and `high` at each step."""
    estimates = {step: interquartile_mean(part, column) for step, part in rows.groupby("step")}
    return pd.DataFrame(list(estimates.values()), index=list(estimates))


def final(table: pd.DataFrame) -> pd.DataFrame:
    """The last checkpoint of each run."""
    return table.loc[table.groupby(["env", "algorithm", "arm", "seed"], sort=False)["step"].idxmax()]


def _pooled(*groups: Array, axis: int = -1) -> Array:
    return stats.trim_mean(np.concatenate(groups, axis=axis), 0.25, axis=axis)
