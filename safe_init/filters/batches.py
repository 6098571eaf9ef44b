"""Batches of any shape as tables."""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.errors import BadData


def broadcast(**batches: Array) -> list[Array]:
    """The batches, with one shape before their last axes."""
    shapes = {batch.shape[:-1] for batch in batches.values()}
    if len(shapes) == 1:
        return list(batches.values())
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError as error:
        given = ", ".join(f"{name} has shape {batch.shape}" for name, batch in batches.items())
        raise BadData(f"The batches do not match: {given}.") from error
    return [np.broadcast_to(batch, (*shape, batch.shape[-1])) for batch in batches.values()]


def as_rows(**batches: Array) -> tuple[tuple[int, ...], list[Array]]:
    """The shape that the batches share before their last axes, and each with one vector to a row."""
    alike = broadcast(**batches)
    return alike[0].shape[:-1], [batch.reshape(-1, batch.shape[-1]) for batch in alike]
