"""One public wrapper class for three kinds of environment, in a way that users can subclass.

Gymnasium's `Wrapper`, its `VectorWrapper` and SB3's `VecEnvWrapper` are unrelated base classes. So a wrapper
such as `Shield` has a *form* for each, and inherits from that for a single environment. Around another kind,
the instance moves to a class with the other form in that place of its method resolution order:

    MyShield → Shield → SingleShield → gym.Wrapper        around an environment
    MyShield → Shield → VectorShield → VectorWrapper      around a vector environment

The subclass keeps its methods, `super()` reaches the right form, and `isinstance` is true to both.
"""

from abc import ABCMeta
from functools import cache
from typing import Any

import gymnasium as gym

from safe_init.errors import BadData


def take_form(wrapper: Any, public: type, form: type) -> None:
    """Move `wrapper`, an instance of `public` that is being initialised, from its single form to `form`."""
    cls = vars(type(wrapper)).get("_recipe", [type(wrapper)])[0]
    wrapper.__class__ = _with_form(cls, public, form)


class _Reordered(ABCMeta):
    """The metaclass of a class that states its method resolution order in `_order`."""

    def mro(cls) -> list[type]:
        return [cls, *vars(cls)["_order"]]


@cache
def _with_form(cls: type, public: type, form: type) -> type:
    single = public.__bases__[0]
    for base in cls.__mro__:
        if issubclass(base, gym.Env) and not issubclass(base, public) and base not in single.__mro__:
            raise BadData(
                f"{cls.__name__} also extends {base.__name__}, which wraps one environment and not a vector "
                f"of them. Apply {cls.__name__} to each copy."
            )
    position = cls.__mro__.index(single)
    before, after = cls.__mro__[:position], cls.__mro__[position:]
    mixins = [base for base in after if not issubclass(base, gym.Env) and base not in form.__mro__]
    # A form may need a class in front of the user's, to make sure that an override is called.
    front = form.front_classes(cls, public) if hasattr(form, "front_classes") else ()
    namespace = {
        "__module__": cls.__module__,
        "__doc__": cls.__doc__,
        "__reduce_ex__": _reduce,
        "_recipe": (cls, public, form),
        "_order": (*front, *before, *form.__mro__[:-1], *mixins, object),
    }
    return _Reordered(cls.__name__, (cls, form), namespace)


def _reduce(wrapper: Any, protocol: int) -> tuple[Any, ...]:
    """Pickle cannot find such a class by its name, so it stores the recipe."""
    return _blank, wrapper._recipe, wrapper.__getstate__()


def _blank(cls: type, public: type, form: type) -> Any:
    return object.__new__(_with_form(cls, public, form))
