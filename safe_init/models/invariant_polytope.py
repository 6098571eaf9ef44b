"""A safe set with flat faces."""

from dataclasses import dataclass

from safe_init._util.arrays import Array, freeze, matrix
from safe_init.errors import BadData


@dataclass(frozen=True, eq=False)
class InvariantPolytope:
    """The states with H (x − x_eq) ≤ 1, and what keeps a plant among them.

    `actions` holds a safe action for each of the `vertices`, both as deviations from the operating point.
    Where there are too many vertices to list, both are None, and u = Kx is safe throughout the polytope.
    """

    H: Array
    vertices: Array | None = None
    actions: Array | None = None

    def __post_init__(self) -> None:
        freeze(self, H=matrix("H", self.H))
        if self.vertices is not None and self.actions is not None:
            vertices = matrix("vertices", self.vertices, columns=self.H.shape[1])
            freeze(self, vertices=vertices, actions=matrix("actions", self.actions, rows=len(vertices)))
        elif self.vertices is not None or self.actions is not None:
            raise BadData("A polytope needs both its vertices and their actions, or neither.")

    def require_sizes(self, n_states: int, n_inputs: int) -> None:
        """Raise `BadData` unless it is over this many states and inputs."""
        matrix("H", self.H, columns=n_states)
        if self.actions is not None:
            matrix("actions", self.actions, columns=n_inputs)
