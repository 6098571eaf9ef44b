"""Logs that are stored as named arrays: DataFrames, Parquet, NumPy and MATLAB files."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from safe_init.data.tables.table import MAX_BYTES, MAX_ROWS, Request, Table, check_size
from safe_init.errors import BadData

_MOST_COLUMNS = 1000


def read_frame(source: str, frame: pd.DataFrame, request: Request) -> Table:
    """A named index counts as a column, an index of times as "time", and a column of lists as an array."""
    check_size(source, len(frame), MAX_ROWS, "rows")
    named = [(_label(name), frame.iloc[:, i]) for i, name in enumerate(frame.columns)]
    for level, name in enumerate(frame.index.names):
        values = pd.Series(frame.index.get_level_values(level))
        name = "time" if name is None and values.dtype.kind in "Mm" else name
        if name is not None and name not in frame.columns:
            named.append((_label(name), values))
    return replace(array_table(source, named, request), interruptions=_index_jumps(frame.index))


def _index_jumps(index: pd.Index) -> list[int]:
    """Where `dropna`, a filter or `concat` has left its trace in an index that otherwise counts evenly."""
    if index.dtype.kind not in "iu" or len(index) < 3:
        return []
    steps = np.diff(index.to_numpy(dtype=np.float64))
    jumps = np.flatnonzero(steps != np.quantile(steps, 0.5, method="lower"))
    return (jumps + 1).tolist() if 2 * len(jumps) <= len(steps) else []


def read_parquet(path: Path, request: Request) -> Table:
    import pyarrow.parquet

    check_size(str(path), pyarrow.parquet.read_metadata(path).num_rows, MAX_ROWS, "rows")
    return read_frame(str(path), pd.read_parquet(path), request)


def read_npz(path: Path, request: Request) -> Table:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as members:
        if {"format", "x", "u", "x_next"} <= set(members):
            raise BadData(
                f"{path} is a saved Archive, whose rows need not follow one another. It takes no column "
                "names: read it with Archive.load, or with a config file that has no [log] table."
            )
        arrays: dict[str, Any] = {}
        for name in members:
            try:
                arrays[name] = members[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                arrays[name] = None  # Unpickling could run code; the member may not be needed anyway.
    return read_arrays(str(path), arrays, request)


def read_mat(path: Path, request: Request) -> Table:
    from scipy.io import loadmat, whosmat

    with open(path, "rb") as file:
        try:
            size = sum(8 * math.prod(shape) for _, shape, _ in whosmat(file))
        except NotImplementedError as error:
            raise BadData(f"{path} is a MATLAB 7.3 file. Save it again with save(..., '-v7').") from error
        check_size(str(path), size, MAX_BYTES, "bytes when unpacked")
        file.seek(0)
        variables = loadmat(file, simplify_cells=True)
    return read_arrays(str(path), {k: v for k, v in variables.items() if not k.startswith("__")}, request)


def read_arrays(source: str, arrays: Mapping[str, Any], request: Request) -> Table:
    """Members of a struct or a dict are named as in "data.angle"."""
    return array_table(source, [(name, _along_time(value)) for name, value in leaves("", arrays)], request)


def leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Each array within nested structs, dicts and tuples, under its dotted name."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, tuple) and all(isinstance(part, np.ndarray | Mapping) for part in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from leaves(f"{name}.{key}" if name else str(key), member)
    else:
        yield name, value


def _along_time(value: Any) -> Any:
    """MATLAB users store signals as rows as often as columns; a log has more samples than signals."""
    if isinstance(value, list | tuple):
        return pd.Series(value)
    is_wide = isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] > value.shape[0] > 0
    return value.T if is_wide else value


def _label(name: object) -> str:
    return ".".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name)


def array_table(source: str, named: list[tuple[str, Any]], request: Request) -> Table:
    """The requested arrays as columns. Those of a matrix are named as in "obs[2]"."""
    stems = {name.partition("[")[0] for name in request.required}
    wanted = Request(request.required + tuple(stems), request.optional)
    names = [name for name, _ in named]
    columns: list[tuple[str, pd.Series]] = []
    for i in wanted.positions(names):
        try:
            columns += _columns(source, *named[i])
        except BadData:
            if i in Request(wanted.required).positions(names):
                raise
    found = [name for name, _ in columns]
    if request.lacking(found):
        raise request.not_found(source, list(dict.fromkeys(found + names)))
    return Table(source, found, [column for _, column in columns])


def _columns(source: str, name: str, value: Any) -> list[tuple[str, pd.Series]]:
    if isinstance(value, pd.Series):
        cells = value.dropna()
        if not (len(cells) and isinstance(cells.iloc[0], list | tuple | np.ndarray)):
            return [(name, value.reset_index(drop=True))]
        value = _stacked(source, name, value, np.shape(cells.iloc[0]))
    is_table = isinstance(value, np.ndarray) and value.ndim in (1, 2)
    if not is_table or not 0 < math.prod(value.shape[1:]) <= _MOST_COLUMNS:
        held = f"has shape {value.shape}" if isinstance(value, np.ndarray) else "is not a plain array"
        raise BadData(f"{source}: {name!r} {held}. Store it as numbers, with one row for each sample.")
    check_size(source, len(value), MAX_ROWS, "rows")
    value = value.astype(value.dtype.newbyteorder("="), copy=False)
    if value.ndim == 1:
        return [(name, pd.Series(value))]
    return [(f"{name}[{i}]", pd.Series(column)) for i, column in enumerate(value.T)]


def _stacked(source: str, name: str, lists: pd.Series, shape: tuple[int, ...]) -> np.ndarray:
    blank = np.full(shape, np.nan)
    try:
        return np.array([blank if gone else cell for cell, gone in zip(lists, lists.isna(), strict=True)])
    except ValueError as error:
        raise BadData(f"{source}: the lists in column {name!r} are not all of one length.") from error
