"""The safe set and its filter."""

from __future__ import annotations

from functools import cached_property
from math import hypot
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from safe_init._arrays import Array, Mask, points
from safe_init.errors import BadData
from safe_init.filtering.batches import are_few, as_rows
from safe_init.filtering.frame import Frame
from safe_init.filtering.many_inputs import Projection
from safe_init.filtering.one_input import Interval, Newton
from safe_init.filtering.programs import Programs
from safe_init.filtering.recovery import Recovery, known_safe_action
from safe_init.filtering.rows import Rows
from safe_init.filtering.safe_steps import (
    action_limits,
    after_casts,
    into_ellipsoid,
    into_polytope,
    state_limits,
    with_limits,
)

if TYPE_CHECKING:
    from safe_init.certificate import Certificate

# Below this nothing overflows.
_TAME = 1e100
# In state boxes. Further out, the way back depends only on the direction.
_FURTHEST = 1e3


class Piece:
    """One convex part of the safe set, with the steps that lead into it."""

    def __init__(self, certificate: Certificate, frame: Frame, successor: Rows) -> None:
        self.successor, self.frame = successor, frame
        self.rows = with_limits(successor, action_limits(certificate.limits, frame))
        admissible = after_casts(with_limits(self.rows, state_limits(certificate.limits, frame)), frame)
        flat = admissible.flattened(certificate.model.n_states)
        one_input = Newton if flat.stacked[:, -1].any() else Interval
        method = one_input if certificate.model.n_inputs == 1 else Projection
        self.solver = method(flat, frame)

    def safest(self, x: Array, known: Array) -> Array:
        """A safe action that float32 holds, if there is one to be found; otherwise `known`, which is safe."""
        action = self.frame.snapped(known)
        if self.rows.levels_at([*x, *action]).max() <= 0:
            return action
        answer = Programs(self.rows, self.frame).deepest(x, known, np.ones(len(self.rows), bool))
        if answer is not None:
            action = self.frame.snapped(answer.action)
            if self.rows.levels_at([*x, *action]).max() <= 0:
                return action
        boxed = np.clip(known, self.frame.u_low, self.frame.u_high)
        return np.where(np.abs(boxed - known) <= self.frame.grid, boxed, known)


class ActionFilter:
    """The safe set is the certificate's polytope together with its ellipsoid; each is invariant by itself."""

    def __init__(self, certificate: Certificate) -> None:
        if certificate.model.continuous:
            raise BadData(
                "A continuous-time certificate has no filter, since it says nothing of an action held for a "
                "step. Design from a discrete-time model, or certify from an archive."
            )
        self.certificate, self.frame = certificate, Frame(certificate)
        self.n, self.m = certificate.model.B.shape
        self.single_shapes = (self.n,), (self.m,)
        polytope = certificate.polytope
        self.faces = self.polytope = self.ellipsoid = None
        if polytope is not None:
            H = polytope.H
            self.faces = Rows(H, np.empty((len(H), 0)), np.ones(len(H)), [], certificate.x_eq)
            self.polytope = Piece(certificate, self.frame, into_polytope(certificate, self.frame, H))
        if polytope is None or np.linalg.norm(polytope.H @ self.frame.T, axis=1).max() > 1:
            self.ellipsoid = Piece(certificate, self.frame, into_ellipsoid(certificate, self.frame))
        self.pieces = [piece for piece in (self.polytope, self.ellipsoid) if piece is not None]
        self.is_union = len(self.pieces) > 1
        self.nearest_one = self.pieces[0].solver.nearest_one

    def contains(self, x: ArrayLike) -> Mask:
        x = points("x", x, self.n)
        if x.ndim == 1 and self.faces is not None and hypot(*(state := x.tolist())) < _TAME:
            levels = self.faces.levels_at(state)
            inside = levels[levels.argmax()] <= 0
            return inside if inside or not self.is_union else self.certificate.in_ellipsoid(x)
        if are_few(x):
            return np.array([self.contains(state) for state in x])
        with np.errstate(all="ignore"):
            inside = self.certificate.in_ellipsoid(x)
            if self.faces is not None:
                inside = inside | (self.faces.highest(x.reshape(-1, self.n)) <= 0).reshape(x.shape[:-1])
        return inside

    def filter(self, x: ArrayLike, u: ArrayLike) -> Array:
        x, u = points("x", x, self.n), points("u", u, self.m)
        if (x.shape, u.shape) == self.single_shapes:
            state, proposal = x.tolist(), u.tolist()
            if hypot(*state, *proposal) < _TAME:
                action = self.nearest_one(state, proposal)
                if action is not None and not (self.is_union and self._may_be_nearer(x, proposal, action)):
                    return action
        elif are_few(x, u):
            return np.array([self.filter(*pair) for pair in zip(x, u, strict=True)])
        shape, (x, u) = as_rows(x=x, u=u)
        return self._filter_batch(x, u).reshape(*shape, self.m)

    def _may_be_nearer(self, x: Array, proposal: list[float], action: Array) -> bool:
        if action.tolist() == proposal:
            return False
        dx = x - self.certificate.x_eq
        return self.certificate.P.dot(dx).dot(dx) <= 1

    def _filter_batch(self, x: Array, u: Array) -> Array:
        if not (np.abs(x - self.certificate.x_eq) <= _FURTHEST * self.frame.x_reach).all():
            # Without a state, nothing says that the proposal is safe.
            u = np.where(np.isnan(x).any(axis=1, keepdims=True), np.nan, u)
            x = self._within_reach(x)
        if not (np.abs(u) < _TAME).all():
            u = np.where(np.isnan(u), self.certificate.policy(x), np.clip(u, -_TAME, _TAME))
        actions = self.pieces[0].solver.nearest(x, u)
        if self.is_union:
            (both,) = np.nonzero(self.certificate.in_ellipsoid(x) & (actions != u).any(axis=1))
            first, second = actions[both], self.pieces[1].solver.nearest(x[both], u[both])
            # The difference of the squared distances, in a form that a huge proposal does not swamp.
            nearer = ((second - first) * (second + first - 2 * u[both])).sum(axis=1) < 0
            actions[both] = np.where((nearer | np.isnan(first[:, 0]))[:, None], second, first)
        for i in np.flatnonzero(np.isnan(actions[:, 0])):
            actions[i] = self._fall_back(x[i])
        return actions

    def _within_reach(self, x: Array) -> Array:
        x_eq, furthest = self.certificate.x_eq, _FURTHEST * self.frame.x_reach
        dx = np.clip(np.nan_to_num(x - x_eq), -_TAME, _TAME)
        excess = np.abs(dx / furthest).max(axis=1, keepdims=True)
        return np.where((excess > 1) | np.isnan(x), x_eq + dx / np.maximum(excess, 1), x)

    def _fall_back(self, x: Array) -> Array:
        certificate = self.certificate
        polytope, dx = certificate.polytope, x - certificate.x_eq
        if polytope is not None and (polytope.H @ dx).max() <= 1 + 1e-12:
            known = certificate.u_eq + known_safe_action(polytope, certificate.K, self.frame.T, dx)
            return self.pieces[0].safest(x, known)
        if certificate.in_ellipsoid(x):
            return self.pieces[-1].safest(x, certificate.policy(x))
        return self._recovery.action(x)

    @cached_property
    def _recovery(self) -> Recovery:
        return Recovery(self.certificate, self.frame, self.pieces[0].successor)
