"""Batches of any shape as tables."""

import numpy as np

from safe_init._arrays import Array
from safe_init.errors import BadData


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
