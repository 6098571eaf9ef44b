"""The names of columns."""

import re
import unicodedata
from collections.abc import Sequence

_SHIFTED = re.compile(r"(.+?)\s*\[\s*([-+]\s*\d{1,6})\s*\]")
_ENTRY = re.compile(r"(.+)\[\d+\]")


def split_shift(name: str) -> tuple[str, int]:
    """("th", -1) for "th[-1]"."""
    match = _SHIFTED.fullmatch(name.strip())
    return (match[1], int("".join(match[2].split()))) if match else (name, 0)


def array_of(name: str) -> str:
    """The array that a column such as obs[2] is part of."""
    match = _ENTRY.fullmatch(name.strip())
    return match[1] if match else name


def folded(name: str) -> str:
    """A name without the differences that nobody means: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spellings(name: str) -> set[str]:
    """The folded names that a column answers to."""
    return {folded(name), folded(array_of(name))}


def listing(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(repr(name[:40]) for name in names[:most]) + more
