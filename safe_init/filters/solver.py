"""How a kernel that projects actions is called, for one pair and for a batch alike."""

from collections.abc import Callable

from safe_init._util.arrays import Array
from safe_init.filters.workspace import Workspace


class Solver:
    """A kernel with its tables.

    `project(x, u, *workspace.arguments)` overwrites the flat batch u with the nearest safe actions, each
    checked on the inequalities. It writes NaN for a pair that has no such action, or holds NaN or a huge
    value, and returns how many those are.
    """

    project: Callable[..., int]
    workspace: Workspace

    def nearest(self, x: Array, u: Array) -> tuple[Array, int]:
        """The actions for one pair, or for batches of one shape, and how many of them are NaN."""
        actions = u.flatten()
        missed = self.project(x.flatten(), actions, *self.workspace.arguments)
        return actions if u.ndim == 1 else actions.reshape(u.shape), missed
