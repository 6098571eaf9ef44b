"""What a predictive certificate adds to its core."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from safe_init._util.arrays import Array, freeze, matrix, numbers, share, sizes, vector
from safe_init.errors import BadData
from safe_init.models.core import Core
from safe_init.models.lure import LureModel
from safe_init.models.nonlinear import NonlinearModel
from safe_init.sets.constraints import Constraints

# They bound the work of one step, and of verifying a stored certificate.
LONGEST_HORIZON, MOST_CORES, MOST_LEVELS = 1000, 1000, 256


@dataclass(frozen=True, eq=False)
class RestCore:
    """A core about a further rest point: a linear model with a disturbance, its gain and its ellipsoid."""

    model: LureModel
    K: Array
    P: Array
    alpha: float
    disturbance_multipliers: Array

    def __post_init__(self) -> None:
        (n, m), pushes = self.model.B.shape, self.model.generators.shape[1]
        freeze(
            self,
            K=matrix("K", self.K, m, n),
            P=matrix("P", self.P, n, n),
            alpha=float(numbers("alpha", self.alpha)),
            disturbance_multipliers=sizes("disturbance_multipliers", self.disturbance_multipliers, pushes),
        )

    def within(self, constraints: Constraints) -> Core:
        return Core(constraints=constraints, channel_multipliers=np.zeros(0), **vars(self))


@dataclass(frozen=True)
class PlannerSettings:
    """How backup plans are sought. They decide how many are found, and never whether one is safe.

    Attributes:
        horizon: the most steps in a plan.
        action_cost: the weight on actions, beside 1 on states, each in half-ranges of the rows.
        margin: the share of each half-range, of states and of actions, that a plan leaves for its tube.
        depth: a plan ends this near the centre of a core, as a share of the way to its surface.
    """

    horizon: int
    action_cost: float
    margin: float
    depth: float

    def __post_init__(self) -> None:
        if not (isinstance(self.horizon, int) and 0 < self.horizon <= LONGEST_HORIZON):
            raise BadData(
                f"horizon must be a whole number from 1 to {LONGEST_HORIZON}, but is {self.horizon!r}."
            )
        if not 0 < self.action_cost < np.inf:
            raise BadData(f"action_cost must be positive, but is {self.action_cost!r}.")
        freeze(self, margin=share("margin", self.margin), depth=share("depth", self.depth))


@dataclass(frozen=True, eq=False)
class Predictive:
    """A nonlinear model, and the cores besides the certificate's own in which a backup plan may end.

    Attributes:
        action_low, action_high: the actions that may be executed.
        is_discrete: whether those are only the whole numbers between, of one input.
    """

    model: NonlinearModel
    other_cores: tuple[RestCore, ...]
    action_low: Array
    action_high: Array
    is_discrete: bool
    planner: PlannerSettings

    def __post_init__(self) -> None:
        m = self.model.n_inputs
        low, high = vector("action_low", self.action_low, m), vector("action_high", self.action_high, m)
        are_levels = m == 1 and low[0] % 1 == high[0] % 1 == 0 and high[0] - low[0] < MOST_LEVELS
        if not (low < high).all() or (self.is_discrete and not are_levels):
            raise BadData(
                "The actions must run from low to high, and discrete ones be the levels of one input."
            )
        if len(self.other_cores) > MOST_CORES:
            raise BadData(
                f"There are {len(self.other_cores):,} cores, which is past the limit of {MOST_CORES}."
            )
        freeze(self, action_low=low, action_high=high, other_cores=tuple(self.other_cores))
        for core in self.other_cores:
            self.require_fits(core.model)

    @property
    def action_limits(self) -> Constraints:
        free = np.full(self.model.n_states, np.inf)
        return Constraints.box(-free, free, self.action_low, self.action_high)

    def require_fits(self, model: LureModel) -> None:
        """Raise unless this suits a core: x⁺ = A x + B u + E w, with |wᵢ| ≤ 1 and E invertible."""
        n, scale = self.model.n_states, self.model.scale
        E = model.E if model.B.shape == (n, self.model.n_inputs) else None
        is_square = E is not None and E.shape == (n, n) and E.any(axis=0).all()
        if (
            is_square
            and E is not None
            and not (model.continuous or model.n_channels or model.disturbance.any())
        ):
            columns = E / scale[:n, None]
            if np.linalg.cond(columns / np.linalg.norm(columns, axis=0)) < 1e9:
                return
        raise BadData(
            "A predictive certificate's cores need linear models in discrete time, of the same states and "
            "inputs, with the whole disturbance in a square and invertible E."
        )
