"""The rows below a header, in a text file or a sheet: which are samples, and which are only layout.

A value is never read from a row in which it may have slipped under another column's name.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from safe_init._util.arrays import Mask
from safe_init._util.text import listing, quoted
from safe_init.data.tables.cells import ERROR_CODE, MISSING, NUMBER, matches
from safe_init.data.tables.fields import split_fields, split_line
from safe_init.data.tables.names import normalize_name
from safe_init.data.tables.table import ColumnRequest, Table
from safe_init.errors import BadData

HEADER_SEARCH_ROWS = 1000
COMMENT_MARKS = "#%"

_VALUE = re.compile(rf"(?!1/)(?:{NUMBER.pattern})|(?i:nan$)")  # 1/s is a unit.
_SPACES = "".join(c for c in map(chr, range(0x3001)) if c.isspace() and c != "\t")  # A tab may separate.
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
    ((width, _),) = Counter(map(filled_width, numeric.values())).most_common(1)
    header = [f"column[{i}]" for i in range(width)]
    if request.missing_from(header):
        raise request.not_found(source, header)
    start = next(i for i, cells in numeric.items() if filled_width(cells) == width)
    is_pandas_header = head[start] == [str(i) for i in range(width)]
    return start + is_pandas_header, header


def filled_width(cells: Sequence[str]) -> int:
    """How many cells there are up to the last that is not empty."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


