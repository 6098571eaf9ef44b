"""Telling in one call that a step fits the model, keeps the constraints, and ends in the polytope.

Nearly every step does, and for one plant three calls from Python cost several times their arithmetic. Any
other step is left to the separate checks, which say what is wrong with it.
"""

import numpy as np

from safe_init._util.arrays import Array
from safe_init._util.kernels import entry_point
from safe_init.filters.convex import ConvexFilter
from safe_init.filters.levels import keeps_all, load
from safe_init.filters.violations import ViolationCheck
from safe_init.filters.workspace import Workspace


class RoutineStep:
    """Tests the inequalities of the three checks themselves, so it accepts nothing that they would not."""

    def __init__(self, convex: ConvexFilter, violations: ViolationCheck) -> None:
        faces, check, self._workspace = convex.projection.faces, convex.step_check, None
        if faces is not None and check.has_all_faces:
            tables = [conic.tables for conic in (check.conic, violations.linear, faces)]
            features, levels = np.max([table.shape for table, _ in tables], axis=0)
            self._workspace = Workspace(
                *tables[0], *tables[1], *tables[2], np.zeros(features), np.zeros(levels)
            )

    def accepts(self, x: Array, u: Array, x_next: Array) -> bool:
        """For one step, whose vectors have the certificate's sizes."""
        return self._workspace is not None and _accepts(x, u, x_next, *self._workspace.arguments)


@entry_point
def _accepts(
    x: Array,
    u: Array,
    x_next: Array,
    model: Array,
    model_arguments: Array,
    limits: Array,
    limit_arguments: Array,
    faces: Array,
    face_arguments: Array,
    features: Array,
    levels: Array,
) -> bool:
    n, m = len(x), len(u)
    return (
        load(x, 0, n, features)
        and load(u, 0, m, features[n:])
        and load(x_next, 0, n, features[n + m :])
        and keeps_all(model, model_arguments, features, levels)
        and keeps_all(limits, limit_arguments, features, levels)
        and keeps_all(faces, face_arguments, features[n + m :], levels)
    )
