"""A polytope that u = Kx keeps invariant, in any number of states.

It is the maximal output admissible set of Gilbert and Tan, made robust. Each face h·x ≤ 1 demands another,

    h (A + B K) x ≤ 1 − (the most that φ and w add to h·x⁺),

until every new face is redundant. A channel counts as a disturbance of its largest size in the polytope.
"""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.filters.safe_steps import action_limits, into_polytope, state_faces, with_room
from safe_init.filters.scaling import FilterScaling
from safe_init.models.core import Core
from safe_init.models.invariant_polytope import InvariantPolytope
from safe_init.sets.polytope import cuts_off, remove_redundant, size_with_unit_ball, support

# How far each channel's argument may reach, in multiples of its reach in the ellipsoid. Less reach means a
# smaller disturbance, so the best of these is not always the first.
_ARGUMENT_REACHES = (np.inf, 2.0, 1.4, 1.0, 0.7)
# Below the most that the proof's checker takes.
_MOST_FACES = 4500
# Counted as matrix entries given to the solver, so that every machine finds the same set.
_WORK = 6e8
# Taken off each face, so that the proof holds despite the solver's tolerance.
_MARGIN = 1e-5


def policy_invariant_polytope(core: Core, scaling: FilterScaling) -> InvariantPolytope | None:
    """The largest of a few such polytopes, or None if there is none that adds to the ellipsoid."""
    propagation = _ConstraintPropagation(core, scaling)
    best, best_size, tried = None, 1.0, None
    for reach in _ARGUMENT_REACHES:
        first, bounds = propagation.bounded_arguments(reach)
        if tried is not None and np.allclose(bounds, tried, rtol=1e-2, atol=0):
            continue
        faces, tried = propagation.propagate(first, bounds), bounds
        if faces is None:
            continue
        if size_with_unit_ball(faces) > best_size:
            best, best_size = faces, size_with_unit_ball(faces)
        elif best is not None:
            break
    return None if best is None else InvariantPolytope(_irredundant(best) @ propagation.to_ball)


class _ConstraintPropagation:
    """Faces are held where the ellipsoid is the unit ball."""

    def __init__(self, core: Core, scaling: FilterScaling) -> None:
        self.core, self.scaling, self.work = core, scaling, _WORK
        self.to_ball = np.linalg.inv(scaling.T)
        self.to_pair = np.vstack([scaling.T, core.K @ scaling.T])
        limits = with_room(action_limits(core.limits, scaling), scaling)
        policy = core.K @ scaling.T
        self.limits = np.vstack(
            [
                state_faces(core.limits, scaling) @ scaling.T,
                limits.F @ self.to_pair / limits.f[:, None],
                policy / ((scaling.u_high - core.u_eq) * (1 - _MARGIN))[:, None],
                policy / ((scaling.u_low - core.u_eq) * (1 - _MARGIN))[:, None],
            ]
        )
        self.gains = [gain @ self.to_pair for gain in core.model.gains]

    def propagate(self, faces: Array, bounds: Array) -> Array | None:
        """The faces, with all that they lead to; None if that leaves nothing, or costs too much."""
        newest = faces
        while len(newest):
            earlier = self._one_step_earlier(newest, bounds)
            if earlier is None:
                return None
            known = len(faces)
            for face in earlier:
                if len(faces) > _MOST_FACES or self.work < 0:
                    return None
                self.work -= faces.size + 2000
                if cuts_off(faces, np.ones(len(faces)), face, 1.0):
                    # A little deeper, so that a sequence which only tends to a limit still ends.
                    faces = np.vstack([faces, face * (1 + _MARGIN)])
            newest = faces[known:]
        return faces

    def bounded_arguments(self, reach: float) -> tuple[Array, Array]:
        """The first faces, and the most that each |φᵢ| can be within them."""
        arguments = np.vstack([np.empty((0, len(self.to_ball))), *self.gains])
        arguments = arguments[arguments.any(axis=1)]
        caps = arguments / (reach * np.linalg.norm(arguments, axis=1, keepdims=True))
        faces = _irredundant(np.vstack([self.limits, caps, -caps]))
        ones = np.ones(len(faces))
        extents = [
            [max(support(faces, ones, entry), support(faces, ones, -entry)) for entry in gain]
            for gain in self.gains
        ]
        return faces, np.array([np.linalg.norm(extent) for extent in extents])

    def _one_step_earlier(self, faces: Array, bounds: Array) -> Array | None:
        """The faces that a state must keep for the next one to keep `faces`."""
        H = faces @ self.to_ball
        conic = with_room(into_polytope(self.core, self.scaling, H), self.scaling)
        room = conic.f - np.abs(H @ self.core.model.G) @ bounds - _MARGIN
        return conic.F @ self.to_pair / room[:, None] if (room > 0).all() else None


def _irredundant(faces: Array) -> Array:
    return remove_redundant(faces, np.ones(len(faces)))[0]