class RowReader:
    """Finds the samples among lines of text. A sheet has no `separator`: its rows are written with commas."""

    def __init__(self, source: str, header: list[str], request: ColumnRequest, separator: str | None) -> None:
        self.source, self.is_sheet, self.separator = source, separator is None, separator or ","
        self.place = f"{source}, {'row' if self.is_sheet else 'line'}"
        self.header, self.width = [name.strip() for name in header], filled_width(header)
        self.required, self.kept = request.positions(self.header), request.kept(self.header)

    def read(self, lines: pd.Series, may_end_early: bool = False) -> Table:
        """`may_end_early` says that each heading is surely one column's, so the last may have no field."""
        is_empty = lines.str.lstrip(_SPACES if self.separator == "\t" else _SPACES + "\t") == ""
        rows = split_fields(self.source, lines[~is_empty], self.separator, self.kept, len(self.header))
        rows, units = self._below_units(rows)
        samples = rows[~(is_layout := self._is_layout(rows))]
        if len(rows) and samples.empty:
            raise BadData(f"{self.source} has no rows of data. Rows that start with # or % are comments.")
        self._refuse_long(samples[(samples["width"] > self.width) & (samples["width"] != len(self.header))])
        is_whole = samples["width"] >= self._fields_needed(samples, may_end_early)
        self._refuse_summary(samples["text"][is_whole].tail(10))
        # Which field a short row has lost is unknown, so the whole row counts as missing.
        columns = [samples[i].where(is_whole, "").reset_index(drop=True) for i in self.kept]
        names, numbers = [self.header[i] for i in self.kept], samples.index.to_numpy()
        breaks = numbers.searchsorted(rows.index[is_layout]).tolist()
        separator = None if self.is_sheet else self.separator
        return Table(self.source, names, columns, numbers, breaks, separator, units=units)

    def _cells(self, lines: pd.Series) -> Iterator[tuple[int, list[str]]]:
        return ((number, split_line(line, self.separator)) for number, line in lines.items())

    def _below_units(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, dict[int, str]]:
        """The rows from the first with a number, below any rules or units; and the kept columns' units."""
        units: dict[int, str] = {}
        for line, cells in self._cells(rows["text"]):
            # An oscilloscope puts its settings beside the units, under headings that have no other field.
            required = [cells[i] for i in self.required] if len(cells) > self.kept[-1] else [""]
            if not units and not any(_VALUE.match(cell) or MISSING.fullmatch(cell) for cell in required):
                units = dict(enumerate(cells[i] for i in self.kept))
            elif any(map(_VALUE.match, cells)):
                return rows.loc[line:], units
        return rows.iloc[:0], units

    def _is_layout(self, rows: pd.DataFrame) -> Mask:
        """Which rows are a comment, bare separators, a line of words, or the header again."""
        text, is_short = rows["text"], rows["width"].to_numpy() < self.width
        pad = '[ "]*' if self.separator == "\t" else '[ "\t]*'
        start, end = f"(?:.*[{self.separator}])?{pad}", f"{pad}(?:[{self.separator}].*)?"
        found = ~text.between("-", ":").to_numpy(dtype=bool)  # A quick test: these start as no number does.
        found[found] = matches(text[found], f'{pad}[{COMMENT_MARKS}].*|[{_SPACES}\t"{self.separator}]*')
        found[found] = ~matches(text[found], pad + ERROR_CODE + end)
        found[is_short] |= ~matches(text[is_short], f"{pad}[-0-9].*|{start}(?:{NUMBER.pattern}){end}")
        self._refuse_new_order(text[found].drop_duplicates())
        headers = rows
        for i in self.kept:
            headers = headers[headers[i].str.strip() == self.header[i]]
        return found | rows.index.isin(headers.index)

    def _refuse_new_order(self, lines: pd.Series) -> None:
        """Files joined end to end may each have a header, written as a comment."""
        names = [normalize_name(name) for name in self.header if name]
        for line, cells in self._cells(lines):
            words = [word for cell in cells if (word := normalize_name(cell.strip(COMMENT_MARKS + ",; ")))]
            if words != names and sorted(words) == sorted(names):
                raise BadData(
                    f"{self.place} {line} is a second header, with the columns in another order. Split the "
                    "file there, and pass both parts as a list."
                )

    def _refuse_long(self, rows: pd.DataFrame) -> None:
        """Beyond the header, a row may have only empty fields."""
        filled = pa.array(rows["text"].str.rstrip(f'{_SPACES}\t"{self.separator}'))
        could_be_long = np.asarray(pc.count_substring(filled, self.separator)) >= self.width
        for line, cells in self._cells(rows["text"][could_be_long]):
            if filled_width(cells) > self.width:
                commas = "If it has decimal commas, save the file with semicolons. " * (self.separator == ",")
                raise self._misfit(line, cells, f"{commas}Give every column a name, and quote any text.")

    def _fields_needed(self, samples: pd.DataFrame, may_end_early: bool) -> int:
        """How many fields a whole row has. Last headings with no number, such as "Comment", may need none."""
        widths, needed, fix = samples["width"], self.width, "even an empty one"
        most = max(1, _MOST_SHORT_ROWS * len(samples))
        if may_end_early and (widths < needed).sum() > most:
            needed = max(self.kept[-1] + 1, widths.quantile(_MOST_SHORT_ROWS, interpolation="lower"))
            for line, cells in self._cells(samples["text"][widths > needed]):
                while any(map(NUMBER.fullmatch, cells[needed : self.width])):
                    needed, fix = needed + 1, f"as line {line} has" if len(cells) >= self.width else fix
        if len(short := samples["text"][widths < needed]) > most:
            raise self._misfit(*next(self._cells(short)), f"Give every row one field for each name, {fix}.")
        return needed

    def _misfit(self, line: int, cells: list[str], fix: str) -> BadData:
        fields = f"{len(cells)} fields ({listing(cells, 8)})"
        return BadData(f"{self.place} {line} has {fields}, but the header names {self.width}. {fix}")

    def _refuse_summary(self, last_lines: pd.Series) -> None:
        """A row of totals below the data would pass for a sample, if its label is in an unused column."""
        rows = list(self._cells(last_lines))
        for line, cells in rows:
            for cell, above in zip(cells, rows[0][1], strict=False):
                if normalize_name(cell).rstrip(":") in _SUMMARIES and cell != above:
                    why = "looks like a summary, not a sample. Delete it."
                    raise BadData(f"{self.place} {line}: the row {quoted(cell)} {why}")
