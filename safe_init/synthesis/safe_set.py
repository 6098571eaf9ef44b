"""A safe set larger than the ellipsoid."""

from contextlib import suppress
from dataclasses import replace

from safe_init.certificate import Certificate
from safe_init.errors import NotCertifiable
from safe_init.filtering.frame import Frame
from safe_init.synthesis.chains import policy_invariant_polytope
from safe_init.synthesis.cutting import control_invariant_polytope
from safe_init.synthesis.volume import size


def enlarge(certificate: Certificate) -> Certificate:
    """The certificate with the largest polytope that verifies, or as it is where none is found."""
    if certificate.model.continuous:
        return certificate
    frame = Frame(certificate)
    found = [build(certificate, frame) for build in (control_invariant_polytope, policy_invariant_polytope)]
    for polytope in sorted(filter(None, found), key=lambda polytope: -size(polytope.H @ frame.T)):
        enlarged = replace(certificate, polytope=polytope)
        with suppress(NotCertifiable):
            enlarged.verify()
            return enlarged
    return certificate
