"""Calls that tell the compiler how long a kernel's loops are. They change no result.

LLVM vectorises and unrolls every loop, and again in each kernel that it is inlined into. For a loop over a
few inputs that is slower to run, and it takes most of the time of compiling.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable


def _sets(attribute: str) -> Callable[[Callable[[], None]], Callable[[], None]]:
    """Make a call of the decorated function set an LLVM attribute of the calling kernel."""

    def lower(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    def register(hint: Callable[[], None]) -> Callable[[], None]:
        type_callable(hint)(lambda _: lambda: types.none)
        lower_builtin(hint)(lower)
        return hint

    return register


@_sets("optsize")
def short_loops() -> None:
    """Leave this kernel's loops as they are written."""


@_sets("noinline")
def long_loops() -> None:
    """Keep this kernel out of its callers, so that its loops are vectorised once, whatever theirs are."""
