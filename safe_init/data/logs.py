"""Transitions from a table of logged samples."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Mask
from safe_init.data.archive import Archive
from safe_init.data.continuity import on_the_beat, same_episode
from safe_init.data.minari_sets import ID_PREFIX, is_minari, minari_table, with_action_bounds
from safe_init.data.roles import USUAL_NAMES, Names, Roles
from safe_init.data.signals import Signals
from safe_init.data.tables.clock import read_stamps, seconds_per_unit
from safe_init.data.tables.sources import read_table
from safe_init.data.tables.table import Request, Table
from safe_init.errors import BadData

Log = str | os.PathLike[str] | Any  # Or a DataFrame, a dict of arrays, a Minari data set.


def read_log(
    path: Log | Sequence[Log],
    *,
    state: Names,
    action: Names,
    episode: Names | Literal[False] | None = None,
    time: str | Literal[False] | None = None,
    next_state: Names | None = None,
    dt: float | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
) -> Archive:
    """An `Archive` from a table with one row for each sample: a state, and the action applied from then on.

    No transition bridges two files or episodes, a missing value, a gap in time or a restart of the clock;
    `.skipped` counts the rows that this costs.

    >>> log = {"th": np.array([0.0, 0.1, 0.3, 0.2]), "u": np.array([1.0, 2.0, -1.0, 0.0])}
    >>> read_log(log, state=["th", "th[-1]"], action=["u"]).x_next.tolist()
    [[0.3, 0.1], [0.2, 0.3]]

    Args:
        path: A CSV, TSV, Parquet, Excel, `.npz` or `.mat` file, a DataFrame, a dict of arrays, a Minari data
            set or its folder, or a list of any of these.
        state: Column names. `"th[-1]"` is `th` one row earlier, and an array's name is all its columns.
        action: Likewise. `"u[+1]"` suits a log whose rows hold the action that led to their state.
        episode: Columns whose value changes where a new run starts. By default the one named `episode`, or
            else flags such as `done`; `False` for none.
        time: A column of seconds or of time stamps. By default the one named `time`, `timestamp` or `t`, if
            there is one; `False` for none.
        next_state: The columns of the next state, in a log whose rows are whole transitions.
        dt: The time step in seconds, to record where `time` is absent or in another unit.
        decimal: `"."` or `","`, for the rare file that does not show its decimal mark.
        sheet: The sheet to read, if a workbook has the columns on several.
    """
    roles = Roles.of(state, action, next_state, episode, time)
    if decimal not in (None, ".", ","):
        raise BadData(f"decimal must be '.' or ',', but is {decimal!r}.")
    logs = list(path) if isinstance(path, list | tuple) else [path]
    if not logs:
        raise BadData("The list of logs is empty.")
    request = Request(roles.names, USUAL_NAMES, sheet)
    archive = _read_one(logs[0], roles, request, decimal)
    for number, log in enumerate(logs[1:], start=2):
        part = _read_one(log, roles, request, decimal)
        try:
            archive += part
        except BadData as error:
            raise BadData(f"Log {number} of the list does not go with those before it. {error}") from error
    # A column that only its name marks as the clock may count steps, so it does not set `dt`.
    return archive if time and dt is None else replace(archive, dt=dt)


def read_minari(dataset: Log, *, state: Callable[[Any], ArrayLike] | None = None) -> Archive:
    """An `Archive` from a Minari data set, its folder, or the id of a local one. Nothing is downloaded.

    `state` maps one observation to the state, as for `collect`; the default is the observation itself.
    """
    if isinstance(dataset, str) and not is_minari(dataset):
        dataset = ID_PREFIX + dataset
    if not is_minari(dataset):
        raise BadData(f"{dataset!r} is not a Minari data set, nor the folder or id of one.")
    roles = Roles.of("observations", "actions", None, False, False)
    table, space = minari_table(dataset, Request(roles.names), state)
    archive = with_action_bounds(_transitions(table, roles, None), space)
    return replace(archive, state_names=None, action_names=None)  # type: ignore[arg-type]


def _read_one(log: Log, roles: Roles, request: Request, decimal: str | None) -> Archive:
    if is_minari(log):
        table, space = minari_table(log, request)
        return with_action_bounds(_transitions(table, roles, decimal), space)
    table = read_table(log, request)
    return _transitions(table, roles.completed(table), decimal)


def _transitions(table: Table, roles: Roles, decimal: str | None) -> Archive:
    signals = Signals(table, roles, decimal)
    linked, dt = _links(table, roles, signals)
    unbroken = signals.unbroken(linked)
    x, u, x_next = signals.arrays()
    kept = unbroken & np.isfinite(np.hstack([x, u, x_next])).all(axis=1)
    if not kept.any():
        raise BadData(f"{table.source} gives no transition: {_why_none(roles, signals, unbroken)}")
    return Archive(
        x[kept],
        u[kept],
        x_next[kept],
        state_names=signals.state_names,
        action_names=signals.action_names,
        dt=dt,
        skipped=max(0, signals.n_rows - signals.span * (1 + len(table.restarts)) - int(kept.sum())),
    )


def _links(table: Table, roles: Roles, signals: Signals) -> tuple[Mask, float | None]:
    """For each pair of neighbouring rows, whether the second is one step after the first; and that step."""
    linked = np.ones(max(signals.n_rows - 1, 0), dtype=bool)
    # Only a clock can show that nothing was lost at a comment or a row of bare separators.
    breaks = [*table.restarts, *(() if roles.time else table.interruptions)]
    linked[[row - 1 for row in breaks if 0 < row < signals.n_rows]] = False
    for marker in roles.episode or ():
        linked &= same_episode(marker, table.columns[table.find_one(marker)].reindex(range(signals.n_rows)))
    if not roles.time:
        return linked, None
    clock = table.find_one(roles.time)
    name, is_stamped = table.names[clock], clock not in signals.values
    times = read_stamps(table, clock) if is_stamped else signals.values[clock]
    linked, step = on_the_beat(table, name, times, linked)
    unit = step and (1.0 if is_stamped else seconds_per_unit(name, times, step))
    return linked, float(f"{step * unit:.6g}") if step and unit else None


def _why_none(roles: Roles, signals: Signals, unbroken: Mask) -> str:
    if signals.n_rows <= signals.span:
        return f"it has {signals.n_rows} rows of data, and one transition takes {signals.span + 1}."
    if empty := signals.empty_columns():
        return f"column {empty[0]!r} has no values."
    if not unbroken.any():
        marks = " and ".join(map(repr, roles.markers)) or "its layout"
        return (
            f"by {marks}, no {signals.span + 1} rows follow one another in one run. Each run's rows must "
            "stand together in the order of time, and each must carry the run's label. Set "
            "episode=False if no column marks the runs."
        )
    return "every one would hold a missing value."
