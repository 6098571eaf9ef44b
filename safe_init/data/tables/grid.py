"""The rows below a header, in a text file or a sheet: which are samples, and which are only layout."""

import re
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pandas as pd

from safe_init.data.tables.cells import MISSING, NUMBER
from safe_init.data.tables.names import folded, listing
from safe_init.data.tables.table import MAX_ROWS, Request, Table, check_size
from safe_init.errors import BadData

Row = tuple[int, list[str]]  # A row's number in the file, and its cells.

HEADER_SEARCH_ROWS = 1000
COMMENT_MARKS = "#%"

_VALUE = re.compile(rf"(?!1/)(?:{NUMBER.pattern})|(?i:nan$)")  # 1/s is a unit.
_BATCH = 500_000
_MOST_SHORT_ROWS = 0.05
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}


def no_header(source: str, request: Request, candidates: Iterable[Sequence[str]]) -> BadData:
    """The error for a file in which no row holds every required name."""
    rows = [names for cells in candidates if (names := [cell.strip() for cell in cells if cell.strip()])]
    if not rows:
        return BadData(f"{source} is empty.")
    worded = [names for names in rows if not any(map(NUMBER.search, (name[:2] for name in names)))]
    if not worded:
        return BadData(f"{source} has no header. Add a first row that names its columns.")
    return request.not_found(source, min(worded, key=lambda row: (len(request.lacking(row)), -len(row))))


def read_grid(
    source: str, header: Sequence[str], rows: Iterable[Row], request: Request, separator: str | None = None
) -> Table:
    """The requested columns of `rows`. A sheet has no separator."""
    return _Grid(source, header, request, separator).read(iter(rows))


def fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row has a cell under each name, and so none can have slipped into the wrong column."""
    return len(cells) == len(header) or _width(cells) <= _width(header) <= len(cells)


def _width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


class _Grid:
    def __init__(self, source: str, header: Sequence[str], request: Request, separator: str | None) -> None:
        self.source, self.separator, self.unit = source, separator, "line" if separator else "row"
        self.header = [name.strip() for name in header]
        self.kept = request.positions(self.header)
        self.names = [self.header[i] for i in self.kept]
        self.lines = array("q")
        self.interruptions: list[int] = []
        self.short: list[Row] = []
        self.last: deque[Row] = deque(maxlen=10)

    def read(self, rows: Iterator[Row]) -> Table:
        batches = []
        batch: list[str] = []  # Flat, since a list for each row would keep the garbage collector busy.
        for line, cells in self._samples(self._below_units(rows)):
            self.lines.append(line)
            batch.extend(map(cells.__getitem__, self.kept))
            if len(batch) >= _BATCH:
                check_size(self.source, len(self.lines), MAX_ROWS, "rows")
                batches.append(self._frame(batch))
                batch = []
        frame = pd.concat([*batches, self._frame(batch)], ignore_index=True)
        if len(self.short) > max(1, _MOST_SHORT_ROWS * len(frame)):
            raise self._misfit(*self.short[0], "Give every row one field for each name, even an empty one.")
        if self.interruptions and not len(frame):
            raise BadData(f"{self.source} has no rows of data. Rows that start with # or % are comments.")
        self._refuse_summary()
        columns = [frame[i] for i in frame.columns]
        lines = np.array(self.lines, dtype=np.int64)
        return Table(self.source, self.names, columns, lines, self.unit, self.interruptions, self.separator)

    def _frame(self, batch: list[str]) -> pd.DataFrame:
        width = len(self.kept)
        return pd.DataFrame({i: batch[i::width] for i in range(width)}, dtype="string[pyarrow]")

    def _below_units(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Passes over units, rules and the like between the header and the first row with a number."""
        for line, cells in rows:
            if any(_VALUE.match(cell.strip()) for cell in cells):
                return chain([(line, cells)], rows)
        return rows

    def _samples(self, rows: Iterator[Row]) -> Iterator[Row]:
        for line, cells in rows:
            if not cells:
                continue
            if self._is_layout(cells):
                self._refuse_new_order(line, cells)
                self.interruptions.append(len(self.lines))
            elif fits(cells, self.header):
                self.last.append((line, cells))
                yield line, cells
            elif len(cells) < _width(self.header):
                # Which field was lost is unknown, so the row counts as missing.
                self.short.append((line, cells))
                yield line, [""] * len(self.header)
            else:
                commas = "If it has decimal commas, save the file with semicolons. " * (self.separator == ",")
                raise self._misfit(line, cells, f"{commas}Give every column a name, and quote any text.")

    def _is_layout(self, cells: list[str]) -> bool:
        """A comment, bare separators, the header again, or a line of words."""
        first = cells[0].strip(" \t\ufeff")
        if first[:1].isdigit() or first[:1] == "-":
            return False
        if first and first[0] in COMMENT_MARKS and not MISSING.fullmatch(first):
            return True
        if len(cells) < _width(self.header):
            return not any(NUMBER.fullmatch(cell.strip()) for cell in cells)
        return not _width(cells) or all(cells[i].strip(" \ufeff") == self.header[i] for i in self.kept)

    def _refuse_new_order(self, line: int, cells: list[str]) -> None:
        """Files joined end to end may each have a header, written as a comment."""
        words = [word for cell in cells if (word := folded(cell.strip(COMMENT_MARKS + ",; \ufeff")))]
        names = [folded(name) for name in self.header if name]
        if words != names and sorted(words) == sorted(names):
            raise BadData(
                f"{self.source}, {self.unit} {line} is a second header, with the columns in another order. "
                "Split the file there, and pass both parts as a list."
            )

    def _misfit(self, line: int, cells: list[str], fix: str) -> BadData:
        return BadData(
            f"{self.source}, {self.unit} {line} has {len(cells)} fields ({listing(cells, 8)}), but the "
            f"header names {_width(self.header)}. {fix}"
        )

    def _refuse_summary(self) -> None:
        """A row of totals below the data would pass for a sample, if its label is in an unused column."""
        if not self.last:
            return
        _, sample = self.last[0]
        for line, cells in self.last:
            for cell, above in zip(cells, sample, strict=False):
                if folded(cell).rstrip(":") in _SUMMARIES and cell != above:
                    raise BadData(
                        f"{self.source}, {self.unit} {line}: the row {cell.strip()!r} looks like a summary, "
                        "not a sample. Delete it."
                    )
