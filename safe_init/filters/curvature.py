"""The norms' derivatives in the action, for sequential quadratic programming, as kernels.

The variable y gives the action u = u_eq + stretch × y. `features` and `arguments` are as in `levels`.
"""

from math import sqrt

from safe_init._util.arrays import Array
from safe_init._util.kernels import kernel
from safe_init.filters.levels import argument, copy
from safe_init.filters.loop_hints import short_loops

# Next to a cone's tip the curvature has no bound, and more than this would only hold the iteration still.
_MOST_CURVATURE = 1e7
# Stands in for a norm of zero.
_TINY = 1e-150


@kernel
def norm_gradients(arguments: Array, features: Array, stretch: Array, gradients: Array) -> None:
    """A row of `gradients` for each norm: its gradient in y, or 0 at the tip of its cone."""
    short_loops()
    size, m = arguments.shape[1] - 2, len(stretch)
    for norm in range(len(gradients)):
        for i in range(m):
            gradients[norm, i] = 0.0
    for row in range(len(arguments)):
        norm = int(arguments[row, size + 1])
        share = argument(arguments, row, features) / (features[size + 1 + norm] + _TINY)
        for i in range(m):
            gradients[norm, i] += share * arguments[row, size - m + i] * stretch[i]


@kernel
def lagrangian_hessian(
    arguments: Array, features: Array, stretch: Array, unit: Array, gradients: Array, pull: Array, H: Array
) -> None:
    """The Hessian of ½ ‖y‖² + Σ pullᵢ rᵢ. The curvature is capped, in the `unit` of each action."""
    short_loops()
    size, m, trace = arguments.shape[1] - 2, len(stretch), 0.0
    for i in range(m):
        for j in range(m):
            total = 0.0
            for row in range(len(arguments)):
                norm = int(arguments[row, size + 1])
                weight = pull[norm] / (features[size + 1 + norm] + _TINY)
                total += weight * arguments[row, size - m + i] * arguments[row, size - m + j]
            if i == j:
                trace += total * unit[i] * unit[i]
            total *= stretch[i] * stretch[j]
            for norm in range(len(gradients)):
                weight = pull[norm] / (features[size + 1 + norm] + _TINY)
                total -= weight * gradients[norm, i] * gradients[norm, j]
            H[i, j] = total
    damping = 1 / max(1.0, trace / _MOST_CURVATURE)
    for i in range(m):
        for j in range(m):
            H[i, j] = H[i, j] * damping + (1.0 if i == j else 0.0)


@kernel
def whiten(H: Array, y: Array, target: Array, faces: Array, count: int, whitened: Array) -> None:
    """Write the quadratic model about y as a least-distance problem in Lᵀ y, where H = L Lᵀ.

    L overwrites H, and the new target the old. `whitened` takes the first `count` faces.
    """
    short_loops()
    m = len(H)
    for i in range(m + 1):
        copy(faces[i], whitened[i, :count])
    for i in range(m):
        target[i] -= y[i]
        for j in range(m):
            target[i] += H[i, j] * y[j]
    for i in range(m):
        for j in range(i + 1):
            total = H[i, j]
            for k in range(j):
                total -= H[i, k] * H[j, k]
            H[i, j] = sqrt(total) if i == j else total / H[j, j]
        for j in range(i):
            target[i] -= H[i, j] * target[j]
            for column in range(count):
                whitened[i, column] -= H[i, j] * whitened[j, column]
        inverse = 1 / H[i, i]
        target[i] *= inverse
        for column in range(count):
            whitened[i, column] *= inverse


@kernel
def unwhiten(L: Array, point: Array) -> None:
    """Overwrite Lᵀ y with y."""
    short_loops()
    for i in range(len(L) - 1, -1, -1):
        for k in range(i + 1, len(L)):
            point[i] -= L[k, i] * point[k]
        point[i] /= L[i, i]
