"""Dates, times of day and durations to seconds. pandas parses them; an ambiguous date is refused."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from safe_init._util.arrays import Array
from safe_init._util.text import quoted
from safe_init.data.tables.cells import NUMBER, is_missing, matches, text_of
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

_ISO = r"[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}(?:[T ][0-9:.]+ ?(?:Z|[-+][0-9:]+)?)?"
_TIME_OF_DAY = r"(?:[0-9]+ days?,? )?[0-9]+:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?"
_MINUTES = r"[0-9]+:[0-9]{2}\.[0-9]+"
_FRACTION = r"(:[0-9]{2})[.,]([0-9]+)"

_DURATION = r"[0-9.]+ ?(?:[mun]?s|sec|seconds?|min|minutes?|hr|hours?|days?)|P[0-9DTHMS.]+"
_LONGEST_STAMP = 80  # The parsers take quadratic time, and no time stamp is longer.


def holds_numbers(column: pd.Series) -> bool:
    """Whether a time column counts plain numbers, and not dates or times of day."""
    if column.dtype.kind in "biufMm":
        return column.dtype.kind not in "Mm"
    text = text_of(column.iloc[:1000])
    known = text[~is_missing(text)]
    return 2 * matches(known, NUMBER.pattern).sum() >= len(known)


def read_stamps(table: Table, column: int) -> Array:
    """Seconds since the earliest stamp, with NaN where there is none."""
    stored = table.columns[column]
    if stored.dtype.kind in "Mm":
        return _seconds(stored)
    text = text_of(stored).str.slice(stop=_LONGEST_STAMP)
    if text.str.contains(",", regex=False).any():
        text = text.str.replace(_FRACTION, r"\1.\2", regex=True)
    text = text.mask(is_missing(text))
    readings = _possible_readings(text)
    unread = [np.isnan(seconds) & text.notna().to_numpy() for seconds in readings]
    whole = [seconds for seconds, rows in zip(readings, unread, strict=True) if not rows.any()]
    if not whole:
        row, why = int(min(unread, key=np.sum).argmax()), "is not a time like the others"
    elif (differs := np.abs(np.diff(whole[0]) - np.diff(whole[-1])) > 1).any():
        row, why = int(differs.argmax()) + 1, "could have the day or the month first"
    else:
        return whole[0]
    raise BadData(
        f"{table.place(row)}: {quoted(text.iloc[row])} in column {quoted(table.names[column])} {why}. "
        "Write times as seconds, or as in 2024-01-31 13:00:00.250; or set time=False."
    )


def _possible_readings(text: pd.Series) -> list[Array]:
    """The column in seconds, once for each format that its first cell could be in."""
    first = text.dropna().iloc[:1]
    if matches(first, _ISO).all():
        return [_seconds(pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce"))]
    for pattern, hours in ((_TIME_OF_DAY, ""), (_MINUTES, "0:"), (_DURATION, "")):
        if matches(first, pattern).all():
            alike = text.where(matches(text.fillna(""), pattern))
            return [_seconds(pd.to_timedelta(hours + alike, errors="coerce"))]

    if matches(first, r"(?i:[0-9:.]+ ?[AP]M)").all():
        text = "1 Jan 2000 " + text

    # Fractions are read apart, because writers leave them out on the whole second.
    fraction = ("0." + text.str.extract(_FRACTION)[1].fillna("0")).astype(float).to_numpy()
    whole = text.str.replace(_FRACTION, r"\1", regex=True)
    # pandas recognises a 12-hour clock only where it agrees with a 24-hour one.
    sample = re.sub(r"(?i)\d+((?::\d\d)+ ?)[AP]M", r"01\1AM", whole.dropna().iloc[0])
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        forms = [guess_datetime_format(sample, dayfirst=order) for order in (False, True)]
    return [
        _seconds(pd.to_datetime(whole, format=form or "ISO8601", utc=True, errors="coerce")) + fraction
        for form in forms
    ]


def _seconds(times: pd.Series) -> Array:
    if times.isna().all():
        return np.full(len(times), np.nan)
    return (times - times.min()).dt.total_seconds().to_numpy(dtype=np.float64, na_value=np.nan)
