"""How much action noise a certified loop can absorb."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_continuous_lyapunov, solve_discrete_lyapunov

from safe_init._util.arrays import Array, vector
from safe_init.certificate.certificate import Certificate
from safe_init.sets.ellipsoid import half_widths

LEVEL = 0.05  # The mean of xᵀPx that the noise may sustain, where the ellipsoid's edge is at 1.
LARGEST_SHARE = 0.3  # Of the half-range of each input.


def exploration_std(certificate: Certificate, low: ArrayLike, high: ArrayLike) -> Array:
    """A standard deviation for each input, such that u = Kx plus white noise stays well inside the ellipsoid.

    `low` and `high` bound the actions. The noise is one share of every input's half-range, taken within the
    certificate's limits.
    """
    model = certificate.model
    n, m = model.n_states, model.n_inputs
    least, most = certificate.limits.bounds()
    low, high = vector("low", low, m), vector("high", high, m)
    half_range = np.minimum(high - low, most[n:] - least[n:]) / 2

    # In units of the ellipsoid's extent the Lyapunov equation is well scaled.
    extent = half_widths(certificate.P)
    loop = (model.A + model.B @ certificate.K) * extent / extent[:, None]
    push = model.B * half_range / extent[:, None]
    if not model.continuous:
        covariance = solve_discrete_lyapunov(loop, push @ push.T)
    else:
        # Noise is held for a step; without one, for as long as the fastest mode lasts.
        hold = certificate.dt or 1 / np.abs(np.linalg.eigvals(loop)).max()
        covariance = solve_continuous_lyapunov(loop, -hold * push @ push.T)
    level = np.trace(certificate.P * np.outer(extent, extent) @ covariance)
    return half_range * np.sqrt(LEVEL / max(level, LEVEL / LARGEST_SHARE**2))
