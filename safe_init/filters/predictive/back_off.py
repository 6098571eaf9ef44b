"""Backing off with a predictive filter: proposals must have a plan that keeps further from every limit."""

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.filters.back_off import BackOff
from safe_init.filters.predictive.filter import PredictiveFilter
from safe_init.sets.angles import short_way


class PredictiveBackOff(BackOff):
    """A `Retreat`: `BackOff`'s test and share, on the errors of the nonlinear model."""

    def __init__(self, kind: PredictiveFilter, risk: float | None) -> None:
        super().__init__(kind.convex, risk)
        self._kind, self._narrowed = kind, (0.0, kind)

    @property
    def filter(self) -> PredictiveFilter:
        """The filter with the room that is left."""
        if self._narrowed[0] != self.share:
            self._narrowed = self.share, self._kind.narrowed(self.share)
        return self._narrowed[1]

    def contains(self, z: Array) -> Mask:
        return self.filter.keeps_margins(z)

    def filtered(self, z: Array, u: Array) -> tuple[Array, Array]:
        return self.filter.act(z, u)

    def _was_safe(self, z: Array) -> Mask:
        return self._kind.contains(z)

    def _excess(self, z: Array, u: Array, z_next: Array) -> Array:
        kind = self._kind
        x, x_next, basis = kind.core_state(z), kind.core_state(z_next), kind.model.model.basis
        points = np.atleast_2d(np.concatenate([x, u], axis=-1))
        predicted = x + kind.model.steps(points)[0]
        errors = short_way(x_next - predicted, kind.model.model.angles) @ kind.tables.review.inverse.T
        bounds = kind.model.bounds(points)
        return ((errors - np.clip(errors, -bounds, bounds)) @ basis.T).reshape(x.shape)
