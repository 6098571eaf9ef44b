"""`certify`, and the checks of its arguments."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from safe_init._util.arrays import Array, share, sizes, vector
from safe_init._util.text import listing
from safe_init.certificate import Certificate
from safe_init.data.archive import Archive
from safe_init.errors import BadData, SmallSafeSetWarning
from safe_init.models.prior import Prior
from safe_init.pipeline.certification import by_default, by_paper
from safe_init.pipeline.design import checked_rate_limit, require_supported_size
from safe_init.pipeline.request import Request
from safe_init.sets.constraints import Constraints

MAX_ROWS = 5_000_000
MAX_NUMBERS = 100_000_000
_TINY = 0.01


def certify(
    archive: Archive,
    constraints: Constraints,
    *,
    prior: Prior | None = None,
    x_eq: ArrayLike | Literal["auto"] | None = None,
    u_eq: ArrayLike | None = None,
    alpha: float | None = None,
    risk: float | None = None,
    sensor_error: ArrayLike | None = None,
    memory: bool | None = None,
    rate_limit: ArrayLike | None = None,
    predictive: bool | None = None,
    angles: Sequence[int | str] = (),
    method: str = "auto",
    beta: float = 1e-4,
    seed: int | None = 0,
) -> Certificate:
    """Learn a model from the archive, and design a policy and a safe set that keep the constraints for it.

    Args:
        archive: the logged transitions. Rows that follow one another are recognised, even if shuffled.
        constraints: the limits on states and actions. Rows outside them are not learned from.
        prior: what is known of the plant. The rest is learned.
        x_eq: the state to hold; 0 by default. "auto" is the rest point nearest the middle of the
            constraints, or the one with the most room if that lies near a limit or the edge of the log.
        u_eq: by default, the input that holds `x_eq`.
        alpha: xᵀPx shrinks by α² a step. By default, the fastest rate that keeps a large ellipsoid.
        risk: the share of steps that may exceed the disturbance bound. By default the bound covers every
            logged step, with a margin. Errors that actions drive, or that belong to an episode, are
            always covered in full.
        sensor_error: how far each reading may be from the true state, in ways that no log can show, such as
            an offset. The limits are tightened by it, and by any sensor noise that the log does show.
        memory: whether the certificate may rest on earlier steps: lags, an observer, or a bound on how fast
            actions change. By default it does where safety needs that, or where it is refused without.
            True also uses memory wherever it gives more room, and False never does.
        rate_limit: the most that each action may change in one step; infinite for one that is free.
        predictive: whether the filter verifies a backup plan at each step, with a nonlinear model, in place
            of keeping to one convex set. By default it does where angles, keep-out zones or discrete actions
            need that. If 0 is no rest point then, the default `x_eq` is "auto".
        angles: the indices or names of the states that wrap at 2π. They may have infinite limits.
        method: "paper" runs the paper as printed, for reproduction only.
        beta: a smaller value bounds the nonlinearity more cautiously.
        seed: for the learner's own sampling. The same input and seed give the same certificate.

    Returns:
        A certificate over the part of the constraints that the archive covers. Print it for a summary.

    Raises:
        BadData: the input is malformed or too large, or has rows that span a reset.
        NotEnoughData: the archive is too short, or misses places that a certificate would have to cover.
        NotCertifiable: no certificate follows from this data; the message says why, and what would help.

    Example:
        >>> x, u = np.random.default_rng(0).uniform(-1, 1, (2, 500))
        >>> archive = si.Archive(x, u, 1.1 * x + 0.5 * u)
        >>> learned = si.certify(archive, si.Constraints.box(-1, 1, -1, 1))
        >>> learned.model.A.round(3).tolist(), bool(learned.contains([0.8]))
        ([[1.1]], True)
    """
    prior = Prior() if prior is None else prior
    _check_inputs(archive, constraints, prior, method, risk)
    n, m = archive.n_states, archive.n_inputs
    alpha = None if alpha is None else share("alpha", alpha)
    risk = None if risk is None else share("risk", risk)
    error = sizes("sensor_error", 0.0 if sensor_error is None else sensor_error, n)
    if not (seed is None or (isinstance(seed, Integral) and seed >= 0)):
        raise BadData(f"seed must be a whole number that is not negative, or None, but is {seed!r}.")
    seed = secrets.randbits(32) if seed is None else seed
    changes = checked_rate_limit(rate_limit, m)
    if not (memory is None or isinstance(memory, bool | np.bool_)):
        raise BadData(f"memory must be None, True or False, but is {memory!r}.")
    memory = None if memory is None else bool(memory)
    if np.isfinite(changes).any() and (memory is False or method == "paper"):
        raise BadData(
            "A rate_limit needs the last action, so it cannot go with memory=False or method='paper'."
        )
    if memory and method == "paper":
        raise BadData("method='paper' has no memory.")
    turning = _angle_indices(angles, archive.state_names)
    is_predictive = _is_predictive(predictive, turning, constraints, archive, method)
    if is_predictive and (memory or np.isfinite(changes).any()):
        raise BadData(
            "A predictive certificate, which angles, keep-out zones and discrete actions need, has no "
            "memory. So it cannot go with memory=True or a rate_limit."
        )

    # The matrices are small, so more threads only slow them down.
    with (
        threadpool_limits(1),
        tqdm(desc="certify", unit=" steps", delay=5, leave=False, disable=None) as progress,
    ):
        request = Request(
            archive=archive,
            constraints=constraints,
            prior=prior,
            x_eq=_state_to_hold(x_eq, n),
            u_eq=None if u_eq is None else vector("u_eq", u_eq, m),
            sensor_error=error,
            rate_limit=changes,
            memory=memory,
            alpha=alpha,
            risk=risk,
            beta=share("beta", beta),
            seed=seed,
            tick=progress.update,
        )
        if is_predictive:
            from safe_init.pipeline.predictive import by_prediction  # Numba is slow to import.

            certificate = by_prediction(request, turning, may_move=x_eq is None and u_eq is None)
        else:
            certificate = by_paper(request) if method == "paper" else by_default(request)
    _warn_if_tiny(certificate)
    return certificate


def _angle_indices(angles: Sequence[int | str], names: tuple[str, ...]) -> tuple[int, ...]:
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


def _is_predictive(
    predictive: object, angles: tuple[int, ...], constraints: Constraints, archive: Archive, method: str
) -> bool:
    if not (predictive is None or isinstance(predictive, bool | np.bool_)):
        raise BadData(f"predictive must be None, True or False, but is {predictive!r}.")
    needs = {"angles": angles, "keep-out zones": constraints.zones, "discrete actions": archive.is_discrete}
    need = next((name for name, given in needs.items() if given), None)
    if need and (method == "paper" or not (predictive is None or predictive)):
        option = "method='paper'" if method == "paper" else "predictive=False"
        raise BadData(f"Only a predictive certificate can have {need}, so they cannot go with {option}.")
    if predictive and method == "paper":
        raise BadData("method='paper' has no predictive filter.")
    return bool(predictive or need)


def _warn_if_tiny(certificate: Certificate) -> None:
    room = certificate.evidence and certificate.evidence.room
    # Half of every state's range is ample, however small a share of the volume that is.
    if room and room.share_of_limits < min(_TINY, 0.5**certificate.n_states):
        message = f"The safe set holds only {100 * room.share_of_limits:.2g}% of the limits. It is bound by"
        warnings.warn(f"{message} {room.advice}.", SmallSafeSetWarning, stacklevel=3)


def _check_inputs(
    archive: Archive, constraints: Constraints, prior: Prior, method: str, risk: object
) -> None:
    for name, value, kind in (
        ("archive", archive, Archive),
        ("constraints", constraints, Constraints),
        ("prior", prior, Prior),
    ):
        if not isinstance(value, kind):
            raise BadData(f"{name} must be a safe_init.{kind.__name__}, but is a {type(value).__name__}.")
    if method not in ("auto", "paper"):
        raise BadData(f"method must be 'auto' or 'paper', but is {method!r}.")
    if method == "paper" and risk is not None:
        raise BadData("method='paper' has no noise model, so it takes no risk.")
    if not len(archive):
        raise BadData("The archive is empty: it holds no transitions to learn from.")
    n, m = archive.n_states, archive.n_inputs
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
