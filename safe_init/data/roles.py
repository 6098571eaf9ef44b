"""Which columns of a log the user gave which meaning."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from safe_init.data.tables.names import folded, split_shift
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

Names = str | Sequence[str]

END_FLAGS = (
    *("done", "terminated", "truncated", "terminal", "timeout"),
    *("dones", "terminations", "truncations", "terminals", "timeouts"),
)
_CLOCKS = ("time", "timestamp", "t")
USUAL_NAMES = ("episode", *END_FLAGS, *_CLOCKS)


@dataclass(frozen=True)
class Roles:
    state: tuple[str, ...]
    action: tuple[str, ...]
    next_state: tuple[str, ...]
    episode: tuple[str, ...] | None  # None until the usual names have been looked for.
    time: str | Literal[False] | None

    @classmethod
    def of(
        cls,
        state: Names,
        action: Names,
        next_state: Names | None,
        episode: Names | Literal[False] | None,
        time: str | Literal[False] | None,
    ) -> Roles:
        if not (time is None or time is False or (isinstance(time, str) and time.strip())):
            raise BadData(f"time must be one column's name, or False for none, but is {time!r}.")
        return cls(
            _names("state", state),
            _names("action", action),
            () if next_state is None else _names("next_state", next_state),
            None if episode is None else () if episode is False else _names("episode", episode),
            time,
        )

    @property
    def signals(self) -> tuple[str, ...]:
        return self.state + self.action + self.next_state

    @property
    def markers(self) -> tuple[str, ...]:
        return (self.episode or ()) + ((self.time,) if self.time else ())

    @property
    def names(self) -> tuple[str, ...]:
        return self.signals + self.markers

    def completed(self, table: Table) -> Roles:
        """With the episode and time columns that the user did not name, but whose names say what they are."""
        if self.next_state and not any(split_shift(name)[1] for name in self.signals):
            return self  # Each row stands alone, in any order.
        taken = {folded(split_shift(name)[0]) for name in self.names}
        if "t" not in table.names:
            taken.add("t")  # "T" is more often a temperature or a torque.
        labels, flags, clocks = (
            tuple(name for name in usual if table.has(name) and name not in taken)
            for usual in (["episode"], END_FLAGS, _CLOCKS)
        )
        return replace(
            self,
            episode=labels or flags if self.episode is None else self.episode,
            time=clocks[0] if self.time is None and clocks else self.time,
        )


def _names(role: str, given: Names) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise BadData(f"{role} must list the names of one or more columns, but is {given!r}.")
    return names
