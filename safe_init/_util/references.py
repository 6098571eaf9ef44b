"""Passing a named tuple to a kernel by its address.

Numba passes a tuple by value, with several words for each array in it. For one that holds a hundred arrays,
that makes calls slow, and compiling them far slower.
"""

from typing import Any

from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model


class _Reference(types.Type):
    def __init__(self, record: types.NamedTuple) -> None:
        self.record = record
        super().__init__(f"Reference({record})")


@register_model(_Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Reference) -> None:
        super().__init__(manager, kind, manager.lookup(kind.record).get_value_type().as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, kind: _Reference, name: str) -> Any:  # type: ignore[override]
        return kind.record[kind.record.fields.index(name)] if name in kind.record.fields else None


@lower_getattr_generic(_Reference)
def _load_field(context: Any, builder: Any, kind: _Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.record.fields.index(name)))


@intrinsic
def by_reference(typing_context: Any, record: Any) -> Any:
    """A stand-in for the tuple, with the same fields. It lives as long as the calling kernel does."""
    return _Reference(record)(record), lambda _, builder, __, values: cgutils.alloca_once_value(
        builder, values[0]
    )
