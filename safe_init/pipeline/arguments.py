"""The checks of `certify`'s arguments, which `explore` takes too."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, share, sizes, vector
from safe_init._util.text import listing
from safe_init.data.archive import Archive
from safe_init.errors import BadData
from safe_init.models.prior import Prior
from safe_init.pipeline.design import checked_rate_limit, require_supported_size
from safe_init.pipeline.request import Request
from safe_init.sets.constraints import Constraints

MAX_ROWS = 5_000_000
MAX_NUMBERS = 100_000_000


def checked_request(
    archive: Archive,
    constraints: Constraints,
    *,
    prior: Prior | None = None,
    x_eq: ArrayLike | None = None,
    u_eq: ArrayLike | None = None,
    alpha: float | None = None,
    risk: float | None = None,
    sensor_error: ArrayLike | None = None,
    memory: bool | None = None,
    rate_limit: ArrayLike | None = None,
    beta: float = 1e-4,
    seed: int | None = 0,
) -> Request:
    """The request for these arguments of `certify`. The archive may be empty."""
    prior = Prior() if prior is None else prior
    _check_inputs(archive, constraints, prior)
    n, m = archive.n_states, archive.n_inputs
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise BadData(f"seed must be a whole number that is not negative, or None, but is {seed!r}.")
    if not (memory is None or isinstance(memory, bool | np.bool_)):
        raise BadData(f"memory must be None, True or False, but is {memory!r}.")
    return Request(
        archive=archive,
        constraints=constraints,
        prior=prior,
        x_eq=_state_to_hold(x_eq, n),
        u_eq=None if u_eq is None else vector("u_eq", u_eq, m),
        may_move=x_eq is None and u_eq is None,
        sensor_error=sizes("sensor_error", 0.0 if sensor_error is None else sensor_error, n),
        rate_limit=checked_rate_limit(rate_limit, m),
        memory=None if memory is None else bool(memory),
        alpha=None if alpha is None else share("alpha", alpha),
        risk=None if risk is None else share("risk", risk),
        beta=share("beta", beta),
        seed=secrets.randbits(32) if seed is None else seed,
    )


def angle_indices(angles: Sequence[int | str], names: tuple[str, ...]) -> tuple[int, ...]:
    indices = set()
    for angle in angles if isinstance(angles, list | tuple | range | np.ndarray) else [angles]:
        if isinstance(angle, str) and names.count(angle) == 1:
            indices.add(names.index(angle))
        elif isinstance(angle, Integral) and not isinstance(angle, bool) and 0 <= int(angle) < len(names):
            indices.add(int(angle))
        else:
            raise BadData(
                f"angles must list states, by index from 0 or by name, but holds {angle!r:.200}. The states "
                f"are {listing(names)}."
            )
    return tuple(sorted(indices))


def _check_inputs(archive: Archive, constraints: Constraints, prior: Prior) -> None:
    for name, value, kind in (
        ("archive", archive, Archive),
        ("constraints", constraints, Constraints),
        ("prior", prior, Prior),
    ):
        if not isinstance(value, kind):
            raise BadData(f"{name} must be a safe_init.{kind.__name__}, but is a {type(value).__name__}.")
    n, m = archive.n_states, archive.n_inputs
    if not n:
        raise BadData("The archive is empty: it holds no transitions to learn from.")
    require_supported_size(n, m)
    most = min(MAX_ROWS, MAX_NUMBERS // (2 * n + m))
    if len(archive) > most:
        raise BadData(
            f"The archive's {len(archive):,} rows are past the limit of {most:,} for its width. "
            f"Certify a part of it, such as archive[:{most}]. Keep runs of rows whole, since their order "
            "shows delays and drift."
        )
    constraints.require_sizes(n, m, "the archive")
    if archive.action_bounds is not None and (archive.action_bounds[0] == archive.action_bounds[1]).any():
        raise BadData(
            "An action's recorded bounds are equal, so it cannot vary: leave it out of the archive."
        )


def _state_to_hold(x_eq: ArrayLike | None, n_states: int) -> Array | None:
    if isinstance(x_eq, str):
        if x_eq != "auto":
            raise BadData(f"x_eq must be a state or 'auto', but is {x_eq!r}.")
        return None
    return vector("x_eq", 0.0 if x_eq is None else x_eq, n_states)
