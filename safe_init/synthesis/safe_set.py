"""A safe set larger than the ellipsoid."""

from dataclasses import replace

from safe_init.certificate import Certificate
from safe_init.errors import NotCertifiable
from safe_init.filtering.frame import Frame
from safe_init.synthesis.chains import policy_invariant_polytope
from safe_init.synthesis.cutting import control_invariant_polytope


def enlarge(certificate: Certificate) -> Certificate:
    """The certificate with a verified polytope, or as it is where none is found."""
    if certificate.model.continuous:
        return certificate
    frame = Frame(certificate)
    for build in (control_invariant_polytope, policy_invariant_polytope):
        polytope = build(certificate, frame)
        if polytope is not None:
            enlarged = replace(certificate, polytope=polytope)
            try:
                enlarged.verify()
            except NotCertifiable:
                continue
            return enlarged
    return certificate
