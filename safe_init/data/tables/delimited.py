"""CSV and its kin. The header is the line that holds the requested names, wherever it stands."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise
from pathlib import Path

from safe_init.data.tables.cells import NUMBER
from safe_init.data.tables.grid import COMMENT_MARKS, HEADER_SEARCH_ROWS, Row, fits, no_header, read_grid
from safe_init.data.tables.table import Request, Table
from safe_init.errors import BadData

_SEPARATORS = (",", ";", "\t", "|", " ")
_TRIAL_ROWS = 50


def read_delimited(path: Path, request: Request) -> Table:
    # The csv module splits the lines: pandas pads a row that has lost a field, and forgets line numbers.
    try:
        with open(path, encoding="utf-8-sig") as file:
            head = list(islice(file, HEADER_SEARCH_ROWS + _TRIAL_ROWS))
            start, header, separator = _find_layout(str(path), head, request)
            rows = _rows(str(path), chain(head[start:], file), start, separator, len(header))
            return read_grid(str(path), header, rows, request, separator)
    except UnicodeDecodeError as error:
        raise BadData(
            f"{path} is not UTF-8 text (byte 0x{error.object[error.start]:02x}). Save it as UTF-8, which "
            "Excel calls 'CSV UTF-8'. A binary log must end in .parquet, .xlsx, .npz or .mat."
        ) from error


def _find_layout(source: str, head: list[str], request: Request) -> tuple[int, list[str], str]:
    """The header's line number, its names, and the separator of the rows below it.

    A title may hold the names too, and `numpy.savetxt` does not separate the header as it does the rows, so
    the reading that puts most numbers under the names wins.
    """
    splits = [list(_splits(line)) for line in head[:HEADER_SEARCH_ROWS]]
    found = [
        (i, [cells for cells in ways if not request.lacking(cells)]) for i, ways in enumerate(splits, start=1)
    ]
    found = [(line, headers) for line, headers in found if headers]
    if not found:
        raise no_header(source, request, chain.from_iterable(splits))
    for (line, headers), (end, repeats) in pairwise([*found, (len(head) + 1, [])]):
        below = [text for text in head[line : end - 1] if text.strip()][:_TRIAL_ROWS]
        readings = [(header, separator) for separator in _SEPARATORS for header in headers]
        header, separator = max(readings, key=lambda reading: _score(request, below, *reading))
        two_rows = 2 * len(request.positions(header))
        if header in repeats or _score(request, below, header, separator)[0] >= two_rows:
            break
    return line, header, separator


def _splits(line: str) -> Iterator[list[str]]:
    """Each way to take a line as a header, which may be written as a comment."""
    bare = line.lstrip(COMMENT_MARKS + "/ ")
    is_in_name = line[:1] in COMMENT_MARKS and line[1:2].isalpha()  # As in "%open".
    for text in (bare, line) if is_in_name else (bare,):
        present = [separator for separator in _SEPARATORS if separator in text.replace("\t", "\t ")]
        for separator in present or _SEPARATORS[:1]:
            yield _split(text, separator)


def _score(request: Request, lines: list[str], header: list[str], separator: str) -> tuple[int, int]:
    """How many numbers stand under the requested names; then, for the error, how many there are at all."""
    kept = request.positions(header)
    rows = [[cell.strip() for cell in _split(line, separator)] for line in lines]
    under_names = [cells[i] for cells in rows if fits(cells, header) for i in kept]
    return _count_numbers(under_names), _count_numbers(chain.from_iterable(rows))


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(NUMBER.fullmatch(cell) is not None for cell in cells)


def _split(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader(_tidied([line], separator), delimiter=separator, skipinitialspace=True), [])
    return [line]


def _tidied(lines: Iterable[str], separator: str) -> Iterator[str]:
    if separator == " ":
        return (line.replace("\t", " ").strip(" \n") for line in lines)
    return (line if line.strip() or separator in line else "" for line in lines)


def _rows(source: str, lines: Iterable[str], above: int, separator: str, width: int) -> Iterator[Row]:
    reader = csv.reader(_tidied(lines, separator), delimiter=separator, skipinitialspace=True)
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
        raise BadData(f'{source}, line {line}: {error}. Close or remove any stray quote (").') from error
