"""The check of a random seed, made once at the public edge."""

import reprlib
from numbers import Integral
from typing import Any

from safe_init.errors import BadData


def random_seed(name: str, value: Any, *, bits: int | None = None) -> int | None:
    """`value` as a plain int, which Gymnasium insists on, or None, which asks for fresh entropy.

    `bits` is for seeds that reach a generator of limited width: scikit-learn and SB3 take 32 bits.
    """
    if value is None:
        return None
    if not isinstance(value, Integral) or value < 0 or (bits is not None and int(value) >> bits):
        allowed = "0 or more" if bits is None else f"from 0 to 2**{bits} - 1"
        raise BadData(f"{name} must be a whole number, {allowed}, but is {reprlib.repr(value)}.")
    return int(value)
