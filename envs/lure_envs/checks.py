"""Checks of the arguments that no class of safe_init takes, such as an action, a start or a seed."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safe_init import BadData

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


def finite(name: str, value: ArrayLike, size: int | None = None) -> Array:
    """A read-only float copy. Given `size`, a vector of that size, for which one number may stand."""
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BadData(f"{name} must be an array of real numbers: {error}") from error
    if not np.isfinite(array).all():
        raise BadData(f"{name} holds {'NaN' if np.isnan(array).any() else 'an infinite value'}.")
    if size is not None:
        if array.shape not in ((), (size,)):
            raise BadData(f"{name} must have shape ({size},), but has shape {array.shape}.")
        array = np.full(size, array)
    array.flags.writeable = False
    return array


def whole_number(name: str, value: Any, least: int) -> int:
    """`value` as a plain int."""
    if not isinstance(value, Integral) or int(value) < least:
        raise BadData(f"{name} must be a whole number, {least} or more, but is {value!r}.")
    return int(value)


def optional_seed(seed: Any) -> int | None:
    return None if seed is None else whole_number("seed", seed, 0)
