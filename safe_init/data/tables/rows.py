"""The rows below a header, in a text file or a sheet: which are samples, and which are only layout.

A value is never read from a row in which it may have slipped under another column's name.
"""

import re
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd

from safe_init._util.text import listing, quoted
from safe_init.data.limits import MAX_ROWS, check_size
from safe_init.data.tables.cells import MISSING, NUMBER
from safe_init.data.tables.names import normalize_name
from safe_init.data.tables.table import ColumnRequest, Table
from safe_init.errors import BadData

Row = tuple[int, list[str]]  # A row's number in the file, and its cells.

HEADER_SEARCH_ROWS = 1000
COMMENT_MARKS = "#%"

_VALUE = re.compile(rf"(?!1/)(?:{NUMBER.pattern})|(?i:nan$)")  # 1/s is a unit.
_BATCH = 500_000  # Cells that are held as Python strings at one time.
_MOST_SHORT_ROWS = 0.05  # A few rows that lost a field are a logger's hiccups; more are a wrong layout.
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean"}


def no_header(source: str, request: ColumnRequest, candidates: Iterable[Sequence[str]]) -> BadData:
    """The error for a file in which no row holds every required name."""
    rows = [names for cells in candidates if (names := [cell.strip() for cell in cells if cell.strip()])]
    if not rows:
        return BadData(f"{source} is empty.")
    if any("\0" in name for names in rows for name in names):
        return BadData(
            f"{source} is not UTF-8 text. Save it as UTF-8, which Excel calls 'CSV UTF-8'. A binary log must "
            "end in .parquet, .xlsx, .npz or .mat."
        )
    worded = [names for names in rows if not any(map(NUMBER.search, (name[:2] for name in names)))]
    by_position = "name its columns by position, as 'column[0]', 'column[1]' and so on."
    if not worded:
        return BadData(f"{source} has no header. Add a first row of names, or {by_position}")
    header = min(worded, key=lambda row: (len(request.missing_from(row)), -len(row)))
    if len(request.missing_from(header)) < len(request.required):
        return request.not_found(source, header)
    return BadData(f"{request.not_found(source, header)} If it has no header, {by_position}")


def is_by_position(request: ColumnRequest) -> bool:
    """Whether every requested name is that of a column of a file with no header."""
    return all(re.match(r"column\s*(\[|$)", normalize_name(name)) for name in request.required)


def numbered_header(source: str, request: ColumnRequest, head: Sequence[list[str]]) -> tuple[int, list[str]]:
    """For a file with no header: how many rows stand above its data, and the names column[0], column[1], …"""
    numeric = {i: cells for i, cells in enumerate(head) if any(NUMBER.fullmatch(c.strip()) for c in cells)}
    if not numeric:
        raise BadData(f"{source} has no rows of numbers in its first {HEADER_SEARCH_ROWS:,} lines.")
    ((width, _),) = Counter(map(_width, numeric.values())).most_common(1)
    header = [f"column[{i}]" for i in range(width)]
    if request.missing_from(header):
        raise request.not_found(source, header)
    start = next(i for i, cells in numeric.items() if _width(cells) == width)
    is_pandas_header = head[start] == [str(i) for i in range(width)]
    return start + is_pandas_header, header


def read_rows(
    source: str,
    header: Sequence[str],
    rows: Iterable[Row],
    request: ColumnRequest,
    separator: str | None = None,
    may_end_early: bool = False,
) -> Table:
    """The requested columns of `rows`.

    A sheet has no `separator`. `may_end_early` says that each heading is surely one column's, so that rows
    with fewer fields than the header can lack only its last ones.
    """
    return _RowReader(source, header, request, separator).read(iter(rows), may_end_early)


