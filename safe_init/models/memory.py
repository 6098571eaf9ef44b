"""What a certificate remembers beside the measured state.

A log of smooth actions does not show what the actuator makes of a sudden change. The certificate then keeps
|u − u[-1]| within what the log did show, and its core is proved for the longer state (x, u[-1]):

    x⁺ = A x + B u + G φ + w,    u[-1]⁺ = u.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from safe_init._util.arrays import Array, freeze, sizes
from safe_init.errors import BadData
from safe_init.models.lure import LureModel
from safe_init.sets.constraints import Constraints
from safe_init.sets.polytope import axis_bounds


@dataclass(frozen=True, eq=False)
class Memory:
    """The last value of some inputs. After a reset, it is taken to be that of the operating point.

    Attributes:
        inputs: the indices of those inputs, in the order in which they follow x in the longer state.
        max_change: for each, the most that it may change in one step.
    """

    inputs: tuple[int, ...]
    max_change: Array

    def __post_init__(self) -> None:
        freeze(
            self, inputs=tuple(self.inputs), max_change=sizes("max_change", self.max_change, len(self.inputs))
        )
        if not self.inputs or len(set(self.inputs)) < len(self.inputs):
            raise BadData(f"A memory must list one or more different inputs, but lists {self.inputs}.")

    def __len__(self) -> int:
        return len(self.inputs)

    def names(self, action_names: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"{action_names[j]}[-1]" for j in self.inputs)

    def selector(self, n_inputs: int) -> Array:
        """The matrix that picks the remembered inputs from u."""
        if not all(0 <= j < n_inputs for j in self.inputs):
            raise BadData(f"The memory lists the inputs {self.inputs}, but there are {n_inputs}.")
        return np.eye(n_inputs)[list(self.inputs)]

    def extend_constraints(self, constraints: Constraints) -> Constraints:
        """The same limits on the longer state, with those on the change of each remembered input."""
        C, D = (
            np.eye(len(self), constraints.n_states + len(self), constraints.n_states),
            self.selector(constraints.n_inputs),
        )
        changes = Constraints(np.vstack([-C, C]), np.vstack([D, -D]), np.tile(self.max_change, 2))
        return self._padded(constraints) & changes

    def extend_model(self, model: LureModel) -> LureModel:
        """The model of the longer state."""
        k, (n, m) = len(self), model.B.shape
        region = None
        if model.region is not None:
            # This gives the remembered inputs a scale. It is wider than their range, so that it never binds.
            ends = np.array(axis_bounds(model.region.normals, model.region.b))[:, n:][:, self.inputs]
            low, high = np.c_[
                np.outer([-np.inf, np.inf], np.ones(n)), ends + np.outer([-1, 1], self.max_change)
            ]
            region = self._padded(model.region) & Constraints.box(low, high, np.full(m, -np.inf), np.inf)
        return LureModel(
            np.pad(model.A, (0, k)),
            np.vstack([model.B, self.selector(m)]),
            np.pad(model.G, ((0, k), (0, 0))),
            [np.pad(C, ((0, 0), (0, k))) for C in model.Cq],
            model.Dq,
            lipschitz=model.lipschitz,
            disturbance=np.pad(model.disturbance, (0, k)),
            x_eq=np.r_[model.x_eq, self.selector(m) @ model.u_eq],
            u_eq=model.u_eq,
            region=region,
        )

    def plant_model(self, model: LureModel) -> LureModel:
        """The model that `extend_model` was given."""
        n, region = model.n_states - len(self), model.region
        if region is not None:
            kept = ~region.C[:, n:].any(axis=1)
            region = Constraints(region.C[kept, :n], region.D[kept], region.b[kept])
        return LureModel(
            model.A[:n, :n],
            model.B[:n],
            model.G[:n],
            [C[:, :n] for C in model.Cq],
            model.Dq,
            lipschitz=model.lipschitz,
            disturbance=model.disturbance[:n],
            x_eq=model.x_eq[:n],
            u_eq=model.u_eq,
            region=region,
        )

    def require_fits(self, model: LureModel) -> None:
        """Raise unless `model` moves the memory as a filter does, like those from `extend_model`."""
        n, selector = model.n_states - len(self), self.selector(model.n_inputs)
        others = (model.A[n:], model.A[:, n:], model.G[n:], *(C[:, n:] for C in model.Cq))
        moves_it = np.array_equal(model.B[n:], selector) and np.array_equal(
            model.x_eq[n:], selector @ model.u_eq
        )
        if model.continuous or not moves_it or any(part.any() for part in others):
            raise BadData("The model's last states must be the remembered inputs, one step late.")

    def static_gain(self, plant: LureModel, K: Array) -> Array:
        """A gain on x alone: the one that K settles on, or its first step's if that is more stable."""
        first, feedback = K[:, : plant.n_states], K[:, plant.n_states :] @ self.selector(len(K))
        settled = np.linalg.pinv(np.eye(len(K)) - feedback) @ first
        return min(
            (settled, first), key=lambda gain: np.abs(np.linalg.eigvals(plant.A + plant.B @ gain)).max()
        )

    def _padded(self, constraints: Constraints) -> Constraints:
        return Constraints(np.pad(constraints.C, ((0, 0), (0, len(self)))), constraints.D, constraints.b)
