"""How much action noise a certified loop can absorb."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_continuous_lyapunov, solve_discrete_lyapunov

from safe_init._util.arrays import Array, vector
from safe_init._util.spectrum import spectral_radius
from safe_init.certificate.certificate import Certificate
from safe_init.sets.ellipsoid import half_widths

# The mean of xᵀPx that the noise may sustain. More explores faster, and meets the shield more often.
LEVEL = 0.05
# Of each input's half-range. More would often be clipped at the bounds.
LARGEST_SHARE = 0.3


def exploration_std(certificate: Certificate, low: ArrayLike, high: ArrayLike) -> Array:
    """A standard deviation for each input, such that u = Kx plus white noise stays well inside the ellipsoid.

    The noise is one share of every input's half-range, taken within the certificate's limits.

    Args:
        certificate: any certificate.
        low, high: the bounds of the actions.

    Returns:
        The standard deviations, in the actions' own units.

    Raises:
        BadData: a bound is not finite, or has the wrong size.

    Example:
        >>> bool(0 < exploration_std(certificate, -1, 1)[0] <= 0.3)
        True
    """
    core = certificate.core
    model = core.model
    n, m = certificate.n_states, certificate.n_inputs
    least, most = certificate.limits.bounds()
    low, high = vector("low", low, m), vector("high", high, m)
    half_range = np.minimum(high - low, most[n:] - least[n:]) / 2
    if certificate.predictive is not None:  # Its safe set is far larger than its ellipsoid.
        return half_range * LARGEST_SHARE

    # In units of the ellipsoid's extent the Lyapunov equation is well scaled.
    extent = half_widths(core.P)
    loop = (model.A + model.B @ core.K) * extent / extent[:, None]
    push = model.B * half_range / extent[:, None]
    if not model.continuous:
        covariance = solve_discrete_lyapunov(loop, push @ push.T)
    else:
        # Noise is held for a step; without one, for as long as the fastest mode lasts.
        hold = certificate.dt or 1 / spectral_radius(loop)
        covariance = solve_continuous_lyapunov(loop, -hold * push @ push.T)
    level = np.trace(core.P * np.outer(extent, extent) @ covariance)
    return half_range * np.sqrt(LEVEL / max(level, LEVEL / LARGEST_SHARE**2))
