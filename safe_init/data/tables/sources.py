"""Picks the reader for a log."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from safe_init.data.tables.arrays import read_arrays, read_frame, read_mat, read_npz, read_parquet
from safe_init.data.tables.delimited import read_delimited
from safe_init.data.tables.table import MAX_BYTES, Request, Table, check_size
from safe_init.data.tables.workbook import read_workbook
from safe_init.errors import BadData

_BINARY = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".xlsx": read_workbook,
    ".xlsm": read_workbook,
    ".npz": read_npz,
    ".mat": read_mat,
}


def read_table(log: Any, request: Request) -> Table:
    """The requested columns of a file, a DataFrame or a dict of arrays."""
    if isinstance(log, pd.DataFrame):
        return read_frame("The DataFrame", log, request)
    if isinstance(log, Mapping):
        return read_arrays("The dict", log, request)
    if not isinstance(log, str | os.PathLike):
        raise BadData(
            f"A log is a path, a DataFrame, a dict of arrays or a Minari data set, not {type(log).__name__}."
        )
    path = Path(log).expanduser()
    check_size(str(path), path.stat().st_size, MAX_BYTES, "bytes")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods"):
        raise BadData(f"{path} is in a spreadsheet format that is not read. Save it as .xlsx or as CSV.")
    if suffix not in _BINARY:
        return read_delimited(path, request)
    try:
        if suffix in (".xlsx", ".xlsm", ".npz"):
            with zipfile.ZipFile(path) as members:
                unpacked = sum(member.file_size for member in members.infolist())
            check_size(str(path), unpacked, MAX_BYTES, "bytes when unpacked")
        return _BINARY[suffix](path, request)
    except (BadData, PermissionError, MemoryError):
        raise
    except Exception as error:  # These libraries raise a dozen unrelated types for a damaged file.
        raise BadData(f"{path} is damaged, or is not a {suffix} file: {error}") from error
