"""The uncertain model that a certificate is proved for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, freeze, matrix, points, sizes, vector
from safe_init.errors import BadData
from safe_init.models.prior import PerChannel, channel_arguments
from safe_init.sets.constraints import Constraints


@dataclass(frozen=True, eq=False, init=False)
class LureModel:
    """A linear plant with a bounded nonlinearity and a bounded disturbance:

        x⁺ = A x + B u + G φ + w + E s,    |φᵢ| ≤ Lᵢ ‖Cqᵢ x + Dqᵢ u‖,    |wⱼ| ≤ w̄ⱼ,    |sₖ| ≤ 1.

    Here x and u are deviations from (`x_eq`, `u_eq`). The methods and `region` use absolute coordinates.
    Within their bounds, φ, w and s may follow any course. Each argument is kept as a read-only attribute.

    Args:
        A, B: the linear part.
        G: a column for each *channel*, along which one φᵢ acts. A linear model has a G with no columns.
        Cq, Dq: what the channels depend on: one matrix for all, or a list with one for each. None is zero.
        lipschitz: L, as one number or one for each channel.
        disturbance: w̄, as one number or one for each state; by default, 0.
        continuous: whether x⁺ stands for dx/dt.
        x_eq, u_eq: the operating point; by default, 0.
        region: where the model holds; by default, everywhere.
        E: a column for each disturbance that moves several states at once, as a force does, by up to that
            column in either direction. It leaves more room than a w̄ that covers the same pushes.

    Raises:
        BadData: a shape is wrong, a number is not finite, or a bound is negative.

    Example:
        A cart with some friction, under gusts that move its position and its speed together:

        >>> A, B = [[1, 0.1], [0, 1]], [0.005, 0.1]
        >>> cart = LureModel(A, B, G=[0, 0.1], Cq=[0, 1], lipschitz=0.2, E=[[0.001], [0.02]])
        >>> bool(si.design(cart, si.Constraints.box([-1, -1], [1, 1], -1, 1)).contains([0.9, 0.0]))
        True
    """

    A: Array
    B: Array
    G: Array
    Cq: tuple[Array, ...]
    Dq: tuple[Array, ...]
    lipschitz: Array
    disturbance: Array
    continuous: bool
    x_eq: Array
    u_eq: Array
    region: Constraints | None
    E: Array | None = None

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        G: ArrayLike,
        Cq: PerChannel | None,
        Dq: PerChannel | None = None,
        *,
        lipschitz: ArrayLike,
        disturbance: ArrayLike | None = None,
        continuous: bool = False,
        x_eq: ArrayLike | None = None,
        u_eq: ArrayLike | None = None,
        region: Constraints | None = None,
        E: ArrayLike | None = None,
    ) -> None:
        n = len(matrix("A", A))
        A, B, G = matrix("A", A, n, n), matrix("B", B, rows=n), matrix("G", G, rows=n)
        m, channels = B.shape[1], G.shape[1]
        if not (n and m):
            raise BadData(f"A model needs at least one state and one input, but B has shape {B.shape}.")
        if region is not None:
            region.require_sizes(n, m, "the model")
            if region.zones:
                raise BadData("A model's region must be convex, so it cannot have a keep-out zone.")
        Cq, Dq = channel_arguments(Cq, Dq, channels, n, m)
        freeze(
            self,
            A=A,
            B=B,
            G=G,
            Cq=Cq,
            Dq=Dq,
            lipschitz=sizes("lipschitz", lipschitz, channels),
            disturbance=sizes("disturbance", 0.0 if disturbance is None else disturbance, n),
            continuous=bool(continuous),
            x_eq=vector("x_eq", 0.0 if x_eq is None else x_eq, n),
            u_eq=vector("u_eq", 0.0 if u_eq is None else u_eq, m),
            region=region if region is not None and len(region.b) else None,
            E=None if E is None else matrix("E", E, rows=n),
        )

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.B.shape[0]

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return self.B.shape[1]

    @property
    def n_channels(self) -> int:
        """The number of columns of G."""
        return self.G.shape[1]

    @property
    def default_names(self) -> tuple[str, ...]:
        """Names for the states and then the inputs, where the user gave none."""
        return (*(f"x{i}" for i in range(self.n_states)), *(f"u{i}" for i in range(self.n_inputs)))

    @cached_property
    def gains(self) -> tuple[Array, ...]:
        """Lᵢ [Cqᵢ Dqᵢ] for each channel, so that |φᵢ| ≤ ‖gainsᵢ (x, u)‖."""
        return tuple(L * np.hstack([C, D]) for L, C, D in zip(self.lipschitz, self.Cq, self.Dq, strict=True))

    @cached_property
    def generators(self) -> Array:
        """[diag(w̄) E]: the whole disturbance is this matrix times a vector with entries in [−1, 1]."""
        return np.diag(self.disturbance) if self.E is None else np.c_[np.diag(self.disturbance), self.E]

    def disturbance_along(self, H: Array) -> Array:
        """The most that the disturbance can add to H x⁺.

        Args:
            H: a table of directions, such as the normals of a polytope's faces.

        Returns:
            A bound for each direction.

        Example:
            >>> pushed = LureModel(np.eye(2), [0, 1], np.zeros((2, 0)), None, lipschitz=[], E=[[1], [1]])
            >>> pushed.disturbance_along(np.array([[1, 1], [1, -1]])).tolist()
            [2.0, 0.0]
        """
        return np.abs(H @ self.generators).sum(axis=1)

    def scaled(self, *, lipschitz: float = 1.0, disturbance: float = 1.0) -> LureModel:
        """The model with its two bounds multiplied by these factors.

        Args:
            lipschitz: the factor on L.
            disturbance: the factor on w̄ and on E.

        Returns:
            A new model.

        Example:
            >>> model.scaled(lipschitz=2).lipschitz.tolist()
            [0.1]
        """
        return replace(
            self,
            lipschitz=lipschitz * self.lipschitz,
            disturbance=disturbance * self.disturbance,
            E=None if self.E is None else disturbance * self.E,
        )

    def within_region(self, constraints: Constraints) -> Constraints:
        """The part of `constraints` in which the model holds.

        Args:
            constraints: limits on the same states and inputs.

        Returns:
            Their intersection with `region`.

        Example:
            >>> local = replace(model, region=si.Constraints.box(-0.5, 2, -9, 9))
            >>> [end.tolist() for end in local.within_region(si.Constraints.box(-1, 1, -1, 1)).bounds()]
            [[-0.5, -1.0], [1.0, 1.0]]
        """
        return constraints if self.region is None else constraints & self.region

    def predict(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The next state (in continuous time, the rate) when φ and the disturbance are zero.

        Args:
            x, u: a state and an action, or batches with their entries on the last axis.

        Returns:
            A prediction for each pair.

        Raises:
            BadData: the last axis has the wrong size.

        Example:
            >>> model.predict([1.0], [-1.0]).round(2).tolist()
            [0.6]
        """
        dx, du = self._deviations(x, u)
        return dx @ self.A.T + du @ self.B.T + (0.0 if self.continuous else self.x_eq)

    def channel_bounds(self, x: ArrayLike, u: ArrayLike) -> Array:
        """Lᵢ ‖qᵢ‖, the most that each |φᵢ| can be at a state and an action.

        Args:
            x, u: as for `predict`.

        Returns:
            A bound for each channel, on the last axis.

        Raises:
            BadData: the last axis has the wrong size.

        Example:
            >>> model.channel_bounds([2.0], [0.0]).tolist()
            [0.1]
        """
        dx, du = self._deviations(x, u)
        bounds = np.empty((*np.broadcast_shapes(dx.shape[:-1], du.shape[:-1]), self.n_channels))
        for i, (C, D) in enumerate(zip(self.Cq, self.Dq, strict=True)):
            bounds[..., i] = np.linalg.norm(dx @ C.T + du @ D.T, axis=-1)
        return bounds * self.lipschitz

    def _deviations(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array]:
        return points("x", x, self.n_states) - self.x_eq, points("u", u, self.n_inputs) - self.u_eq
