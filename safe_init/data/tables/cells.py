"""Cells to numbers, with either decimal mark. Text that could mean two numbers, as 1,250 can, is refused."""

import re
from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real

import numpy as np
import pandas as pd

from safe_init._util.arrays import Array, Mask
from safe_init._util.text import quoted
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

# What loggers, spreadsheets and C libraries write where they have no finite number.
MISSING = re.compile(
    r"(?i:|-+|\?|na|n/a|<na>|nat|null|none|[-+]?(?:nan|nan\(ind\)|inf|infinity)"
    r"|#(?:n/a|div/0!|value!|ref!|num!|name\?|null!))"
)

_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SPACES = " '’\u00a0\u2009\u202f"


def _number(mark: str) -> str:
    """The pattern of a number. No digit can match in two ways, so a long cell fails in linear time."""
    plain = rf"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{_OTHER_MARK[mark]}{_GROUP_SPACES}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return rf"[-+−]?(?:{plain}|{grouped})"


_NUMBER = {mark: _number(mark) for mark in _OTHER_MARK}
NUMBER = re.compile("|".join(_NUMBER.values()))


def as_text(cell: object) -> str:
    """A cell of any type as text. A number gets no decimal mark, so it reads the same under either."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Integral | np.bool_):
        return str(int(cell))
    if isinstance(cell, Real | Decimal) and np.isfinite(float(cell)):
        sign, digits, exponent = Decimal(repr(float(cell))).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return str(cell)


def text_of(column: pd.Series) -> pd.Series:
    """Every cell as stripped text, and a missing one as ""."""
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(as_text)
    return column.astype("string[pyarrow]").fillna("").str.strip()


def matches(text: pd.Series, pattern: str) -> Mask:
    """Which cells match the pattern in full."""
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool)


def is_missing(text: pd.Series) -> Mask:
    """Which cells are empty, or hold a marker such as NaN."""
    return matches(text, MISSING.pattern)


def read_numbers(table: Table, columns: Iterable[int], decimal: str | None) -> dict[int, Array]:
    """The columns as floats, with NaN wherever there is no finite value."""
    stored = {i: table.columns[i] for i in columns}
    texts = {i: _TextColumn(table, i) for i, column in stored.items() if column.dtype.kind not in "biuf"}
    marks = {column.mark for column in texts.values()} - {None}
    values = {}
    for i, column in stored.items():
        if i in texts:
            array = texts[i].read(decimal or texts[i].mark or texts[i].infer_mark(marks))
        else:
            array = column.to_numpy(dtype=np.float64, na_value=np.nan)
        values[i] = np.where(np.isfinite(array), array, np.nan)
    return values


class _TextColumn:
    """A column of numbers written as text."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.name = table, table.names[column]
        self.text = text_of(table.columns[column])
        self.fits = {mark: matches(self.text, pattern) for mark, pattern in _NUMBER.items()}
        self.missing = is_missing(self.text)
        self._refuse(
            ~(self.missing | self.fits["."] | self.fits[","]),
            "is not a number. Write it as a plain number such as -1.5, or leave it empty to skip the row.",
        )
        # The mark that this column shows by itself, as 0,5 does and 1,234 does not.
        shown = {
            mark: int((self.fits[mark] & ~self.fits[other]).sum()) for mark, other in _OTHER_MARK.items()
        }
        self.mark = max(shown, key=shown.__getitem__) if any(shown.values()) else None

    def infer_mark(self, marks_elsewhere: set[str | None]) -> str:
        """The decimal mark of a column in which every mark could also stand between thousands."""
        marked = {
            mark: self.text.str.contains(mark, regex=False).to_numpy(dtype=bool) for mark in _OTHER_MARK
        }
        used = [mark for mark in marked if marked[mark].any()]
        if not used:
            return "."
        usual = self.table.separator == "," or not (
            self.table.separator == ";" or matches(self.text, "[-+]?[0-9]{3}").any()
        )
        if set(used) != marks_elsewhere and (used != ["."] or "," in marks_elsewhere or not usual):
            self._refuse(
                marked[used[-1]],
                f"could have its {used[-1]!r} as a decimal mark or between thousands. "
                "Say which is the decimal mark, with decimal='.' or decimal=','.",
            )
        return used[0]

    def read(self, mark: str) -> Array:
        self._refuse(
            ~(self.missing | self.fits[mark]),
            f"does not fit the decimal mark {mark!r}. Write the whole column with one decimal mark.",
        )
        text = self.text.mask(self.missing).str.replace(
            f"[{_OTHER_MARK[mark]}{_GROUP_SPACES}]", "", regex=True
        )
        text = text.str.replace(",", ".").str.replace("−", "-")
        return text.astype("float64[pyarrow]").to_numpy(dtype=np.float64, na_value=np.nan)

    def _refuse(self, rows: Mask, why: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            raise BadData(
                f"{self.table.place(row)}: {quoted(self.text.iloc[row])} in column {quoted(self.name)} {why}"
            )