def fits(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row has a cell under each name, and so none can have slipped into the wrong column."""
    return len(cells) == len(header) or _width(cells) <= _width(header) <= len(cells)


def _width(cells: Sequence[str]) -> int:
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _numeric_width(cells: Sequence[str]) -> int:
    """How many cells there are up to the last number."""
    return next((i for i in range(len(cells), 0, -1) if NUMBER.fullmatch(cells[i - 1].strip())), 0)


def _is_word(text: str) -> bool:
    return not (_VALUE.match(text) or MISSING.fullmatch(text))


class _RowReader:
    """Collects the requested cells of each sample, and notes where the samples are interrupted."""

    def __init__(
        self, source: str, header: Sequence[str], request: ColumnRequest, separator: str | None
    ) -> None:
        self.source, self.separator, self.row_word = source, separator, "line" if separator else "row"
        self.header = [name.strip() for name in header]
        self.required, self.kept = request.positions(self.header), request.kept(self.header)
        self.names = [self.header[i] for i in self.kept]
        self.lines = array("q")
        self.interruptions: list[int] = []
        self.short: list[Row] = []
        self.last: deque[Row] = deque(maxlen=10)
        self.units: dict[int, str] = {}

    def read(self, rows: Iterator[Row], may_end_early: bool) -> Table:
        rows = self._below_units(rows)
        batches = []
        batch: list[str] = []  # Flat, since a list for each row would keep the garbage collector busy.
        for line, cells in self._samples(self._padded(rows) if may_end_early else rows):
            self.lines.append(line)
            batch.extend(map(cells.__getitem__, self.kept))
            if len(batch) >= _BATCH:
                check_size(self.source, len(self.lines), MAX_ROWS, "rows")
                batches.append(self._frame(batch))
                batch = []
        check_size(self.source, len(self.lines), MAX_ROWS, "rows")
        frame = pd.concat([*batches, self._frame(batch)], ignore_index=True)
        if len(self.short) > max(1, _MOST_SHORT_ROWS * len(frame)):
            raise self._misfit(*self.short[0], "Give every row one field for each name, even an empty one.")
        if self.interruptions and not len(frame):
            raise BadData(f"{self.source} has no rows of data. Rows that start with # or % are comments.")
        self._refuse_summary()
        columns = [frame[i] for i in frame.columns]
        lines = np.array(self.lines, dtype=np.int64)
        return Table(
            self.source, self.names, columns, lines, self.interruptions, self.separator, units=self.units
        )

    def _frame(self, batch: list[str]) -> pd.DataFrame:
        width = len(self.kept)
        return pd.DataFrame({i: batch[i::width] for i in range(width)}, dtype="string[pyarrow]")

    def _below_units(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Passes over units, rules and the like between the header and the first row with a number."""
        for line, cells in rows:
            texts = [cell.strip() for cell in cells]
            # An oscilloscope puts its settings beside the units, under headings that have no other field.
            is_units = (
                not self.units
                and len(texts) > self.kept[-1]
                and all(_is_word(texts[i]) for i in self.required)
            )
            if not is_units and any(map(_VALUE.match, texts)):
                return chain([(line, cells)], rows)
            if is_units:
                self.units = {place: texts[i] for place, i in enumerate(self.kept)}
        return rows

    def _padded(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Fills up rows that end before last headings, such as "Comment", that never have a number."""
        head = list(islice(rows, HEADER_SEARCH_ROWS))
        width = _width(self.header)
        samples = [cells for _, cells in head if cells and not self._is_layout(cells)]
        needed = max(self.kept[-1] + 1, *map(_numeric_width, samples), 0)
        early = [(line, cells) for line, cells in head if needed <= len(cells) < width]
        if len(early) <= max(1, _MOST_SHORT_ROWS * len(samples)):
            yield from chain(head, rows)
            return
        for line, cells in chain(head, rows):
            if len(cells) < needed or self._is_layout(cells):
                yield line, cells
            elif len(cells) > needed and _numeric_width(cells) > needed:
                raise self._misfit(
                    *early[0], f"Give every row one field for each name, as {self.row_word} {line} has."
                )
            else:
                yield line, cells + [""] * (width - len(cells))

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
        words = [word for cell in cells if (word := normalize_name(cell.strip(COMMENT_MARKS + ",; \ufeff")))]
        names = [normalize_name(name) for name in self.header if name]
        if words != names and sorted(words) == sorted(names):
            raise BadData(
                f"{self.source}, {self.row_word} {line} is a second header, with the columns in another "
                "order. Split the file there, and pass both parts as a list."
            )

    def _misfit(self, line: int, cells: list[str], fix: str) -> BadData:
        return BadData(
            f"{self.source}, {self.row_word} {line} has {len(cells)} fields ({listing(cells, 8)}), but the "
            f"header names {_width(self.header)}. {fix}"
        )

    def _refuse_summary(self) -> None:
        """A row of totals below the data would pass for a sample, if its label is in an unused column."""
        if not self.last:
            return
        _, sample = self.last[0]
        for line, cells in self.last:
            for cell, above in zip(cells, sample, strict=False):
                if normalize_name(cell).rstrip(":") in _SUMMARIES and cell != above:
                    raise BadData(
                        f"{self.source}, {self.row_word} {line}: the row {quoted(cell.strip())} looks like "
                        "a summary, not a sample. Delete it."
                    )
