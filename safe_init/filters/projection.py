"""The safe set and its filter, which projects a proposal onto the safe actions:

    minimise ‖u − proposal‖²  subject to  (x, u) within the limits,  x⁺ in the safe set for every φ and w.

Where no solver's answer passes the check, the action comes from the certificate's proof. Outside the safe set
it comes from `Recovery`.
"""

from __future__ import annotations

from functools import cached_property
from math import hypot

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, Mask, points
from safe_init.errors import BadData
from safe_init.filters.action_qp import ActionQP
from safe_init.filters.batches import are_few, as_rows
from safe_init.filters.conic import ConicConstraints
from safe_init.filters.many_inputs import QPProjection
from safe_init.filters.one_input import IntervalProjection, NewtonProjection
from safe_init.filters.recovery import Recovery, known_safe_action
from safe_init.filters.safe_steps import (
    action_limits,
    after_casts,
    into_ellipsoid,
    into_polytope,
    state_limits,
    with_limits,
)
from safe_init.filters.scaling import FilterScaling
from safe_init.models.core import Core

# Below this nothing overflows.
_OVERFLOW_GUARD = 1e100
# In state boxes. Further out, the way back depends only on the direction.
_FURTHEST = 1e3


class ConvexPart:
    """One convex part of the safe set, with the steps that lead into it."""

    def __init__(self, core: Core, scaling: FilterScaling, successor: ConicConstraints) -> None:
        self.successor, self.scaling = successor, scaling
        self.conic = with_limits(successor, action_limits(core.limits, scaling))
        admissible = after_casts(with_limits(self.conic, state_limits(core.limits, scaling)), scaling)
        flat = admissible.flattened(core.model.n_states)
        one_input = NewtonProjection if flat.stacked[:, -1].any() else IntervalProjection
        method = one_input if core.model.n_inputs == 1 else QPProjection
        self.solver = method(flat, scaling)

    def verified_action(self, x: Array, known: Array) -> Array:
        """A safe action that float32 holds, if there is one to be found; otherwise `known`, which is safe."""
        action = self.scaling.snapped(known)
        if self.conic.levels_at([*x, *action]).max() <= 0:
            return action
        answer = ActionQP(self.conic, self.scaling).deepest(x, known, np.ones(len(self.conic), bool))
        if answer is not None:
            action = self.scaling.snapped(answer.action)
            if self.conic.levels_at([*x, *action]).max() <= 0:
                return action
        boxed = np.clip(known, self.scaling.u_low, self.scaling.u_high)
        return np.where(np.abs(boxed - known) <= self.scaling.grid, boxed, known)


class SafeSetProjection:
    """The safe set is the certificate's polytope together with its ellipsoid; each is invariant by itself."""

    def __init__(self, core: Core) -> None:
        if core.model.continuous:
            raise BadData(
                "A continuous-time certificate has no filter, since it says nothing of an action held for a "
                "step. Design from a discrete-time model, or certify from an archive."
            )
        self.core, self.scaling = core, FilterScaling(core)
        self.n, self.m = core.model.B.shape
        self.single_shapes = (self.n,), (self.m,)
        polytope = core.polytope
        self.faces = self.polytope = self.ellipsoid = None
        if polytope is not None:
            H = polytope.H
            self.faces = ConicConstraints(H, np.empty((len(H), 0)), np.ones(len(H)), [], core.x_eq)
            self.polytope = ConvexPart(core, self.scaling, into_polytope(core, self.scaling, H))
        if polytope is None or np.linalg.norm(polytope.H @ self.scaling.T, axis=1).max() > 1:
            self.ellipsoid = ConvexPart(core, self.scaling, into_ellipsoid(core, self.scaling))
        self.parts = [part for part in (self.polytope, self.ellipsoid) if part is not None]
        self.is_union = len(self.parts) > 1
        self.nearest_one = self.parts[0].solver.nearest_one

    def contains(self, x: ArrayLike) -> Mask:
        """For one state or a batch, whether it is in the safe set."""
        x = points("x", x, self.n)
        if x.ndim == 1 and self.faces is not None and hypot(*(state := x.tolist())) < _OVERFLOW_GUARD:
            levels = self.faces.levels_at(state)
            inside = levels[levels.argmax()] <= 0
            return inside if inside or not self.is_union else self.core.in_ellipsoid(x)
        if are_few(x):
            return np.array([self.contains(state) for state in x])
        with np.errstate(all="ignore"):
            inside = self.core.in_ellipsoid(x)
            if self.faces is not None:
                inside = inside | (self.faces.highest(x.reshape(-1, self.n)) <= 0).reshape(x.shape[:-1])
        return inside

    def filter(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The safe action nearest to u, for one pair or a batch. `Certificate.filter` lists the cases."""
        x, u = points("x", x, self.n), points("u", u, self.m)
        if (x.shape, u.shape) == self.single_shapes:
            state, proposal = x.tolist(), u.tolist()
            if hypot(*state, *proposal) < _OVERFLOW_GUARD:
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
        dx = x - self.core.x_eq
        return self.core.P.dot(dx).dot(dx) <= 1

    def _filter_batch(self, x: Array, u: Array) -> Array:
        if not (np.abs(x - self.core.x_eq) <= _FURTHEST * self.scaling.x_reach).all():
            # Without a state, nothing says that the proposal is safe.
            u = np.where(np.isnan(x).any(axis=1, keepdims=True), np.nan, u)
            x = self._within_reach(x)
        if not (np.abs(u) < _OVERFLOW_GUARD).all():
            u = np.where(np.isnan(u), self.core.policy(x), np.clip(u, -_OVERFLOW_GUARD, _OVERFLOW_GUARD))
        actions = self.parts[0].solver.nearest(x, u)
        if self.is_union:
            (both,) = np.nonzero(self.core.in_ellipsoid(x) & (actions != u).any(axis=1))
            first, second = actions[both], self.parts[1].solver.nearest(x[both], u[both])
            # The difference of the squared distances, in a form that a huge proposal does not swamp.
            nearer = ((second - first) * (second + first - 2 * u[both])).sum(axis=1) < 0
            actions[both] = np.where((nearer | np.isnan(first[:, 0]))[:, None], second, first)
        for i in np.flatnonzero(np.isnan(actions[:, 0])):
            actions[i] = self._fall_back(x[i])
        return actions

    def _within_reach(self, x: Array) -> Array:
        x_eq, furthest = self.core.x_eq, _FURTHEST * self.scaling.x_reach
        dx = np.clip(np.nan_to_num(x - x_eq), -_OVERFLOW_GUARD, _OVERFLOW_GUARD)
        excess = np.abs(dx / furthest).max(axis=1, keepdims=True)
        return np.where((excess > 1) | np.isnan(x), x_eq + dx / np.maximum(excess, 1), x)

    def _fall_back(self, x: Array) -> Array:
        """The action at a state for which the projection found none."""
        core = self.core
        polytope, dx = core.polytope, x - core.x_eq
        if polytope is not None and (polytope.H @ dx).max() <= 1 + 1e-12:
            known = known_safe_action(polytope, core.K, self.scaling.T, dx)
            if known is not None:
                return self.parts[0].verified_action(x, core.u_eq + known)
        if core.in_ellipsoid(x):
            return self.parts[-1].verified_action(x, core.policy(x))
        return self.recovery.action(x)

    @cached_property
    def recovery(self) -> Recovery:
        return Recovery(self.core, self.scaling, self.parts[0].successor)
