"""An agent that seeks the frontier: it tries behaviours on the learned model, and takes the most novel one.

A behaviour is a clipped linear feedback, u = b + W (x − centre). It is safe only behind a shield.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from safe_init._util.arrays import Array
from safe_init.certificate import Certificate
from safe_init.models.nonlinear import features
from safe_init.sets.angles import short_way

# More behaviours find the frontier more surely, and more visited points judge novelty better. Both take time.
_BEHAVIOURS, _VISITED = 24, 2500
# A behaviour is foreseen and followed for a share of the planner's horizon from this range, log-uniformly.
_LENGTH, _FEWEST_STEPS, _MOST_STEPS = (0.15, 0.7), 5, 60
# Passing the furthest that a state has been, by one half-range, counts as this many steps of full novelty.
_RECORD = 20.0
# The share of actions that are random in place of the behaviour's, for each behaviour from this range.
_RANDOM_SHARE = (0.03, 0.4)


class CuriousAgent:
    """Call `begin` at each reset, and `act` at each step."""

    def __init__(self, visited: Array, rng: np.random.Generator) -> None:
        self._rng, self._visited, self._remaining = rng, list(visited), 0

    def begin(self) -> None:
        self._remaining = 0

    def act(self, certificate: Certificate, s: Array) -> Array:
        """A proposal at the state s of this certificate's model."""
        predictive = certificate.predictive
        assert predictive is not None
        if self._remaining <= 0 or len(s) != self._centre.shape[-1]:
            self._choose(certificate, s)
        self._remaining -= 1
        low, high = predictive.action_low, predictive.action_high
        u = self._offset + self._gain @ short_way(s - self._centre, predictive.model.angles)
        if self._rng.random() < self._random_share:
            u = (low + high) / 2 + (high - low) * self._rng.uniform(-0.8, 0.8, len(u))
        u = np.clip(u, low, high)
        self._visited.append(s[: certificate.n_states].copy())
        return np.rint(u) if predictive.is_discrete else u

    def _choose(self, certificate: Certificate, s: Array) -> None:
        predictive, rng = certificate.predictive, self._rng
        assert predictive is not None
        share, self._random_share = np.exp(rng.uniform(*np.log([_LENGTH, _RANDOM_SHARE]).T))
        length = int(np.clip(share * predictive.planner.horizon, _FEWEST_STEPS, _MOST_STEPS))
        offsets, gains, centres = self._behaviours(certificate, s)
        scores = self._novelty(certificate, _paths(certificate, s, offsets, gains, centres, length))
        best = int((scores * rng.uniform(0.7, 1, len(scores)) + 1e-9 * rng.random(len(scores))).argmax())
        self._offset, self._gain, self._centre, self._remaining = (
            offsets[best],
            gains[best],
            centres[best],
            length,
        )

    def _behaviours(self, certificate: Certificate, s: Array) -> tuple[Array, Array, Array]:
        """A core's policy that is aimed past its rest point; a steady push; or a push that pumps energy."""
        predictive, rng = certificate.predictive, self._rng
        assert predictive is not None
        low, high, scale = predictive.action_low, predictive.action_high, predictive.model.scale[: len(s)]
        cores = [certificate.cores[i] for i in rng.integers(len(certificate.cores), size=_BEHAVIOURS)]
        offsets, gains = np.array([core.u_eq for core in cores]), np.array([core.K for core in cores])
        centres = np.array([core.x_eq for core in cores])
        kind = rng.choice(3, _BEHAVIOURS, p=[0.5, 0.25, 0.25])
        shifts = scale * rng.normal(size=centres.shape) * rng.uniform(0, 1.5, (_BEHAVIOURS, 1))
        centres = centres + (kind == 0)[:, None] * shifts * (rng.random(centres.shape) < 2 / len(s))
        pushes = (low + high) / 2 + (high - low) * rng.uniform(-1, 1, offsets.shape)
        pumps = 5 * (high - low)[:, None] * rng.normal(size=gains.shape) / scale
        pumps *= rng.random(gains.shape) < 1.5 / len(s)
        gains = np.where(kind[:, None, None] == 0, gains, pumps * (kind == 2)[:, None, None])
        return np.where(kind[:, None] == 1, pushes, offsets), gains, centres

    def _novelty(self, certificate: Certificate, paths: Array) -> Array:
        """For each path, how far its states lie from those visited, and beyond all of them."""
        assert certificate.predictive is not None
        model, n = certificate.predictive.model, certificate.n_states
        if len(self._visited) > 2 * _VISITED:
            self._visited = _thinned(np.array(self._visited), model.scale[:n])
        unit = np.r_[model.scale[:n], np.ones(len(model.angles))]
        unit[list(model.angles)] = np.minimum(unit[list(model.angles)], 1.0)
        is_known = np.isfinite(paths[..., 0])
        seen, places = (
            features(x[:, :n], model.centre[:n], model.angles) / unit
            for x in (np.array(self._visited), paths[is_known])
        )
        values = np.zeros((2, *is_known.shape))
        values[0][is_known] = KDTree(seen, balanced_tree=False).query(places, eps=0.5)[0]
        values[1][is_known] = (
            np.maximum(places - seen.max(axis=0), seen.min(axis=0) - places).clip(0).sum(axis=1)
        )
        return np.asarray(
            np.minimum(values[0] / model.bound.reach, 1).sum(axis=0) + _RECORD * values[1].max(axis=0)
        )


def _paths(
    certificate: Certificate, s: Array, offsets: Array, gains: Array, centres: Array, length: int
) -> Array:
    """The states under each behaviour, step by step; NaN from where it leaves the limits or the model."""
    predictive, kind = certificate.predictive, certificate.predictive_filter
    assert predictive is not None
    x, paths, points = np.tile(s, (len(offsets), 1)), [], []
    for _ in range(length):
        u = offsets + np.matvec(gains, short_way(x - centres, predictive.model.angles))
        u = np.clip(u, predictive.action_low, predictive.action_high)
        points.append(np.c_[x, np.rint(u) if predictive.is_discrete else u])
        paths.append(x := x + kind.model.steps(points[-1])[0])
    states = np.array(paths)
    is_near = kind.model.distances(np.vstack(points)).reshape(length, -1) < predictive.model.bound.reach
    is_kept = certificate.limits.contains(certificate.angles.wrap(states[..., : certificate.n_states]))
    return np.where(np.logical_and.accumulate(is_near & is_kept)[..., None], states, np.nan)


def _thinned(visited: Array, scale: Array) -> list[Array]:
    """The outermost states, and one from each cell of a grid that is coarse enough to leave few."""
    outermost, cell, kept = visited[np.r_[visited.argmin(axis=0), visited.argmax(axis=0)]], 0.02, visited
    while len(kept) > _VISITED:
        kept, cell = (
            kept[np.unique(np.floor(kept / (cell * scale)), axis=0, return_index=True)[1]],
            1.3 * cell,
        )
    return [*outermost, *kept]
