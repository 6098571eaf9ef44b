"""A safe set larger than the ellipsoid."""

from contextlib import suppress
from dataclasses import replace

from safe_init.certificate.proofs import verify
from safe_init.errors import NotCertifiable
from safe_init.filters.scaling import FilterScaling
from safe_init.models.core import Core
from safe_init.sets.polytope import size_with_unit_ball
from safe_init.synthesis.control_invariant_set import control_invariant_polytope
from safe_init.synthesis.maximal_admissible_set import policy_invariant_polytope


def enlarge(core: Core) -> Core:
    """The core with the largest polytope that verifies, or as it is where none is found."""
    if core.model.continuous:
        return core
    scaling = FilterScaling(core)
    found = [build(core, scaling) for build in (control_invariant_polytope, policy_invariant_polytope)]
    for polytope in sorted(
        filter(None, found), key=lambda polytope: -size_with_unit_ball(polytope.H @ scaling.T)
    ):
        enlarged = replace(core, polytope=polytope)
        with suppress(NotCertifiable):
            verify(enlarged)
            return enlarged
    return core
