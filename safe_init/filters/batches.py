"""Batches of any shape as tables."""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.errors import BadData

# Up to this many rows, a loop over single vectors beats the fixed cost of NumPy's batch operations.
_FEW_ROWS = 8


def are_few(first: Array, *others: Array) -> bool:
    """Whether these are tables with the same few rows."""
    rows = first.shape[:-1]
    return len(rows) == 1 and 0 < rows[0] <= _FEW_ROWS and all(other.shape[:-1] == rows for other in others)


def as_rows(**batches: Array) -> tuple[tuple[int, ...], list[Array]]:
    """The shape that the batches share before their last axes, and each with one vector to a row."""
    try:
        shape = np.broadcast_shapes(*(batch.shape[:-1] for batch in batches.values()))
    except ValueError as error:
        shapes = ", ".join(f"{name} has shape {batch.shape}" for name, batch in batches.items())
        raise BadData(f"The batches do not match: {shapes}.") from error
    return shape, [
        np.broadcast_to(batch, (*shape, batch.shape[-1])).reshape(-1, batch.shape[-1])
        for batch in batches.values()
    ]
