"""Excel workbooks."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from safe_init.data.tables.cells import as_text
from safe_init.data.tables.grid import COMMENT_MARKS, HEADER_SEARCH_ROWS, Row, no_header, read_grid
from safe_init.data.tables.names import listing
from safe_init.data.tables.table import Request, Table
from safe_init.errors import BadData


def read_workbook(path: Path, request: Request) -> Table:
    """The one sheet that holds the requested columns."""
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = [str(name) for name in book.sheet_names]
        if request.sheet is not None and request.sheet not in sheets:
            raise BadData(f"{path} has no sheet {request.sheet!r}. Its sheets are {listing(sheets)}.")
        heads = {
            sheet: [_uncommented(cells) for _, cells in _rows(book, sheet, HEADER_SEARCH_ROWS)]
            for sheet in sheets
            if request.sheet in (None, sheet)
        }
        found = {
            sheet: rows[0]
            for sheet, head in heads.items()
            if (rows := [i for i, cells in enumerate(head) if not request.lacking(cells)])
        }
        if not found:
            raise no_header(str(path), request, (cells for head in heads.values() for cells in head))
        if len(found) > 1:
            raise BadData(f"{path} has these columns on sheets {listing(list(found))}. Pick one with sheet=.")
        ((sheet, header),) = found.items()
        rows_below = (row for row in _rows(book, sheet) if row[0] > header + 1)
        return read_grid(f"{path}, sheet {sheet!r}", heads[sheet][header], rows_below, request)


def _rows(book: pd.ExcelFile, sheet: str, most: int | None = None) -> Iterator[Row]:
    frame = pd.read_excel(book, sheet, header=None, dtype=object, na_filter=False, nrows=most)
    for number, values in enumerate(frame.itertuples(index=False, name=None), start=1):
        cells = [as_text(value) for value in values]
        yield number, cells if any(cell.strip() for cell in cells) else []


def _uncommented(cells: list[str]) -> list[str]:
    return [cell.lstrip(COMMENT_MARKS) for cell in cells[:1]] + cells[1:]
