"""Whether a step fits the model."""

from __future__ import annotations

from itertools import combinations
from math import comb, hypot
from typing import TYPE_CHECKING

import daqp
import numpy as np
from numpy.typing import ArrayLike

from safe_init._arrays import Array, Mask, points
from safe_init.filtering.batches import are_few, as_rows
from safe_init.filtering.frame import Frame, carried
from safe_init.filtering.rows import Rows

if TYPE_CHECKING:
    from safe_init.certificate import Certificate

_MOST_NORMALS = 800
_TAME = 1e100


class StepCheck:
    """Tests whether x⁺ − Ax − Bu lies in the zonotope {Gφ + w}, widened by the rounding to float32.

    A zonotope's faces keep their directions however long its generators are, so they are rows of the usual
    form. Where there are too many, the axes reject, least squares accepts, and a solver settles the rest.
    """

    def __init__(self, certificate: Certificate) -> None:
        model, frame = certificate.model, Frame(certificate)
        self.n, self.m = model.B.shape
        self.w = model.disturbance + frame.slop + carried(certificate, frame.u_error)
        self.to_residual = np.hstack([-model.A, -model.B, np.eye(self.n)])
        origin = np.r_[frame.origin, np.zeros(self.n) if model.continuous else model.x_eq]
        active = [i for i, gain in enumerate(model.gains) if gain.any() and model.G[:, i].any()]
        G, gains = model.G[:, active], [np.pad(model.gains[i], ((0, 0), (0, self.n))) for i in active]

        self.has_all_faces = comb(self.n + len(active), self.n - 1) <= _MOST_NORMALS
        normals = _face_normals(G / frame.x_reach[:, None]) if self.has_all_faces else np.eye(self.n)
        normals = np.vstack([normals, -normals]) / frame.x_reach
        # The residual may be at most the support: n·e ≤ |n G| r + |n| w. So r enters with a negative weight.
        self.rows = Rows(
            normals @ self.to_residual, -np.abs(normals @ G), np.abs(normals) @ self.w, gains, origin
        )
        # From here on, the residual is in units of w, and each φ in units that give its column length 1.
        self.lengths = np.linalg.norm(G / self.w[:, None], axis=0)
        self.G = np.ascontiguousarray(G / self.w[:, None] / self.lengths)
        self.least_squares = np.linalg.pinv(self.G)

    def explains(self, x: ArrayLike, u: ArrayLike, x_next: ArrayLike) -> Mask:
        x, u, x_next = points("x", x, self.n), points("u", u, self.m), points("x_next", x_next, self.n)
        if self.has_all_faces and x.ndim == u.ndim == x_next.ndim == 1:
            step = x.tolist() + u.tolist() + x_next.tolist()
            if hypot(*step) < _TAME:
                levels = self.rows.levels_at(step)
                return levels[levels.argmax()] <= 0
        elif self.has_all_faces and are_few(x, u, x_next):
            return np.array([self.explains(*row) for row in zip(x, u, x_next, strict=True)])
        shape, parts = as_rows(x=x, u=u, x_next=x_next)
        steps = np.hstack(parts)
        with np.errstate(all="ignore"):
            fits = (self.rows.highest(steps) <= 0) & (np.abs(steps) < _TAME).all(axis=1)
        if not self.has_all_faces:
            fits[fits] = self._has_channel_values(steps[fits])
        return fits.reshape(shape)[()]

    def _has_channel_values(self, steps: Array) -> Mask:
        residual = (steps - self.rows.origin) @ self.to_residual.T / self.w
        bounds = self.rows.norms(steps) * self.lengths
        phi = np.minimum(np.maximum(residual @ self.least_squares.T, -bounds), bounds)
        left = residual - phi @ self.G.T
        fits = np.abs(left).max(axis=1, initial=0) <= 1
        if not fits.all():
            support = np.abs(left).sum(axis=1) + (np.abs(left @ self.G) * bounds).sum(axis=1)
            for i in np.flatnonzero(~fits & ((left * residual).sum(axis=1) <= support)):
                upper, lower = np.r_[bounds[i] - phi[i], left[i] + 1], np.r_[-bounds[i] - phi[i], left[i] - 1]
                k = phi.shape[1]
                fits[i] = daqp.solve(np.eye(k), np.zeros(k), self.G, upper, lower, primal_tol=1e-9)[2] > 0
        return fits


def _face_normals(G: Array) -> Array:
    """The directions that are orthogonal to n − 1 independent ones among the axes and the columns of G."""
    n = len(G)
    if n == 1:
        return np.ones((1, 1))
    generators = np.vstack([np.eye(n), (G / np.linalg.norm(G, axis=0)).T])
    _, strengths, axes = np.linalg.svd(generators[list(combinations(range(len(generators)), n - 1))])
    normals = axes[strengths[:, -1] > 1e-13, -1]
    largest = np.take_along_axis(normals, np.abs(normals).argmax(axis=1)[:, None], axis=1)
    _, distinct = np.unique((normals / largest).round(13), axis=0, return_index=True)
    return normals[distinct]
