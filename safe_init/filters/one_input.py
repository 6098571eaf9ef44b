"""The nearest safe action when there is one input, so that the safe actions are an interval.

A corrected action is moved inwards to the grid of `FilterScaling`, so float32 holds it and it passes the
filter.
"""

from math import nan

import numpy as np

from safe_init._util.arrays import Array
from safe_init._util.kernels import entry_point, kernel
from safe_init.filters.conic import ConicConstraints
from safe_init.filters.levels import OVERFLOW_GUARD, are_kept, argument, evaluate, load, most_broken
from safe_init.filters.loop_hints import long_loops
from safe_init.filters.scaling import FilterScaling
from safe_init.filters.solver import Solver
from safe_init.filters.workspace import Workspace

# An inequality whose level moves by less than this over the whole action box does not depend on the action.
_NO_EFFECT = 1e-9
# In steps of the grid: keeps a corrected action clear of the boundary, whatever the order of a sum.
_CLEARANCE = 1e-3
# More would settle a nearly tangent case, which otherwise goes to the fallback action.
_NEWTON_STEPS = 40


@entry_point
def _project_on_interval(
    x: Array,
    u: Array,
    low: float,
    high: float,
    grid: float,
    side: Array,
    table: Array,
    arguments: Array,
    features: Array,
    scratch: Array,
) -> int:
    of_state, levels, missed = scratch[0], scratch[1], 0
    for row in range(len(u)):
        action, is_safe = min(max(u[row], low), high), False
        if load(x, row, arguments.shape[1] - 2, features) and abs(u[row]) < OVERFLOW_GUARD:
            evaluate(table, arguments, features, of_state)
            is_safe = _passes(of_state, side, action, levels)
            if not is_safe:
                worst = most_broken(levels)
                action = _inwards(-side[worst] * of_state[worst], side[worst], grid)
                is_safe = low <= action <= high and _passes(of_state, side, action, levels)
        u[row] = action if is_safe else nan
        missed += not is_safe
    return missed


@entry_point
def _project_by_newton(
    x: Array,
    u: Array,
    low: float,
    high: float,
    grid: float,
    table: Array,
    arguments: Array,
    features: Array,
    levels: Array,
) -> int:
    n, missed = arguments.shape[1] - 3, 0
    for row in range(len(u)):
        is_moderate = load(x, row, n, features) and abs(u[row]) < OVERFLOW_GUARD
        action, direction, is_safe = min(max(u[row], low), high), 0.0, False
        for _ in range(_NEWTON_STEPS):
            features[n] = action
            evaluate(table, arguments, features, levels)
            is_safe = is_moderate and are_kept(levels)
            if is_safe or not is_moderate:
                break
            worst = most_broken(levels)
            slope = table[n, worst]
            for i in range(len(arguments)):
                norm = n + 2 + int(arguments[i, n + 2])
                if features[norm] > 0:
                    slope += (
                        table[norm, worst]
                        * argument(arguments, i, features)
                        * arguments[i, n]
                        / features[norm]
                    )
            action = _inwards(action - levels[worst] / slope, slope, grid)
            if slope * direction < 0 or not low <= action <= high:
                break
            direction = slope
        u[row] = action if is_safe else nan
        missed += not is_safe
    return missed


@kernel
def _passes(of_state: Array, side: Array, action: float, levels: Array) -> bool:
    long_loops()
    for j in range(len(levels)):
        levels[j] = of_state[j] + side[j] * action
    return are_kept(levels)


@kernel
def _inwards(end: float, outwards: float, grid: float) -> float:
    """The nearest action on the grid within an end of the interval. The sign of `outwards` says which end."""
    return (np.floor(end / grid - _CLEARANCE) if outwards > 0 else np.ceil(end / grid + _CLEARANCE)) * grid


class IntervalProjection(Solver):
    """The closed form, where no norm depends on u: each inequality then bounds u from one side."""

    project = staticmethod(_project_on_interval)

    def __init__(self, conic: ConicConstraints, scaling: FilterScaling) -> None:
        low, high = scaling.u_low.item(), scaling.u_high.item()
        slope, u_eq = conic.F[:, -1], conic.origin[-1]
        effect = np.abs(slope) * (high - low)
        side = np.where(effect > _NO_EFFECT, np.sign(slope), 0)
        conic = conic.tightened(np.where(side == 0, effect, 0)).divided(np.where(side == 0, 1, np.abs(slope)))
        # Now each reads side × u + level(x) ≤ 0.
        gains = [gain[:, :-1] for gain in conic.gains]
        of_state = ConicConstraints(conic.F[:, :-1], conic.W, conic.f + side * u_eq, gains, conic.origin[:-1])
        side = of_state.padded(side, 0)
        scratch = np.zeros(len(of_state.tables[0])), np.zeros((2, len(side)))
        self.workspace = Workspace(low, high, scaling.grid.item(), side, *of_state.tables, *scratch)


class NewtonProjection(Solver):
    """Newton's method on the highest level. That is convex in u, so no step passes the interval's end."""

    project = staticmethod(_project_by_newton)

    def __init__(self, conic: ConicConstraints, scaling: FilterScaling) -> None:
        # In units of the action's effect on each, the highest level is nearly always the one that binds.
        conic = conic.divided(conic.change(np.r_[np.zeros(len(scaling.T)), scaling.u_unit]) + _NO_EFFECT)
        box = scaling.u_low.item(), scaling.u_high.item(), scaling.grid.item()
        self.workspace = Workspace(*box, *conic.tables, *map(np.zeros, conic.tables[0].shape))
