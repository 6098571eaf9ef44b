"""The arguments that a kernel takes at every call: its tables, and its scratch arrays."""

import threading
from typing import Any

import numpy as np

# In bytes. A vector load that straddles two cache lines takes twice as long.
CACHE_LINE = 64


class Workspace(threading.local):
    """Holds `arguments`, with each array among them copied for each thread, to the start of a cache line.

    So a call allocates nothing, and threads may share a filter.
    """

    def __init__(self, *given: Any) -> None:
        self._given = given
        self.arguments: tuple[Any, ...] = tuple(
            _aligned(each) if isinstance(each, np.ndarray) else each for each in given
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, self._given


def _aligned(array: np.ndarray) -> np.ndarray:
    memory = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, offset=-memory.ctypes.data % CACHE_LINE)
    copy[...] = array
    return copy
