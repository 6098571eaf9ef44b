"""The steepest that a surrogate may be, anywhere in a box."""

import numpy as np
from scipy.spatial import KDTree

from safe_init._util.arrays import Array
from safe_init.learning.lipschitz.bound import flattening, gradient_bounds
from safe_init.learning.regression.kernel import Indices, matern
from safe_init.learning.regression.surrogate import Surrogate

_PROBES = 300
_SEEN_ROWS = 20_000
_NEIGHBOURS = 8  # And four more for each direction.
_LEAST_DOUBT = 0.05


def steepest_in_box(
    surrogate: Surrogate, z: Array, y: Array, half: Array, beta: float, rng: np.random.Generator
) -> float:
    """The largest upper confidence bound on the gradient, by a random search that closes in.

    The box is [−1, 1] in z, and the gradient is by q = `half` · z. It was fitted to (z, y).
    """
    rows = rng.permutation(len(z))[:_SEEN_ROWS]
    z, y = z[rows], y[rows]
    bounds = _Bounds(surrogate, z, y, half, beta)
    shape = (_PROBES, z.shape[1])
    steep = z[np.argsort(-np.linalg.norm(surrogate.gradient(z) / half, axis=1))[: _PROBES // 4]]
    corners = np.unique(rng.choice([-1.0, 1.0], shape), axis=0)
    points = np.vstack([steep, corners, np.clip(rng.uniform(-1.2, 1.2, shape), -1, 1)])
    heights = bounds.at(points)
    for step in (0.3, 0.1, 0.03, 0.01, 0.002):
        best = np.argsort(-heights)[:8]
        near = np.repeat(points[best], 10, axis=0)
        near = np.clip(near + step * rng.normal(size=near.shape), -1, 1)
        points, heights = np.vstack([points[best], near]), np.r_[heights[best], bounds.at(near)]
    return float(heights.max())


class _Bounds:
    def __init__(self, surrogate: Surrogate, z: Array, y: Array, half: Array, beta: float) -> None:
        self.surrogate, self.half, self.beta = surrogate, half, beta
        self.nonlinear = y - z @ surrogate.affine[1:]
        self.places = z @ surrogate.directions.T
        self.tree = KDTree(self.places) if len(surrogate.directions) else None

    def at(self, points: Array) -> Array:
        gradient, doubt = self.surrogate.gradient(points) / self.half, self._doubt(points)
        heading = gradient / np.maximum(np.linalg.norm(gradient, axis=1, keepdims=True), 1e-300)
        entry_std = doubt[:, None] * self.surrogate.gradient_std(points) / self.half
        length_std = self.surrogate.slope_std(points, heading / self.half)
        lost = np.vecdot(self.surrogate.lost_gradient(points) / self.half, heading)
        restored = gradient + (doubt * flattening(lost, length_std))[:, None] * heading
        return gradient_bounds(restored, entry_std, self.beta, doubt * length_std)

    def _doubt(self, points: Array) -> Array:
        """The share of the posterior deviation that applies at each point.

        One kink makes the kernel expect roughness everywhere. Where the nearby rows lie far closer to a plane
        than it expects, its deviation is scaled down to match.
        """
        if self.tree is None:
            return np.ones(len(points))
        count = min(_NEIGHBOURS + 4 * self.tree.m, self.tree.n)
        _, near = self.tree.query(points @ self.surrogate.directions.T, k=count)
        return np.clip(3 * np.sqrt(self._roughness(near)), _LEAST_DOUBT, 1)

    def _roughness(self, groups: Indices) -> Array:
        """For each group of rows, its values' squared distance from a plane, over the prior's for it."""
        places = self.places[groups] - self.places[groups[:, :1]]
        planes, _ = np.linalg.qr(np.concatenate([np.ones((*groups.shape, 1)), places], axis=2))
        off_plane = np.eye(groups.shape[1]) - planes @ planes.mT
        kernels = np.array([matern(group, group) for group in places])
        prior = self.surrogate.amplitude**2 * np.maximum((off_plane * kernels).sum(axis=(1, 2)), 0)
        seen = (np.matvec(off_plane, self.nonlinear[groups]) ** 2).sum(axis=1)
        return seen / (prior + self.surrogate.noise**2 * np.trace(off_plane, axis1=1, axis2=2))
