"""The proofs of a predictive certificate's cores, checked in NumPy. Each plan is checked when it is made.

With continuous actions a core is the paper's, and its ellipsoid must also miss every keep-out zone.

With discrete actions the policy executes the level nearest to u_eq + K δ, where δ = x − x_eq. While that is
within half a level of the range, it is the linear policy plus a rounding error of at most ½, so

    δₖ = Fᵏ δ₀ + Σⱼ Fʲ D wⱼ,    F = A + B K,  D = [B/2  E],  |w| ≤ 1.

No ellipsoid near the rest point need be invariant. So the proof bounds h·δₖ for every k, every δ₀ in the
ellipsoid and every limit h, by ‖Fᵏᵀ h‖ + Σⱼ ‖Dᵀ Fʲᵀ h‖₁ in the ellipsoid's own coordinates. By induction on
k, the rounding stays within ½, and the limits hold.
"""

from collections.abc import Sequence

import numpy as np

from safe_init._util.arrays import Array, show
from safe_init.certificate.proofs.ellipsoid import verify_ellipsoid
from safe_init.errors import NotCertifiable
from safe_init.models.core import Core
from safe_init.sets.angles import Angles

_MARGIN = 1e-6
# The terms of the sum are added one by one until they have shrunk to this share, and the rest are bounded.
_TAIL, _MOST_TERMS = 1e-3, 4096


def verify_rest_core(core: Core, angles: Angles, is_discrete: bool, names: Sequence[str]) -> None:
    """Raise unless the core's policy keeps its limits for ever, from its ellipsoid."""
    if is_discrete:
        _verify_levels(core, names)
    else:
        verify_ellipsoid(core, names)
    n, zones, turning = len(core.P), core.constraints.zones, list(angles.indices)
    normals = np.zeros((len(zones), n))
    for normal, zone in zip(normals, zones, strict=True):
        normal[list(zone.states)] = -zone.offset(core.x_eq)
    gaps = np.linalg.norm(normals, axis=1)
    with np.errstate(all="ignore"):
        extents = reach(core, np.vstack([normals / gaps[:, None], np.eye(n)[turning]]), is_discrete)
    for zone, gap, extent in zip(zones, gaps, extents, strict=False):
        if not extent < (gap - zone.radius) * (1 - _MARGIN):
            raise _failure(core, f"may enter the keep-out zone {zone.describe(names)}")
    # Zones are repeated only one turn to either side of the angles' own.
    turns = np.abs(core.x_eq[turning] - angles.middle[turning])
    if not ((extents[len(zones) :] < np.pi / 2) & (turns <= np.pi + _MARGIN)).all():
        raise _failure(core, "spans half a turn of an angle, or lies outside that angle's own turn")


def reach(core: Core, normals: Array, is_discrete: bool) -> Array:
    """For each row h, the most that h·δ ever is under the core's policy, from its ellipsoid."""
    unit = 1 / np.sqrt(np.diag(core.P))
    T = unit[:, None] * np.linalg.inv(np.linalg.cholesky(core.P * np.outer(unit, unit))).T
    if not is_discrete:
        return np.linalg.norm(normals @ T, axis=1)
    model = core.model
    F = np.linalg.solve(T, (model.A + model.B @ core.K) @ T)
    D = np.linalg.solve(T, np.c_[model.B / 2, model.generators])
    rate, rows, power = np.linalg.norm(F, 2), (normals @ T)[None], F
    if not rate <= core.alpha < 1:
        return np.full(len(normals), np.inf)
    while np.linalg.norm(power) > _TAIL * (1 - rate) and len(rows) < _MOST_TERMS:
        rows, power = np.concatenate([rows, rows @ power]), power @ power
    lengths, pushes = np.linalg.norm(rows, axis=2), np.abs(rows @ D).sum(axis=2)
    sums = np.cumsum(pushes, axis=0)
    tail = lengths[-1] * (1 + np.linalg.norm(D, axis=0).sum() / (1 - rate))
    return np.asarray(np.maximum((lengths + sums - pushes).max(axis=0), sums[-1] + tail))


def _verify_levels(core: Core, names: Sequence[str]) -> None:
    limits, P = core.limits, core.P
    unit = 1 / np.sqrt(np.abs(np.diag(P)) + 1e-300)
    balanced = P * np.outer(unit, unit)
    if not (np.abs(balanced - balanced.T).max() <= 1e-12 and np.linalg.eigvalsh(balanced)[0] > 1e-9):
        raise _failure(core, "has a P that is not symmetric positive definite")
    # A limit on the action alone is at a level, so the linear policy may pass it by up to half of one.
    D, room = np.abs(limits.D[:, 0]), limits.slack(core.x_eq, core.u_eq)
    is_level = ~limits.C.any(axis=1)
    spare = limits.b / np.where(is_level, D, 1.0) % 1
    room = room + D * np.where(is_level, 0.5 - spare, -0.5)
    kept = reach(core, limits.C + limits.D @ core.K, True) < room * (1 - _MARGIN)
    if not kept.all():
        raise _failure(core, f"may break the limit {limits.describe(int(kept.argmin()), names)}")


def _failure(core: Core, reason: str) -> NotCertifiable:
    return NotCertifiable(f"The certificate does not hold: the core about {show(core.x_eq)} {reason}.")
