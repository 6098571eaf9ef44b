"""Transitions from a table of logged samples."""

import re
from collections.abc import Sequence
from os import PathLike

import numpy as np
import pandas as pd

from safe_init.data.archive import Archive
from safe_init.errors import BadData


def read_log(path: str | PathLike[str], *, state: Sequence[str], action: Sequence[str]) -> Archive:
    """An `Archive` from a CSV file; `"th[-1]"` is the column `th` one row earlier."""
    table = pd.read_csv(path, float_precision="round_trip")
    table.columns = [name.strip("# ") for name in table.columns]
    x, u = (np.column_stack([_column(table, name) for name in names]) for names in (state, action))
    whole = np.isfinite(np.hstack([x[:-1], u[:-1], x[1:]])).all(axis=1)
    return Archive(
        x[:-1][whole],
        u[:-1][whole],
        x[1:][whole],
        state_names=state,
        action_names=action,
        skipped=int((~whole).sum()),
    )


def _column(table: pd.DataFrame, name: str) -> pd.Series:
    lagged = re.fullmatch(r"(.*)\[-(\d+)\]", name)
    column, lag = (lagged[1], int(lagged[2])) if lagged else (name, 0)
    if column not in table:
        raise BadData(f"The log has no column {column!r}.")
    return table[column].shift(lag)
