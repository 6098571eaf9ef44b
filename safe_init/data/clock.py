"""Which column of a log is its clock, and in which unit that counts.

The clock shows where samples were lost, whatever its unit. The unit matters only for the archive's `dt`,
which stays unset unless the log or the user says what it is.
"""

import math
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from safe_init._util.arrays import Array
from safe_init._util.text import quoted
from safe_init.data.tables.cells import read_numbers
from safe_init.data.tables.names import array_of, normalize_name
from safe_init.data.tables.stamps import holds_numbers, read_stamps
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

_DAY = 86_400.0
_SECONDS = ("s", "sec", "secs", "second", "seconds")
_PREFIXES = {"": 1.0, "m": 1e-3, "milli": 1e-3, "u": 1e-6, "μ": 1e-6, "micro": 1e-6, "n": 1e-9, "nano": 1e-9}
SECONDS_PER_UNIT = {
    **{prefix + word: scale for prefix, scale in _PREFIXES.items() for word in _SECONDS},
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days", "datenum"), _DAY),
}

# Names, less their unit, that can mean nothing but a clock. Where a log has several, the first is taken.
_CLOCK_NAMES = ("time", "timestamp", "t")
# Words that make up the other names of clocks, as in "elapsed_time" or "time_boot_ms". The values decide.
_CLOCK_WORDS = {*_CLOCK_NAMES, "times", "timestamps", "stamp", "ts", "tout", "elapsed", "clock", "uptime"}
_CLOCK_WORDS |= {"date", "datetime", "datenum", "duration", "seconds", "secs", "sec", "millis", "micros"}
_CLOCK_WORDS |= {"milliseconds", "microseconds", "nanoseconds", "minutes", "hours", "xvalue", "zeit"}
_QUALIFIERS = {"in", "since", "from", "boot", "start", "epoch", "unix", "utc", "local", "sim", "simulation"}
_QUALIFIERS |= {"rel", "relative", "abs", "absolute", "sample", "log", "test", "run", "system", "of", "day"}

_BRACKETS = re.compile(r"[(\[{].*")
_MISSING_SPACE = re.compile(r"(?:(?<=time)|(?<=stamp)|(?<=elapsed)|(?<=sim))(?=\w\w)(?!stamp|ulation)")
_EXTRA_SPACE = re.compile(r"(milli|micro|nano)[ _-](?=sec)|(time)[ _-](?=stamp)|^(x)_(?=value)")
_LONGEST_NAME = 100
_TRIAL_ROWS = 1000

# The days that Excel, MATLAB's datenum and the Julian calendar give to dates from about 1980 to 2110.
_SERIAL_DATES = ((29e3, 77e3), (723e3, 771e3), (2444e3, 2492e3))
_UNIX_TIMES = (1e9, 2.5e9)  # 2001 to 2049.
# Microseconds since boot pass through that range too, but would then mean steps of minutes or hours.
_LONGEST_UNIX_STEP = 60.0


class TimeStep(NamedTuple):
    """The usual step of a clock, in its own unit, and the seconds in that unit if they are known."""

    size: float
    unit: float | None

    @property
    def seconds(self) -> float | None:
        return None if self.unit is None else float(f"{self.size * self.unit:.6g}")

    def __str__(self) -> str:
        return f"{self.size:g} in an unstated unit" if self.unit is None else f"{self.seconds:g} s"


def could_be_clock(name: str) -> bool:
    """Whether a column's name is a usual one for a clock.

    >>> [could_be_clock(name) for name in ("Time (s)", "t [ms]", "TimeUS", "rig.time", "T", "rise_time")]
    [True, True, True, True, False, False]
    """
    name = _own_name(name)
    words, unit = _words(_BRACKETS.sub("", name)), _unit_in(name)
    if words[:1] == ["t"] or words == ["ts"]:
        # T and Ts are more often a temperature, a torque or the sample time.
        has_brackets = _BRACKETS.search(name) is not None
        if (unit is None) if has_brackets else name.lstrip("_").startswith("T"):
            return False
    others = set(words) - _CLOCK_WORDS - _QUALIFIERS - SECONDS_PER_UNIT.keys()
    return not others and not _CLOCK_WORDS.isdisjoint(words)


def find_clock(table: Table, signals: list[int], decimal: str | None) -> int | None:
    """The column that is the clock of the `signals`, by its name or type and by its values, if any is."""
    owner, n_rows = table.names[signals[0]], len(table.columns[signals[0]])
    candidates = [
        i
        for i, name in enumerate(table.names)
        if (could_be_clock(name) or table.columns[i].dtype.kind in "Mm")
        and i not in signals
        and ("." not in owner or owner.startswith(_struct_of(name)))
    ]
    candidates.sort(key=lambda i: _preference(table, i))
    steps = {i: _first_steps(table, i, decimal) for i in candidates if len(table.columns[i]) == n_rows}
    for i in steps:
        if _advances(steps[i]):
            _refuse_twins(table, i)
            return i
    # A faulty clock is still the clock, so that its fault is reported. A latency called "time_ms" is none.
    for i in candidates:
        is_plain = normalize_name(array_of(table.names[i])) in _CLOCK_NAMES
        if is_plain or (i in steps and _rank(table.names[i]) < len(_CLOCK_NAMES) and _is_faulty(steps[i])):
            return i
    return None


