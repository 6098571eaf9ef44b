"""Which columns of a log the user gave which meaning."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from safe_init.data.tables.names import folded, split_shift
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

Names = str | Sequence[str]
Marker = str | Literal[False] | None

USUAL_NAMES = ("episode", "time", "timestamp", "t")


@dataclass(frozen=True)
class Roles:
    state: tuple[str, ...]
    action: tuple[str, ...]
    next_state: tuple[str, ...]
    episode: Marker
    time: Marker

    @classmethod
    def of(
        cls, state: Names, action: Names, next_state: Names | None, episode: Marker, time: Marker
    ) -> Roles:
        for role, name in (("episode", episode), ("time", time)):
            if not (name is None or name is False or (isinstance(name, str) and name.strip())):
                raise BadData(f"{role} must be one column's name, or False for none, but is {name!r}.")
        following = () if next_state is None else _names("next_state", next_state)
        return cls(_names("state", state), _names("action", action), following, episode, time)

    @property
    def signals(self) -> tuple[str, ...]:
        return self.state + self.action + self.next_state

    @property
    def names(self) -> tuple[str, ...]:
        return self.signals + tuple(name for name in (self.episode, self.time) if name)

    def completed(self, table: Table) -> Roles:
        """With the episode and time columns that the user did not name, but whose names say what they are."""
        if self.next_state and not any(split_shift(name)[1] for name in self.signals):
            return self  # Each row stands alone, in any order.
        taken = {folded(split_shift(name)[0]) for name in self.names}
        if "t" not in table.names:
            taken.add("t")  # "T" is more often a temperature or a torque.
        episode, *clocks = (name if table.has(name) and name not in taken else None for name in USUAL_NAMES)
        return replace(
            self,
            episode=episode if self.episode is None else self.episode,
            time=next(filter(None, clocks), None) if self.time is None else self.time,
        )


def _names(role: str, given: Names) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise BadData(f"{role} must list the names of one or more columns, but is {given!r}.")
    return names
