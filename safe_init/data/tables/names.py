"""The names of columns: how they are compared, and what a suffix such as `[-1]` or `[2]` means."""

import re
import unicodedata

_SHIFTED = re.compile(r"(.+)\[\s*([-+]\s*\d{1,6})\s*\]")
_ENTRY = re.compile(r"(.+)\[\d+\]")


def split_shift(name: str) -> tuple[str, int]:
    """A name's column and its shift in rows: `("th", -1)` for `th[-1]`."""
    match = _SHIFTED.fullmatch(name.strip())
    return (match[1].rstrip(), int("".join(match[2].split()))) if match else (name, 0)


def array_of(name: str) -> str:
    """The array that a column such as obs[2] is part of."""
    match = _ENTRY.fullmatch(name.strip())
    return match[1] if match else name


def normalize_name(name: str) -> str:
    """A name without the differences that nobody means: case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def spellings(name: str) -> set[str]:
    """The normalized names that a column answers to."""
    return {normalize_name(name), normalize_name(array_of(name))}


def shifted_name(name: str, rows: int) -> str:
    """What `read_log` calls this column that many rows later: "th[-2]" for "th[-1]" and −1."""
    base, shift = split_shift(name)
    return f"{base}[{shift + rows:+d}]".removesuffix("[+0]")
