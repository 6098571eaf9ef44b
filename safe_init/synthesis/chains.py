"""A polytope that u = Kx keeps invariant, in any number of states.

Each limit starts a chain of faces: the limit now, one step ahead, two steps ahead, and so on until the next
face cuts nothing off. A channel counts as a disturbance of the largest size that it has in the polytope.
"""

import daqp
import numpy as np

from safe_init._arrays import Array
from safe_init.certificate import Certificate
from safe_init.filtering.frame import Frame
from safe_init.filtering.safe_steps import action_limits, into_polytope, state_faces, with_room
from safe_init.polytope import Polytope
from safe_init.synthesis.volume import size

# How far each channel's argument may reach, in multiples of its reach in the ellipsoid. Less reach means a
# smaller disturbance, so the best of these is not always the first.
_ARGUMENT_REACHES = (np.inf, 2.0, 1.4, 1.0, 0.7)
_MOST_FACES = 4500
# Counted as matrix entries given to the solver, so that every machine finds the same set.
_WORK = 6e8
_ROOM = 1e-5
_INFEASIBLE = -1


def policy_invariant_polytope(certificate: Certificate, frame: Frame) -> Polytope | None:
    """The largest of a few such polytopes, or None if there is none that adds to the ellipsoid."""
    chains = _Chains(certificate, frame)
    best, best_size, tried = None, 1.0, None
    for reach in _ARGUMENT_REACHES:
        first, bounds = chains.bounded_arguments(reach)
        if tried is not None and np.allclose(bounds, tried, rtol=1e-2, atol=0):
            continue
        faces, tried = chains.closure(first, bounds), bounds
        if faces is None:
            continue
        if size(faces) > best_size:
            best, best_size = faces, size(faces)
        elif best is not None:
            break
    return None if best is None else Polytope(chains.without_redundant(best) @ chains.to_ball)


class _Chains:
    """Faces are held where the ellipsoid is the unit ball."""

    def __init__(self, certificate: Certificate, frame: Frame) -> None:
        self.certificate, self.frame, self.work = certificate, frame, _WORK
        self.to_ball = np.linalg.inv(frame.T)
        self.to_pair = np.vstack([frame.T, certificate.K @ frame.T])
        limits = with_room(action_limits(certificate.limits, frame), frame)
        policy = certificate.K @ frame.T
        self.limits = np.vstack(
            [
                state_faces(certificate.limits, frame) @ frame.T,
                limits.F @ self.to_pair / limits.f[:, None],
                policy / ((frame.u_high - certificate.u_eq) * (1 - _ROOM))[:, None],
                policy / ((frame.u_low - certificate.u_eq) * (1 - _ROOM))[:, None],
            ]
        )
        self.gains = [gain @ self.to_pair for gain in certificate.model.gains]

    def closure(self, faces: Array, bounds: Array) -> Array | None:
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
                if self._cuts_off(faces, face):
                    # A little deeper, so that a chain which only tends to a limit still ends.
                    faces = np.vstack([faces, face * (1 + _ROOM)])
            newest = faces[known:]
        return faces

    def bounded_arguments(self, reach: float) -> tuple[Array, Array]:
        """The first faces, and the most that each |φᵢ| can be within them."""
        arguments = np.vstack([np.empty((0, len(self.to_ball))), *self.gains])
        arguments = arguments[arguments.any(axis=1)]
        caps = arguments / (reach * np.linalg.norm(arguments, axis=1, keepdims=True))
        faces = self.without_redundant(np.vstack([self.limits, caps, -caps]))
        extents = [
            [max(self._support(faces, row), self._support(faces, -row)) for row in gain]
            for gain in self.gains
        ]
        return faces, np.array([np.linalg.norm(extent) for extent in extents])

    def _one_step_earlier(self, faces: Array, bounds: Array) -> Array | None:
        """The faces that a state must keep for the next one to keep `faces`."""
        H = faces @ self.to_ball
        rows = with_room(into_polytope(self.certificate, self.frame, H), self.frame)
        room = rows.f - np.abs(H @ self.certificate.model.G) @ bounds - _ROOM
        return rows.F @ self.to_pair / room[:, None] if (room > 0).all() else None

    def without_redundant(self, faces: Array) -> Array:
        kept = np.count_nonzero(faces, axis=1) > 0
        for i in np.flatnonzero(kept):
            kept[i] = False
            kept[i] = self._cuts_off(faces[kept], faces[i] / (1 + 1e-10))
        return faces[kept]

    def _cuts_off(self, faces: Array, face: Array) -> bool:
        """Whether some point of the polytope lies beyond `face`; also if the solver cannot tell."""
        self.work -= faces.size + 2000
        if not face.any():
            return False
        n, bounds = len(face), np.append(np.ones(len(faces)), -1)
        status = daqp.solve(np.eye(n), np.zeros(n), np.vstack([faces, -face]), bounds, primal_tol=1e-11)[2]
        return status != _INFEASIBLE

    def _support(self, faces: Array, direction: Array) -> float:
        """The largest value of direction · y in the polytope; infinite if the solver fails."""
        length = np.linalg.norm(direction)
        if not length:
            return 0.0
        y, _, status, _ = daqp.solve(None, -direction / length, faces, np.ones(len(faces)), primal_tol=1e-9)
        return float(direction @ y) if status > 0 else np.inf
