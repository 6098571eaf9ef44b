"""Text to lines, and lines to fields. pyarrow splits the fields, and every one stays text."""

import csv
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, read_csv

from safe_init.data.limits import MAX_ROWS, check_size
from safe_init.errors import BadData

LONGEST_LINE = 1_000_000
_MOST_LINES = 3 * MAX_ROWS  # With the empty ones.
_TEXT = pa.large_string()
_UNCHECKED = {"check_utf8": False, "include_missing_columns": True}


def split_lines(source: str, pieces: Iterable[str]) -> pd.Series:
    """The lines of a text that comes in pieces of whole lines, with their numbers as the index."""
    chunks, count = [pa.array([], _TEXT)], 0
    for piece in pieces:
        chunks.append(pc.split_pattern(pa.array([piece.removesuffix("\n")], _TEXT), "\n").flatten())
        check_size(source, count := count + len(chunks[-1]), _MOST_LINES, "lines")
        if len(chunks[-1][-1].as_py()) >= LONGEST_LINE:  # No piece is long enough to hide one further up.
            limit = f"{LONGEST_LINE:,} characters or more, which is the limit"
            raise BadData(f"{source}, line {count} has {limit}. A log has one line for each sample.")
    return pd.Series(pa.concat_arrays(chunks), range(1, count + 1), "string[pyarrow]")


def split_line(line: str, separator: str) -> list[str]:
    """The fields of a single line, such as one that may be the header."""
    with suppress(csv.Error):
        bare = line.replace("\t", " ").strip(" ") if separator == " " else line
        return [cell.strip() for cell in next(csv.reader([bare], delimiter=separator, skipinitialspace=True))]
    return [line]


def split_fields(source: str, lines: pd.Series, separator: str, kept: list[int], width: int) -> pd.DataFrame:
    """For each line, the `kept` fields, how many there are as "width", and the line itself as "text"."""
    check_size(source, len(lines) - 1, MAX_ROWS, "rows")  # One may be a row of units.
    if separator == " ":
        words = pc.ascii_split_whitespace(pa.array(lines.str.strip()))
        lines = pd.Series(pc.binary_join(words, pa.scalar(" ", _TEXT)), lines.index, lines.dtype)
    widths = [len(split_line(line, separator)) for line in lines.iloc[:: len(lines) // 50 + 1]]
    rows, others = _parse(lines, separator, kept, max(widths, key=widths.count, default=width))
    if len(rows) + len(rest := [row for group in others.values() for row in group]) < len(lines):
        return split_fields(source, _join_notes(source, lines, separator, width), separator, kept, width)
    parts = [rows.set_axis(lines.index.delete(rest))]
    for n_fields, group in others.items():
        parts.append(_parse(lines.iloc[group], separator, kept, n_fields)[0].set_axis(lines.index[group]))
    return pd.concat(parts).sort_index().assign(text=lines)


def _parse(lines: pd.Series, separator: str, kept: list[int], width: int) -> tuple[pd.DataFrame, dict]:
    """The rows that have `width` fields; and for each other number of fields, which rows have that."""
    others = defaultdict(list)

    def set_aside(row: InvalidRow) -> str:
        others[row.actual_columns].append(row.number - 1)
        return "skip"

    flat = pa.LargeListArray.from_arrays([0, len(lines)], pa.table({"text": lines})[0].combine_chunks())
    text = pc.binary_join(flat, pa.scalar("\n", _TEXT))[0].as_buffer() or b"\n"
    names, types = list(map(str, range(width))), dict.fromkeys(map(str, kept), _TEXT)
    table = read_csv(
        pa.BufferReader(text),
        # Rows are numbered only on one thread. In a single block, a stray quote can run on to the end.
        ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=set_aside),
        ConvertOptions(column_types=types, include_columns=list(types), **_UNCHECKED),
    )
    rows = table.to_pandas(types_mapper=lambda _: lines.dtype)
    return rows.set_axis(kept, axis=1).assign(width=width), others


def _join_notes(source: str, lines: pd.Series, separator: str, width: int) -> pd.Series:
    """Joins the lines that a quoted note spans. A note that holds a whole row comes from a stray quote."""
    reader = csv.reader(texts := lines.tolist(), delimiter=separator)
    starts = [0]
    try:
        for cells in reader:
            if reader.line_num > starts[-1] + 1 and any(cell.count(separator) >= width - 1 for cell in cells):
                raise csv.Error("the quote runs over the next rows")
            starts.append(reader.line_num)
    except csv.Error as error:
        why = f'{error}. A stray quote (") does that: close or remove it.'
        raise BadData(f"{source}, line {lines.index[starts[-1]]}: {why}") from error
    joined = ["\n".join(texts[start:end]) for start, end in pairwise(starts)]
    return pd.Series(joined, lines.index[starts[:-1]], lines.dtype)