def seconds_per_unit(table: Table, column: int, times: Array, step: float, is_named: bool) -> float | None:
    """The unit of a clock that counts plain numbers, or None if nothing says what it is.

    The column's name or a row of units may show it. Otherwise, by naming the column as `time`, the user says
    that it holds seconds or Unix time. That is believed unless the numbers could well be ticks or days.
    """
    name, below = table.names[column], table.units.get(column, "")
    if unit := _unit_in(name) or _unit_in(below):
        return unit
    if not is_named or any(map(str.isalpha, below)) or _BRACKETS.search(array_of(name)):
        return None
    start = float(np.nanmin(times))
    for scale in (1.0, 1e-3, 1e-6, 1e-9):
        if _UNIX_TIMES[0] < start * scale < _UNIX_TIMES[1] and step * scale <= _LONGEST_UNIX_STEP:
            return scale
    could_be_ticks = not (times > np.floor(times)).any()
    could_be_days = (table.is_sheet or any(low < start < high for low, high in _SERIAL_DATES)) and (
        round(step, 5) < 1e-3 or (_is_whole(step * _DAY) and not _is_whole(step * 1000))
    )
    return None if could_be_ticks or could_be_days else 1.0


def _refuse_twins(table: Table, clock: int) -> None:
    """Some programs write a clock beside each signal. If those differ, a row is not one instant."""
    name = table.names[clock]
    for other, values in zip(table.names, table.columns, strict=True):
        if other == name and not values.equals(table.columns[clock]):
            raise BadData(
                f"{table.source} has more than one column {quoted(name)}, and their times differ. Align the "
                "signals on one clock, or set time=False if each row is one instant."
            )


def _is_whole(number: float) -> bool:
    return math.isclose(number, round(number), rel_tol=1e-5)


def _struct_of(name: str) -> str:
    """The part of a name that says which struct it is a member of: `rig.` for `rig.time`."""
    stem = _BRACKETS.sub("", name) if name.endswith((")", "}")) else name
    return stem[: stem.rstrip(".]").rfind(".") + 1]


def _own_name(name: str) -> str:
    return array_of(name[len(_struct_of(name)) :])[:_LONGEST_NAME].strip()


def _words(name: str) -> list[str]:
    spaced = _MISSING_SPACE.sub(" ", _EXTRA_SPACE.sub(r"\1\2\3", normalize_name(name[:_LONGEST_NAME])))
    return re.findall(r"[^\W_]+", spaced)


def _unit_in(name: str) -> float | None:
    """The seconds in the one unit that a name shows. "Time (0.1 s)" and "time_of_day" show none."""
    words = _words(array_of(name))
    units = [
        None if before[-1:].isdigit() and before[:1] in "x0123456789" else SECONDS_PER_UNIT[word]
        for i, (before, word) in enumerate(zip(["", *words], words, strict=False), start=1)
        if word in SECONDS_PER_UNIT and before != "of" and (i == len(words) or word not in ("d", "h", "min"))
    ]
    return units[0] if len(units) == 1 else None


def _rank(name: str) -> int:
    stem = " ".join(w for w in _words(_BRACKETS.sub("", _own_name(name))) if w not in SECONDS_PER_UNIT)
    return (*_CLOCK_NAMES, stem).index(stem)


def _preference(table: Table, column: int) -> tuple[bool, bool, int]:
    name = table.names[column]
    shows_unit = _unit_in(name) is not None or not holds_numbers(table.columns[column])
    return _rank(name) == len(_CLOCK_NAMES), not shows_unit, _rank(name)


def _first_steps(table: Table, column: int, decimal: str | None) -> Array:
    """The differences between a column's first values; NaN if those are not times."""
    head = replace(table, columns=[values.iloc[:_TRIAL_ROWS] for values in table.columns])
    try:
        if holds_numbers(head.columns[column]):
            times = read_numbers(head, [column], decimal)[column]
        else:
            times = read_stamps(head, column)
    except BadData:
        return np.full(1, np.nan)
    return np.diff(times[np.isfinite(times)])


def _advances(steps: Array) -> bool:
    """Whether most steps go one way, or are alike, as those of a clock that often restarts are."""
    if not len(steps):
        return False
    usual = np.quantile(steps, 0.5, method="higher")
    return bool(abs(np.sign(steps).mean()) > 0.5 or (np.abs(steps - usual) < 0.1 * usual).mean() > 0.5)


def _is_faulty(steps: Array) -> bool:
    """Whether a clock that does not advance is unreadable or too coarse, rather than no clock at all."""
    return bool(np.isnan(steps).any() or (steps > 0).sum() > 3 * (steps < 0).sum())
