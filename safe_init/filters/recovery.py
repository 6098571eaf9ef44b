"""What to do when no action is found that is certain to lead into the safe set."""

from __future__ import annotations

import numpy as np

from safe_init._util.arrays import Array
from safe_init.filters.action_qp import TOLERANCE, ActionQP
from safe_init.filters.conic import ConicConstraints
from safe_init.filters.safe_steps import action_limits, after_casts, with_limits
from safe_init.filters.scaling import FilterScaling
from safe_init.models.core import Core
from safe_init.models.invariant_polytope import InvariantPolytope


class Recovery:
    """The action that brings the worst next state nearest to the safe set, as a multiple of that set.

    It keeps the limits on the action alone, and those that mix in the state wherever some action can.
    """

    def __init__(self, core: Core, scaling: FilterScaling, successor: ConicConstraints) -> None:
        self.scaling, self.K, self.n = scaling, core.K, len(scaling.T)
        # A face that no action can move must not hide the differences among the others.
        effect = successor.change(np.r_[np.zeros(self.n), scaling.u_unit])
        successor = successor.only(effect >= 1e-6 * effect.max())
        limits = action_limits(core.limits, scaling)
        self.alone = limits.only(np.count_nonzero(limits.F[:, : self.n], axis=1) == 0)
        mixed = action_limits(core.constraints, scaling)
        choices = [with_limits(mixed, self.alone), self.alone] if len(mixed) else [self.alone]
        self.attempts = []
        for kept in choices:
            conic = with_limits(successor, after_casts(kept, scaling).tightened(np.array(2 * TOLERANCE)))
            self.attempts.append((ActionQP(conic, scaling), np.arange(len(conic)) < len(successor), kept))

    def action(self, x: Array) -> Array:
        x_eq, u_eq = np.split(self.scaling.origin, [self.n])
        policy = u_eq + self.K @ (x - x_eq)
        for qp, soft, kept in self.attempts:
            answer = qp.deepest(x, policy, soft)
            if answer is not None:
                action = self.scaling.snapped(answer.action)
                if np.isfinite(action).all() and (kept.levels_at([*x, *action]) <= 0).all():
                    return action
        push = np.clip(policy, self.scaling.u_low, self.scaling.u_high) - u_eq
        excess = (self.alone.F[:, self.n :] @ push / after_casts(self.alone, self.scaling).f).max(initial=1)
        return self.scaling.snapped(u_eq + push / excess)


def known_safe_action(polytope: InvariantPolytope, K: Array, T: Array, dx: Array) -> Array:
    """The action that the polytope's proof gives a state inside it, as a deviation.

    The safe pairs (x, u) are convex, so the weights that mix x from the vertices mix a safe u from theirs.
    """
    if polytope.vertices is None or polytope.actions is None:
        return K @ dx
    from scipy.optimize import nnls  # Slow to import, and seldom needed.

    corners = np.vstack([np.linalg.solve(T, polytope.vertices.T), np.ones(len(polytope.vertices))])
    weights, _ = nnls(corners, np.append(np.linalg.solve(T, dx), 1))
    return weights @ polytope.actions
