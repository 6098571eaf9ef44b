"""Which columns of a log are states, actions, labels of episodes and the clock."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from safe_init.data.clock import could_be_clock
from safe_init.data.tables.names import normalize_name, spellings, split_shift
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

Names = str | Sequence[str]

END_FLAGS = (
    *("done", "terminated", "truncated", "terminal", "timeout"),
    *("dones", "terminations", "truncations", "terminals", "timeouts"),
)


def could_mark_breaks(name: str) -> bool:
    """Whether a column is read unasked, since it is named like a label, an end flag or a clock."""
    return not spellings(name).isdisjoint(("episode", *END_FLAGS)) or could_be_clock(name)


@dataclass(frozen=True)
class ColumnRoles:
    """The arguments of `read_log` that name columns."""

    state: tuple[str, ...]
    action: tuple[str, ...]
    next_state: tuple[str, ...]
    episode: tuple[str, ...] | None  # None until the usual names have been looked for.
    time: str | Literal[False] | None

    @classmethod
    def from_arguments(
        cls,
        state: Names,
        action: Names,
        next_state: Names | None,
        episode: Names | Literal[False] | None,
        time: str | Literal[False] | None,
    ) -> ColumnRoles:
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

    @property
    def rows_stand_alone(self) -> bool:
        """Whether each row is a whole transition, so that their order does not matter."""
        return bool(self.next_state) and not any(split_shift(name)[1] for name in self.signals)

    def with_usual_episodes(self, table: Table) -> ColumnRoles:
        """With the episode columns that the user did not name, but whose names say what they are."""
        if self.episode is not None or self.rows_stand_alone:
            return self
        taken = {normalize_name(split_shift(name)[0]) for name in self.names}
        labels, flags = (
            tuple(name for name in usual if table.has(name) and name not in taken)
            for usual in (["episode"], END_FLAGS)
        )
        return replace(self, episode=labels or flags)


def _names(role: str, given: Names) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        is_position = any(isinstance(name, int) for name in names)
        hint = " In a file with no header, the first column is 'column[0]'." * is_position
        raise BadData(f"{role} must list the names of one or more columns, but is {given!r}.{hint}")
    return names
