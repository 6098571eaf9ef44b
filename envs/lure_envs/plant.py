"""The declaration of a plant, and its dynamics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from lure_envs.nonlinearity import Nonlinearity, check_channel, one_for_each
from safe_init._util.arrays import Array, Mask, freeze, matrix, numbers, points, sizes, vector
from safe_init.errors import BadData
from safe_init.models.lure import LureModel
from safe_init.models.prior import PerChannel, channel_arguments
from safe_init.sets.constraints import Constraints


@dataclass(frozen=True, eq=False, init=False)
class Plant:
    """x⁺ = A x + B u + G φ(Cq x + Dq u), in deviations from (`x_eq`, `u_eq`), with a box of limits.

    The arguments are in the plant's own units. The attributes are in those of the environment, whose action
    runs from −1 at `u_low` to 1 at `u_high`.

    Each column of G is a channel. `Cq`, `Dq` and `phi` are one for all channels, or a list with one for each.
    A `phi` takes one argument for each row of its q, works elementwise on NumPy arrays, and is 0 at q = 0.
    If `continuous`, x⁺ stands for dx/dt, and u and φ are held over each step of `dt`.
    `lipschitz` states each φ's constant within the limits. `reach` names the state that the Reach task pulls
    across its upper limit; the default is the first.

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
        n = len(matrix("A", A))
        A, B = matrix("A", A, n, n), matrix("B", B, rows=n)
        G = matrix("G", np.zeros((n, 0)) if G is None else G, rows=n)
        m, channels = B.shape[1], G.shape[1]
        if not (n and m):
            raise BadData(f"A plant needs at least one state and one input, but B has shape {B.shape}.")
        Cq, Dq = channel_arguments(Cq, Dq, channels, n, m)
        x_low, x_eq, x_high = _around("x", x_low, x_eq, x_high, n)
        u_low, u_eq, u_high = _around("u", u_low, u_eq, u_high, m)
        dt = float(vector("dt", dt, 1)[0])
        if dt <= 0:
            raise BadData(f"dt must be positive, but is {dt:g}.")
        state_names = _names("state_names", state_names, "x", n)
        if reach is not None and reach not in state_names:
            raise BadData(f"reach must be one of the state names {state_names}, but is {reach!r}.")

        unit = (u_high - u_low) / 2
        rates = (A, B * unit, G)
        A, B, G = _hold_over_step(*rates, dt) if continuous else rates
        freeze(
            self,
            A=numbers("A over one step", A),
            B=numbers("B over one step", B),
            G=numbers("G over one step", G),
            Cq=Cq,
            Dq=tuple(numbers("Dq", D * unit) for D in Dq),
            phi=one_for_each(phi, channels),
            lipschitz=None if lipschitz is None else sizes("lipschitz", lipschitz, channels),
            x_low=x_low,
            x_high=x_high,
            u_low=u_low,
            u_high=u_high,
            x_eq=x_eq,
            u_eq=numbers("u_eq", (u_eq - (u_low + u_high) / 2) / unit),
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
        return self.B.shape[0]

    @property
    def n_inputs(self) -> int:
        return self.B.shape[1]

    @property
    def half_width(self) -> Array:
        return (self.x_high - self.x_low) / 2

    def step(self, x: ArrayLike, u: ArrayLike) -> Array:
        """The next state without noise, for one (x, u) or a batch on the last axis."""
        x, u = points("x", x, self.n_states), points("u", u, self.n_inputs)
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
        return np.asarray(((x >= self.x_low) & (x <= self.x_high)).all(axis=-1))

    def sample(self, count: int, seed: int = 0) -> tuple[Array, Array]:
        """States and actions, drawn uniformly within the limits."""
        rng = np.random.default_rng(seed)
        x = rng.uniform(self.x_low, self.x_high, (count, self.n_states))
        return x, rng.uniform(-1, 1, (count, self.n_inputs))

    def q(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, ...]:
        """Each channel's argument at (x, u), with its rows on the last axis."""
        dx, du = points("x", x, self.n_states) - self.x_eq, points("u", u, self.n_inputs) - self.u_eq
        return tuple(dx @ C.T + du @ D.T for C, D in zip(self.Cq, self.Dq, strict=True))

    def model(self, *, continuous: bool = False, disturbance: ArrayLike | None = None) -> LureModel:
        """The model with the stated constants; if `continuous`, that of the differential equation."""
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


def _hold_over_step(A: Array, B: Array, G: Array, dt: float) -> tuple[Array, Array, Array]:
    """The exact step of dx/dt = A x + B u + G φ while u and φ stay constant."""
    from scipy.linalg import expm  # Slow to import, and a discrete plant does without it.

    top = np.hstack([A, B, G])
    n, size = top.shape
    flow = expm(dt * np.vstack([top, np.zeros((size - n, size))]))[:n]
    A, B, G = np.hsplit(flow, [n, n + B.shape[1]])
    return A, B, G


def _around(name: str, low: ArrayLike, rest: ArrayLike, high: ArrayLike, size: int) -> tuple[Array, ...]:
    given = {"low": low, "eq": rest, "high": high}
    low, rest, high = (vector(f"{name}_{part}", value, size) for part, value in given.items())
    outside = (rest <= low) | (rest >= high)
    if outside.any():
        i = int(outside.argmax())
        raise BadData(
            f"The operating point must lie strictly inside the limits, but {name}_eq[{i}] = {rest[i]:g} is "
            f"not between {name}_low[{i}] = {low[i]:g} and {name}_high[{i}] = {high[i]:g}."
        )
    return low, rest, high


def _names(name: str, given: Sequence[str] | None, letter: str, size: int) -> tuple[str, ...]:
    if given is None:
        return tuple(f"{letter}{i}" for i in range(size))
    names = (given,) if isinstance(given, str) else tuple(map(str, given))
    if not len(set(names)) == len(names) == size:
        raise BadData(f"{name} must list {size} different names, but is {given!r}.")
    return names
