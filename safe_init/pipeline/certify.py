"""`certify`, and which kind of certificate it makes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from safe_init.certificate import Certificate
from safe_init.data.archive import Archive
from safe_init.errors import BadData, SmallSafeSetWarning
from safe_init.models.prior import Prior
from safe_init.pipeline.arguments import angle_indices, checked_request
from safe_init.pipeline.certification import by_default, by_paper
from safe_init.pipeline.request import Request
from safe_init.sets.constraints import Constraints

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
    request = checked_request(
        archive,
        constraints,
        prior=prior,
        x_eq=x_eq,
        u_eq=u_eq,
        alpha=alpha,
        risk=risk,
        sensor_error=sensor_error,
        memory=memory,
        rate_limit=rate_limit,
        beta=beta,
        seed=seed,
    )
    if not len(archive):
        raise BadData("The archive is empty: it holds no transitions to learn from.")
    _check_method(method, request)
    turning = angle_indices(angles, archive.state_names)
    is_predictive = _is_predictive(predictive, turning, constraints, archive, method)

    # The matrices are small, so more threads only slow them down.
    with (
        threadpool_limits(1),
        tqdm(desc="certify", unit=" steps", delay=5, leave=False, disable=None) as progress,
    ):
        request = replace(request, tick=progress.update)
        if is_predictive:
            from safe_init.pipeline.predictive import by_prediction  # Kernels are slow to load.

            certificate = by_prediction(request, turning)
        else:
            certificate = by_paper(request) if method == "paper" else by_default(request)
    _warn_if_tiny(certificate)
    return certificate


def _check_method(method: str, request: Request) -> None:
    if method not in ("auto", "paper"):
        raise BadData(f"method must be 'auto' or 'paper', but is {method!r}.")
    if method == "paper" and request.risk is not None:
        raise BadData("method='paper' has no noise model, so it takes no risk.")
    if np.isfinite(request.rate_limit).any() and (request.memory is False or method == "paper"):
        raise BadData(
            "A rate_limit needs the last action, so it cannot go with memory=False or method='paper'."
        )
    if request.memory and method == "paper":
        raise BadData("method='paper' has no memory.")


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
