"""What to do when no action is found that is certain to lead into the safe set."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from safe_init._arrays import Array
from safe_init.filtering.frame import Frame
from safe_init.filtering.programs import TOLERANCE, Programs
from safe_init.filtering.rows import Rows
from safe_init.filtering.safe_steps import action_limits, after_casts, with_limits
from safe_init.polytope import Polytope

if TYPE_CHECKING:
    from safe_init.certificate import Certificate


class Recovery:
    """The action that brings the worst next state nearest to the safe set, as a multiple of that set.

    It keeps the limits on the action alone, and those that mix in the state wherever some action can.
    """

    def __init__(self, certificate: Certificate, frame: Frame, successor: Rows) -> None:
        self.frame, self.K, self.n = frame, certificate.K, len(frame.T)
        # A face that no action can move must not hide the differences among the others.
        effect = successor.change(np.r_[np.zeros(self.n), frame.u_unit])
        successor = successor.only(effect >= 1e-6 * effect.max())
        limits = action_limits(certificate.limits, frame)
        self.alone = limits.only(np.count_nonzero(limits.F[:, : self.n], axis=1) == 0)
        mixed = action_limits(certificate.constraints.tightened(certificate.sensor_error), frame)
        choices = [with_limits(mixed, self.alone), self.alone] if len(mixed) else [self.alone]
        self.attempts = []
        for kept in choices:
            rows = with_limits(successor, after_casts(kept, frame).tightened(np.array(2 * TOLERANCE)))
            self.attempts.append((Programs(rows, frame), np.arange(len(rows)) < len(successor), kept))

    def action(self, x: Array) -> Array:
        x_eq, u_eq = np.split(self.frame.origin, [self.n])
        policy = u_eq + self.K @ (x - x_eq)
        for programs, soft, kept in self.attempts:
            answer = programs.deepest(x, policy, soft)
            if answer is not None:
                action = self.frame.snapped(answer.action)
                if np.isfinite(action).all() and (kept.levels_at([*x, *action]) <= 0).all():
                    return action
        push = np.clip(policy, self.frame.u_low, self.frame.u_high) - u_eq
        excess = (self.alone.F[:, self.n :] @ push / after_casts(self.alone, self.frame).f).max(initial=1)
        return self.frame.snapped(u_eq + push / excess)


def known_safe_action(polytope: Polytope, K: Array, T: Array, dx: Array) -> Array:
    """The action that the polytope's proof gives a state inside it, as a deviation.

    The safe pairs (x, u) are convex, so the weights that mix x from the vertices mix a safe u from theirs.
    """
    if polytope.vertices is None or polytope.actions is None:
        return K @ dx
    from scipy.optimize import nnls  # Slow to import, and seldom needed.

    corners = np.vstack([np.linalg.solve(T, polytope.vertices.T), np.ones(len(polytope.vertices))])
    weights, _ = nnls(corners, np.append(np.linalg.solve(T, dx), 1))
    return weights @ polytope.actions
