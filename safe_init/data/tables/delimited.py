"""CSV and other delimited text. The header is the line that holds the requested names, wherever it stands."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple, TextIO

from safe_init.data.tables.cells import NUMBER
from safe_init.data.tables.rows import (
    COMMENT_MARKS,
    HEADER_SEARCH_ROWS,
    Row,
    fits,
    is_by_position,
    no_header,
    numbered_header,
    read_rows,
)
from safe_init.data.tables.table import ColumnRequest, Table
from safe_init.errors import BadData

_SEPARATORS = (",", ";", "\t", "|", " ")
_TRIAL_ROWS = 50  # The rows below a header on which each separator is tried.
_LONGEST_LINE = 1_000_000
_HEAD_LENGTH = 1_000_000  # The search for a header stops after this many characters, and so stays quick.


class _Layout(NamedTuple):
    start: int  # How many lines stand above the data.
    header: list[str]
    separator: str
    may_end_early: bool


def read_delimited(path: Path, request: ColumnRequest) -> Table:
    """The requested columns of a text file."""
    # A byte that is not UTF-8 becomes an escape such as \xb0. That is no number and equals no other text, so
    # it cannot be misread, and it does no harm in a title or an unused column.
    with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
        lines = _lines(file)
        head = _head(lines)
        start, header, separator, may_end_early = _find_layout(str(path), head, request)
        rows = _rows(str(path), chain(head[start:], lines), start, separator, len(header))
        return read_rows(str(path), header, rows, request, separator, may_end_early)


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), ""), start=1):
        if len(line) == _LONGEST_LINE:
            raise BadData(
                f"{file.name}, line {number} has {_LONGEST_LINE:,} characters or more, which is the limit. "
                "A log has one line for each sample."
            )
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    """The first lines, in which the header is looked for."""
    head, length = [], 0
    for line in islice(lines, HEADER_SEARCH_ROWS + _TRIAL_ROWS):
        head.append(line)
        if (length := length + len(line)) > _HEAD_LENGTH:
            break
    return head


def _find_layout(source: str, head: list[str], request: ColumnRequest) -> _Layout:
    """Where the header stands, its names, and the separator of the rows below it.

    A title may hold the names too, and `numpy.savetxt` does not separate the header as it does the rows, so
    the layout that puts most numbers under the names wins.
    """
    splits = [list(_splits(line)) for line in head[:HEADER_SEARCH_ROWS]]
    found = [
        (line, headers)
        for line, ways in enumerate(splits, start=1)
        if (headers := [cells for cells in ways if not request.missing_from(cells)])
    ]
    if not found and is_by_position(request):
        return _layout_without_header(source, head, request)
    if not found:
        raise no_header(source, request, chain.from_iterable(splits))
    for (line, headers), (end, repeats) in pairwise([*found, (len(head) + 1, [])]):
        below = [text for text in head[line : end - 1] if text.strip()][:_TRIAL_ROWS]
        layouts = [
            _Layout(line, header, separator, _has_one_heading_a_column(head[line - 1], header, separator))
            for separator in _SEPARATORS
            for header in headers
        ]
        best = max(layouts, key=lambda layout: _score(request, below, layout))
        two_rows = 2 * len(request.positions(best.header))
        if best.header in repeats or _score(request, below, best)[0] >= two_rows:
            break
    return best


def _layout_without_header(source: str, head: list[str], request: ColumnRequest) -> _Layout:
    """With the separator that cuts the last of these lines into the largest share of numbers."""

    def share_of_numbers(separator: str) -> float:
        rows = [_split(line, separator) for line in head[-_TRIAL_ROWS:]]
        cells = [cell.strip() for row in rows if len(row) > 1 for cell in row if cell.strip()]
        return _count_numbers(cells) / max(len(cells), len(rows), 1)

    separator = max(_SEPARATORS, key=share_of_numbers)
    start, header = numbered_header(source, request, [_split(line, separator) for line in head])
    return _Layout(start, header, separator, may_end_early=False)


def _has_one_heading_a_column(line: str, header: list[str], separator: str) -> bool:
    """False if a name may have been cut in two, as "Time (s)" is by spaces and "Force, N" by commas."""
    spaced = line.rstrip().count(separator + " ")
    return (
        separator != " "
        and line.count(separator) == len(header) - 1
        and separator * 2 not in line.strip().rstrip(separator)
        and spaced in (0, line.rstrip().rstrip(separator).count(separator))
        and all(name.count("(") + name.count("[") == name.count(")") + name.count("]") for name in header)
    )


def _splits(line: str) -> Iterator[list[str]]:
    """Each way to take a line as a header, which may be written as a comment."""
    bare = line.lstrip(COMMENT_MARKS + "/ ")
    is_in_name = line[:1] in COMMENT_MARKS and line[1:2].isalpha()  # As in "%open".
    for text in (bare, line) if is_in_name else (bare,):
        present = [separator for separator in _SEPARATORS if separator in text.replace("\t", "\t ")]
        for separator in present or _SEPARATORS[:1]:
            yield _split(text, separator)


def _score(request: ColumnRequest, lines: list[str], layout: _Layout) -> tuple[int, int]:
    """How many numbers stand under the requested names; then, for the error, how many there are at all."""
    required = request.positions(layout.header)
    rows = [[cell.strip() for cell in _split(line, layout.separator)] for line in lines]
    whole = [
        cells
        for cells in rows
        if fits(cells, layout.header)
        or (layout.may_end_early and required[-1] < len(cells) < len(layout.header))
    ]
    return _count_numbers(cells[i] for cells in whole for i in required), _count_numbers(
        chain.from_iterable(rows)
    )


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def _split(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(
            csv.reader(_without_padding([line], separator), delimiter=separator, skipinitialspace=True), []
        )
    return [line]


def _without_padding(lines: Iterable[str], separator: str) -> Iterator[str]:
    if separator == " ":
        return (line.replace("\t", " ").strip(" \n") for line in lines)
    return (line if line.strip() or separator in line else "" for line in lines)


def _rows(source: str, lines: Iterable[str], above: int, separator: str, width: int) -> Iterator[Row]:
    # The csv module splits the lines: pandas pads a row that has lost a field, and forgets line numbers.
    reader = csv.reader(_without_padding(lines, separator), delimiter=separator, skipinitialspace=True)
    line = above + 1
    try:
        for cells in reader:
            following = above + reader.line_num + 1
            # A quoted note may span lines, but one that holds a whole row comes from a stray quote.
            if following - line > 1 and any(cell.count(separator) >= width - 1 for cell in cells):
                raise csv.Error("the quote runs over the next rows")
            yield line, cells
            line = following
    except csv.Error as error:
        raise BadData(
            f'{source}, line {line}: {error}. A stray quote (") does that: close or remove it.'
        ) from error
