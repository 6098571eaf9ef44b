"""A log's columns before they are read as numbers."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from safe_init.data.tables.names import array_of, folded, listing, spellings, split_shift
from safe_init.errors import BadData

MAX_BYTES = 500_000_000
MAX_ROWS = 10_000_000


@dataclass(frozen=True)
class Request:
    """The columns that a reader must find, as the user wrote them, and others to keep where present."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    sheet: str | None = None

    def lacking(self, header: Iterable[str]) -> list[str]:
        """The required names that match nothing in `header`."""
        present = {key for name in header for key in spellings(name)}
        return [name for name in self.required if not present & {folded(name), folded(split_shift(name)[0])}]

    def positions(self, header: Sequence[str]) -> list[int]:
        """Where in `header` the columns stand that could be meant."""
        names = self.required + self.optional
        wanted = {folded(name) for name in names} | {folded(split_shift(name)[0]) for name in names}
        return [i for i, name in enumerate(header) if wanted & spellings(name)]

    def not_found(self, source: str, header: Sequence[str]) -> BadData:
        """The error for a header that lacks a required name."""
        name = split_shift(self.lacking(header)[0])[0]
        starts = [other for other in header if folded(other).startswith(folded(name))]
        close = starts or difflib.get_close_matches(name, header, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        return BadData(f"{source} has no column {name!r}.{hint} Its columns are {listing(header)}.")


@dataclass(frozen=True)
class Table:
    """Columns as they were stored. Text stays text here, because its meaning depends on the whole column."""

    source: str
    names: Sequence[str]
    columns: Sequence[pd.Series]
    lines: NDArray[np.int64] | None = None  # Where each row stands in the file.
    unit: str = "row"
    interruptions: Collection[int] = ()  # Rows with a comment or the like directly above them.
    separator: str | None = None
    restarts: Collection[int] = ()  # Rows at which the format itself says that a new run starts.

    def place(self, row: int) -> str:
        """Where a row is, for messages."""
        return f"{self.source}, {self.unit} {row if self.lines is None else self.lines[row]}"

    def has(self, name: str) -> bool:
        return any(folded(name) in spellings(other) for other in self.names)

    def find(self, name: str) -> list[int]:
        """The column of that name, or else every column of the array of that name. Exact case wins."""
        for spelling in (str.strip, folded):
            found = [i for i, other in enumerate(self.names) if spelling(other) == spelling(name)]
            if len(found) > 1:
                twins = listing([self.names[i] for i in found])
                raise BadData(f"{self.source} has more than one column {name!r}: {twins}. Rename one.")
            found = found or [
                i for i, other in enumerate(self.names) if spelling(array_of(other)) == spelling(name)
            ]
            if found:
                return found
        raise Request((name,)).not_found(self.source, self.names)

    def find_one(self, name: str) -> int:
        first, *others = self.find(name)
        if others:
            raise BadData(f"{self.source}: {name!r} has several columns. Name one, as {self.names[first]!r}.")
        return first


def check_size(source: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise BadData(
            f"{source} has more than {limit:,} {unit}, which is the limit for one log. "
            "Use a part of it, or split it and pass a list of files."
        )
