"""Import paths that stored files hold, and where each class is now.

An environment's spec, as in a Minari data set, names its wrappers by module. A saved agent pickles its
`state` function with all that it refers to, which may be a certificate.
"""

import pkgutil
import sys
from types import ModuleType
from typing import Any

_MOVED = {
    "safe_init.shield": {},
    "safe_init.shield.wrapper": {"Shield": "safe_init:Shield"},
    "safe_init.data.recorder": {"RecordArchive": "safe_init:RecordArchive"},
    "safe_init.constraints": {"Constraints": "safe_init:Constraints"},
    "safe_init.model": {"LureModel": "safe_init:LureModel"},
    "safe_init.prior": {"Prior": "safe_init:Prior"},
    "safe_init.polytope": {"Polytope": "safe_init.models.invariant_polytope:InvariantPolytope"},
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(_MOVED[self.__name__][name])


def register() -> None:
    """Make the stored paths importable. Nothing is loaded until a stored file asks for it."""
    sys.modules.update({path: _MovedModule(path) for path in _MOVED})
