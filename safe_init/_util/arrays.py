"""Checks that turn a user's numbers into read-only float arrays, once, at the public edge."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safe_init.errors import BadData

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


def numbers(name: str, value: ArrayLike, *, infinite: bool = False) -> Array:
    """A read-only float copy of `value`, free of NaN and, unless allowed, of infinities."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BadData(f"{name} must be an array of real numbers: {error}") from error
    bad = np.isnan(array) if infinite else ~np.isfinite(array)
    if bad.any():
        kind = "NaN" if np.isnan(array[bad][0]) else "an infinite value"
        place = f" at index {np.argwhere(bad)[0].tolist()}" if array.ndim else ""
        raise BadData(f"{name} holds {kind}{place}.")
    array.flags.writeable = False
    return array


def numbers_or_nan(name: str, value: ArrayLike) -> Array:
    """A float copy of a measurement or a proposal. NaN and infinities are the caller's to handle."""
    try:
        if value is None:
            raise TypeError("it is None")
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BadData(f"{name} must be an array of real numbers: {error}") from error


def matrix(name: str, value: ArrayLike, rows: int | None = None, columns: int | None = None) -> Array:
    """A finite matrix. A flat list is one row if that fits the columns asked for, else one column."""
    array = numbers(name, value)
    given = array.shape
    if array.ndim < 2:
        is_row = array.size == columns and rows in (None, 1)
        array = array.reshape((1, -1) if is_row or rows == 1 else (-1, 1))
    if array.ndim != 2 or rows not in (None, array.shape[0]) or columns not in (None, array.shape[1]):
        wanted = ", ".join("any" if size is None else str(size) for size in (rows, columns))
        raise BadData(f"{name} must have shape ({wanted}), but has shape {given}.")
    return array


def vector(name: str, value: ArrayLike, size: int, *, infinite: bool = False) -> Array:
    """`size` numbers; a single number stands for all of them."""
    array = numbers(name, value, infinite=infinite)
    if array.ndim == 0:
        return numbers(name, np.full(size, array), infinite=infinite)
    if array.shape != (size,):
        raise BadData(f"{name} must have shape ({size},), but has shape {array.shape}.")
    return array


def sizes(name: str, value: ArrayLike, size: int) -> Array:
    """`size` numbers, none of them negative."""
    array = vector(name, value, size)
    if (array < 0).any():
        raise BadData(f"{name} must not be negative, but is {show(array)}.")
    return array


def points(name: str, value: ArrayLike, size: int) -> Array:
    """One vector or a batch, with `size` entries on the last axis. NaN is the caller's to handle."""
    array = np.asarray(value, dtype=np.float64)
    if array.ndim == 0 and size == 1:
        return array.reshape(1)
    if array.shape[-1:] != (size,):
        raise BadData(f"{name} must have {size} entries on its last axis, but has shape {array.shape}.")
    return array


def share(name: str, value: Any) -> float:
    """A number strictly between 0 and 1."""
    number = numbers(name, value)
    if number.ndim or not 0 < number < 1:
        raise BadData(f"{name} must be a number strictly between 0 and 1, but is {value!r}.")
    return float(number)


def freeze(instance: object, **fields: Any) -> None:
    """Set the fields of a frozen dataclass from its own constructor."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def show(values: ArrayLike) -> str:
    """A vector on one line, for messages."""
    return "[" + ", ".join(f"{value + 0.0:.4g}" for value in np.ravel(values)) + "]"
