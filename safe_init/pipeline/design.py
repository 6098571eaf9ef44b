"""`design`: from a model that is already known to a certificate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, numbers, share, show, vector
from safe_init.certificate import Certificate
from safe_init.errors import BadData
from safe_init.models.lags import Lags
from safe_init.models.lure import LureModel
from safe_init.sets.constraints import Constraints
from safe_init.synthesis import safe_set
from safe_init.synthesis.decay_rate import DecayRateSearch
from safe_init.synthesis.diagnosis import diagnose

# One solve takes minutes and gigabytes from about here on.
MAX_STATES = 40
MAX_INPUTS = 20


def design(
    model: LureModel,
    constraints: Constraints,
    *,
    alpha: float | None = None,
    rate_limit: ArrayLike | None = None,
    enlarge: bool = True,
    solver_options: Mapping[str, Any] | None = None,
) -> Certificate:
    """The policy with the largest invariant ellipsoid inside the constraints (Theorem 3), checked.

    Args:
        model: the plant, with bounds on its nonlinearity and its disturbance.
        constraints: the limits on states and actions.
        alpha: V shrinks by α² a step; for a continuous model, the state decays at α per second. By default,
            the fastest rate that keeps about 90% of the largest ellipsoid's volume.
        rate_limit: the most that each action may change in one step. The certificate then has memory.
        enlarge: whether to look for a safe set larger than the ellipsoid.
        solver_options: settings for Clarabel, such as `max_iter`.

    Returns:
        A certificate that holds for every plant that fits the model.

    Raises:
        BadData: the sizes disagree, or the operating point is not strictly inside the constraints.
        NotCertifiable: no such policy exists; the message says what would make one possible.
        SolverFailed: the solver gave no answer that passes the check.

    Example:
        >>> unstable = si.LureModel(A=1.1, B=0.5, G=1, Cq=1, lipschitz=0.05)
        >>> designed = si.design(unstable, si.Constraints.box(-1, 1, -1, 1), alpha=0.9)
        >>> bool(abs(1.1 + 0.5 * designed.K[0, 0]) + 0.05 <= 0.9)
        True
    """
    n, m = model.B.shape
    require_supported_size(n, m)
    constraints.require_sizes(n, m, "the model")
    if constraints.zones:
        raise BadData(
            "design makes one convex safe set, which cannot go round a keep-out zone. Simulate the model, "
            "and pass those steps to certify; or leave the zone out with a linear limit."
        )
    if not len(model.within_region(constraints).b):
        raise BadData("The constraints limit nothing: give at least one finite limit.")
    names = model.default_names
    model.within_region(constraints).require_inside(model.x_eq, model.u_eq, names)
    if alpha is not None:
        alpha = _decay_rate(alpha) if model.continuous else share("alpha", alpha)

    limits, memory, names = constraints, None, names[:n]
    if np.isfinite(changes := checked_rate_limit(rate_limit, m)).any():
        if model.continuous:
            raise BadData("A rate_limit is a change in one step, so it needs a model in discrete time.")
        memory = (lags := Lags.none(n, m)).memory(changes)
        names = memory.names(names, model.default_names[n:])
        model, limits = lags.lifted(model, memory), memory.extend_constraints(constraints)
    ellipsoids = DecayRateSearch(model, limits, solver_options=solver_options)
    core = ellipsoids.fastest_large() if alpha is None else ellipsoids.at(alpha)
    if core is None:
        raise diagnose(ellipsoids, alpha, names).error
    return Certificate.from_core(safe_set.enlarge(core) if enlarge else core, constraints, memory=memory)


def checked_rate_limit(rate_limit: ArrayLike | None, n_inputs: int) -> Array:
    """A positive bound for each input, which is infinite where there is none."""
    changes = vector("rate_limit", np.inf if rate_limit is None else rate_limit, n_inputs, infinite=True)
    if not (changes > 0).all():
        raise BadData(f"rate_limit must be positive, but is {show(changes)}.")
    return changes


def require_supported_size(n_states: int, n_inputs: int) -> None:
    """Raise if a plant has more states or inputs than the solver can handle."""
    if n_states > MAX_STATES or n_inputs > MAX_INPUTS:
        raise BadData(
            f"{n_states} states and {n_inputs} inputs are past the limit of {MAX_STATES} states and "
            f"{MAX_INPUTS} inputs."
        )


def _decay_rate(alpha: float) -> float:
    rate = numbers("alpha", alpha)
    if rate.ndim or rate <= 0:
        raise BadData(f"In continuous time alpha is a positive decay rate per second, but it is {alpha!r}.")
    return float(rate)
