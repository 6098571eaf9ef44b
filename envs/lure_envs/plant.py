"""A plant x⁺ = A x + B u + G φ(Cq x + Dq u): its declaration in physical units, and its dynamics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lure_envs.checks import Array, Mask, finite, optional_seed
from lure_envs.nonlinearity import Nonlinearity, check_channel, one_for_each
from safe_init import BadData, Constraints, LureModel

PerChannel = ArrayLike | Sequence[ArrayLike]


@dataclass(frozen=True, eq=False, init=False)
class Plant:
    """x⁺ = A x + B u + G φ(Cq x + Dq u), in deviations from (`x_eq`, `u_eq`), with a box of limits.

    The arguments are in the plant's own units. The attributes and methods are in those of the environment,
    whose action runs from −1 at `u_low` to 1 at `u_high`.

    Args:
        A, B, G: The matrices. Each column of G is a channel; a linear plant leaves G out.
        Cq, Dq: One matrix for all channels, or a list with one for each. Either may be None.
        phi: One function for all channels, or a list. It takes one argument for each row of its q, works
            elementwise on NumPy arrays, and is 0 at q = 0.
        x_low, x_high, u_low, u_high: Finite limits.
        dt: The duration of a step.
        continuous: Whether x⁺ stands for dx/dt. Then u and φ are held over each step.
        x_eq, u_eq: The operating point, strictly inside the limits.
        lipschitz: Each φ's constant within the limits. Only `model` needs it.
        state_names, action_names: For pictures and archives.
        reach: The state that the Reach task pulls across its upper limit; by default, the first.

    Raises:
        BadData: An argument is malformed, or φ breaks the rules above at a sampled point.

    Example:
        >>> plant = Plant(0.9, 0.5, 0.1, 1, phi=np.sin, x_low=-1, x_high=1, u_low=-2, u_high=2)
        >>> plant.step([0.0], [0.25])
        array([0.25])
    """

    A: Array
    B: Array
    G: Array
    Cq: tuple[Array, ...]
    Dq: tuple[Array, ...]
    phi: tuple[Nonlinearity, ...]
    lipschitz: Array | None
    x_low: Array
    x_high: Array
    u_low: Array
    u_high: Array
    x_eq: Array
    u_eq: Array
    dt: float
    constraints: Constraints
    state_names: tuple[str, ...]
    action_names: tuple[str, ...]
    reach: str
    _rates: tuple[Array, Array, Array] | None

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        G: ArrayLike | None = None,
        Cq: PerChannel | None = None,
        Dq: PerChannel | None = None,
        *,
        phi: Nonlinearity | Sequence[Nonlinearity] = (),
        x_low: ArrayLike,
        x_high: ArrayLike,
        u_low: ArrayLike,
        u_high: ArrayLike,
        dt: float = 1.0,
        continuous: bool = False,
        x_eq: ArrayLike = 0.0,
        u_eq: ArrayLike = 0.0,
        lipschitz: ArrayLike | None = None,
        state_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        reach: str | None = None,
    ) -> None:
        if G is None:
            G = np.zeros((len(np.atleast_1d(finite("A", A))), 0))
        constants = 0.0 if lipschitz is None else lipschitz
        declared = LureModel(A, B, G, Cq, Dq, lipschitz=constants, x_eq=x_eq, u_eq=u_eq)
        n, m = declared.n_states, declared.n_inputs
        x_low, x_high = _limits_around("x", x_low, declared.x_eq, x_high)
        u_low, u_high = _limits_around("u", u_low, declared.u_eq, u_high)
        dt = float(finite("dt", dt, 1)[0])
        if dt <= 0:
            raise BadData(f"dt must be positive, but is {dt:g}.")
        state_names = _names("state_names", state_names, "x", n)
        if reach is not None and reach not in state_names:
            raise BadData(f"reach must be one of the state names {state_names}, but is {reach!r}.")

        unit = (u_high - u_low) / 2
        rates = (declared.A, declared.B * unit, declared.G)
        A, B, G = _zero_order_hold(*rates, dt) if continuous else rates
        vars(self).update(  # The dataclass is frozen.
            A=finite("A over one step", A),
            B=finite("B over one step", B),
            G=finite("G over one step", G),
            Cq=declared.Cq,
            Dq=tuple(finite("Dq", D * unit) for D in declared.Dq),
            phi=one_for_each(phi, declared.n_channels),
            lipschitz=None if lipschitz is None else declared.lipschitz,
            x_low=x_low,
            x_high=x_high,
            u_low=u_low,
            u_high=u_high,
            x_eq=declared.x_eq,
            u_eq=finite("u_eq", (declared.u_eq - (u_low + u_high) / 2) / unit),
            dt=dt,
            constraints=Constraints.box(x_low, x_high, -np.ones(m), np.ones(m)),
            state_names=state_names,
            action_names=_names("action_names", action_names, "u", m),
            reach=state_names[0] if reach is None else reach,
            _rates=rates if continuous else None,
        )
        self._check_phi()

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.B.shape[0]

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return self.B.shape[1]

    @property
    def half_width(self) -> Array:
        """Half the distance between each state's limits."""
        return (self.x_high - self.x_low) / 2

    def step(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The next state, without noise.

        Args:
            x, u: One state and action, or batches that broadcast, with their entries on the last axis.

        Returns:
            The next states, with the batch's shape.

        Raises:
            BadData: The last axis has the wrong size.

        Example:
            >>> from lure_envs import PLANTS
            >>> PLANTS["Cubic"]().step([0, 0, 0], [[1], [-1]]).tolist()
            [[0.0, 0.1, 0.0], [0.0, -0.1, 0.0]]
        """
        x, u = _batch("x", x, self.n_states), _batch("u", u, self.n_inputs)
        batch = np.broadcast_shapes(x.shape[:-1], u.shape[:-1])
        parts = [np.broadcast_to(part, (*batch, part.shape[-1])) for part in (x, u)]
        rows = np.concatenate(parts, axis=-1).reshape(-1, self.n_states + self.n_inputs)
        return self.advance(rows).reshape(*batch, self.n_states)

    def advance(self, xu: Array) -> Array:
        """`step` on the stacked vector (x, u), or on rows of them, unchecked. Every environment runs this."""
        rest, to_q, to_next, channels = self._stacked
        terms = (xu - rest).T
        if channels:
            q = to_q.dot(terms)
            phi = [function(*[q[row] for row in rows]) for function, rows in channels]
            terms = np.concatenate((terms, phi))
        return to_next.dot(terms).T + self.x_eq

    def within_limits(self, x: Array) -> Mask:
        """For each state on the last axis, whether it keeps its limits. A state on a limit does."""
        return np.asarray(((x >= self.x_low) & (x <= self.x_high)).all(axis=-1))

    def sample(self, count: int, seed: int = 0) -> tuple[Array, Array]:
        """States and actions, drawn uniformly within the limits.

        Args:
            count: How many of each.
            seed: For the random generator.

        Returns:
            The states and the actions, one in each row.

        Raises:
            BadData: `seed` is not a whole number, 0 or more.

        Example:
            >>> from lure_envs import PLANTS
            >>> x, u = PLANTS["Cubic"]().sample(5)
            >>> x.shape, u.shape
            ((5, 3), (5, 1))
        """
        rng = np.random.default_rng(optional_seed(seed))
        x = rng.uniform(self.x_low, self.x_high, (count, self.n_states))
        return x, rng.uniform(-1, 1, (count, self.n_inputs))

    def q(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, ...]:
        """The argument of each channel's φ.

        Args:
            x, u: As for `step`.

        Returns:
            One array for each channel, with the entries of its q on the last axis.

        Raises:
            BadData: The last axis has the wrong size.

        Example:
            >>> from lure_envs import PLANTS
            >>> PLANTS["Cubic"]().q([0.1, 0.2, 0.3], [0])
            (array([0.3]),)
        """
        dx, du = _batch("x", x, self.n_states) - self.x_eq, _batch("u", u, self.n_inputs) - self.u_eq
        return tuple(dx @ C.T + du @ D.T for C, D in zip(self.Cq, self.Dq, strict=True))

    def model(self, *, continuous: bool = False, disturbance: ArrayLike | None = None) -> LureModel:
        """The plant as a `LureModel`, with the stated Lipschitz constants.

        Args:
            continuous: Whether to give the differential equation instead of the step.
            disturbance: The bound on an additive disturbance, for each state.

        Returns:
            A model whose region is the plant's limits.

        Raises:
            BadData: The plant states no constants, or `continuous` is asked of a discrete-time plant.

        Example:
            >>> from lure_envs import PLANTS
            >>> PLANTS["Sine"]().model().lipschitz
            array([1.5])
        """
        if self.lipschitz is None and self.phi:
            raise BadData("This plant states no constant for phi: declare it with lipschitz=...")
        if continuous and self._rates is None:
            raise BadData("This plant was declared in discrete time, so it has no continuous model.")
        A, B, G = self._rates if continuous and self._rates else (self.A, self.B, self.G)
        return LureModel(
            A,
            B,
            G,
            self.Cq,
            self.Dq,
            lipschitz=0.0 if self.lipschitz is None else self.lipschitz,
            disturbance=disturbance,
            continuous=continuous,
            x_eq=self.x_eq,
            u_eq=self.u_eq,
            region=self.constraints,
        )

    @cached_property
    def _stacked(self) -> tuple[Array, Array, Array, list[tuple[Nonlinearity, range]]]:
        """The matrices side by side, so that a step is two products."""
        Q = np.empty((0, self.n_states + self.n_inputs))
        channels = []
        for function, C, D in zip(self.phi, self.Cq, self.Dq, strict=True):
            channels.append((function, range(len(Q), len(Q) + len(C))))
            Q = np.vstack([Q, np.hstack([C, D])])
        return np.r_[self.x_eq, self.u_eq], Q, np.hstack([self.A, self.B, self.G]), channels

    def _check_phi(self) -> None:
        for i, (function, q) in enumerate(zip(self.phi, self.q(*self.sample(64)), strict=True)):
            check_channel(f"phi[{i}]", function, q)


def _zero_order_hold(A: Array, B: Array, G: Array, dt: float) -> tuple[Array, Array, Array]:
    """The exact step of dx/dt = A x + B u + G φ while u and φ stay constant."""
    from scipy.linalg import expm  # Slow to import, and a discrete plant does without it.

    top = np.hstack([A, B, G])
    n, size = top.shape
    flow = expm(dt * np.vstack([top, np.zeros((size - n, size))]))[:n]
    A, B, G = np.hsplit(flow, [n, n + B.shape[1]])
    return A, B, G


def _batch(name: str, value: ArrayLike, size: int) -> Array:
    array = np.atleast_1d(np.asarray(value, dtype=np.float64))
    if array.shape[-1] != size:
        raise BadData(f"{name} must have {size} entries on its last axis, but has shape {array.shape}.")
    return array


def _limits_around(name: str, low: ArrayLike, rest: Array, high: ArrayLike) -> tuple[Array, Array]:
    low, high = finite(f"{name}_low", low, len(rest)), finite(f"{name}_high", high, len(rest))
    outside = (rest <= low) | (rest >= high)
    if outside.any():
        i = int(outside.argmax())
        raise BadData(
            f"The operating point must lie strictly inside the limits, but {name}_eq[{i}] = {rest[i]:g} is "
            f"not between {name}_low[{i}] = {low[i]:g} and {name}_high[{i}] = {high[i]:g}."
        )
    return low, high


def _names(name: str, given: Sequence[str] | None, letter: str, size: int) -> tuple[str, ...]:
    if given is None:
        return tuple(f"{letter}{i}" for i in range(size))
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    if not len(set(names)) == len(names) == size:
        raise BadData(f"{name} must list {size} different names, but is {given!r}.")
    return names
