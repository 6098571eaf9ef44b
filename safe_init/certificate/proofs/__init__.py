"""The checkers of a certificate's proofs. They trust no solver, and share no code with synthesis."""

from collections.abc import Sequence

from safe_init.certificate.proofs.ellipsoid import verify_ellipsoid
from safe_init.certificate.proofs.polytope import verify_polytope
from safe_init.models.core import Core


def verify(core: Core, names: Sequence[str] = ()) -> None:
    """Raise `NotCertifiable` unless the model implies all that `core` claims. `names` are for the message."""
    names = names or core.model.default_names
    verify_ellipsoid(core, names)
    if core.polytope is not None:
        verify_polytope(core, core.polytope, names)
