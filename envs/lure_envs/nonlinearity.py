"""Checks on a user's φ, made when the plant is declared so that no fault waits for the first step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lure_envs.checks import Array, finite
from safe_init import BadData

Nonlinearity = Callable[..., Any]


def one_for_each(phi: Nonlinearity | Sequence[Nonlinearity], channels: int) -> tuple[Nonlinearity, ...]:
    if callable(phi):
        return (phi,) * channels
    if not isinstance(phi, Sequence) or len(phi) != channels or not all(map(callable, phi)):
        raise BadData(f"phi must be a function, or a list of {channels}: one for each column of G.")
    return tuple(phi)


def check_channel(name: str, function: Nonlinearity, q: Array) -> None:
    """On these rows of q, φ must be finite and the same one by one as in a batch. At 0 it must be 0."""
    size = q.shape[1]
    q = np.vstack([np.zeros(size), q])
    rule = (
        f"{name} must take {size} argument(s), one for each row of its q, and work elementwise on both "
        "numbers and NumPy arrays (np.sin, not math.sin; np.where, not if)"
    )
    if isinstance(function, np.ufunc) and function.nin != size:  # It would take one more for its output.
        raise BadData(f"{rule}, but it takes {function.nin}.")
    try:
        returned = function(*q.T.copy()), [function(*row) for row in q]
    except (TypeError, ValueError, IndexError) as error:
        raise BadData(f"{rule}: {error}") from error
    batch, singly = (finite(f"{name}, sampled within the limits,", values) for values in returned)
    rounding = 1e-9 * np.abs(batch).max()
    if batch.shape != singly.shape or batch.shape != (len(q),) or np.abs(batch - singly).max() > rounding:
        raise BadData(f"{rule}, but it does not give the same one value for each q both ways.")
    if abs(batch[0]) > rounding:
        raise BadData(
            f"{name} is {batch[0]:g} at q = 0, so the plant does not rest at its operating point. "
            "q is a deviation from that point, and phi must be 0 there."
        )
