"""Users' text, such as the name of a column, made safe to print."""

from collections.abc import Sequence

from safe_init.errors import escape_and_shorten


def printable(text: object, most: int = 60) -> str:
    r"""`text` on one line of at most `most` characters, with nothing in it that a terminal would obey.

    Control characters, escape codes, line breaks and overrides of the writing direction become visible
    escapes. Letters of any script stay as they are.

    >>> print(printable("θ \x1b[2J\n"))
    θ \x1b[2J\n
    >>> printable("temperature at the outlet", most=16)
    'temperatur…utlet'
    """
    return escape_and_shorten(str(text), most)


def quoted(text: object) -> str:
    """A name or a cell in quotes, for a message."""
    return f"'{printable(text)}'"


def listing(names: Sequence[object], most: int = 12) -> str:
    """The first `most` names in quotes, and a count of the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
