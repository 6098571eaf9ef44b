"""The convex region around the operating point that the rows cover, with no large empty corner or gap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from safe_init._arrays import Array, Mask
from safe_init.data.audit import rows_needed
from safe_init.errors import NotEnoughData
from safe_init.learning.frame import satisfied, some_rows
from safe_init.learning.gaps import Gap, find_gaps
from safe_init.learning.probes import spread_evenly, without_idle_faces

_PROBES = 8000
_ROWS = 20_000
_ROUNDS = 25
_FACES_PER_COLUMN = 16
# An empty corner above the larger share is never left. Smaller ones go too, while there are faces to spare.
_LARGE_CORNER, _SMALL_CORNER = 0.0075, 0.002
_SHRINK = 0.88


@dataclass(frozen=True)
class Axes:
    """Names for the coordinates being covered; a value in the plant's units is `origin + scale * p`."""

    names: Sequence[str]
    origin: Array
    scale: Array

    def around(self, points: Array, probes: Array) -> str:
        """Where the points are, by the coordinates that set them apart from the probes."""
        narrowness = np.ptp(points, axis=0) / np.ptp(probes, axis=0)
        low, high = (
            self.origin + self.scale * points.min(axis=0),
            self.origin + self.scale * points.max(axis=0),
        )
        telling = np.flatnonzero(narrowness <= max(narrowness.min() + 0.1, 0.75))
        return " with ".join(f"{self.names[i]} from {low[i]:.3g} to {high[i]:.3g}" for i in telling)


class Coverage:
    """Cuts the polytope H p ≤ h down to what the rows cover. The origin is the operating point.

    Volumes are measured with evenly spread probes. An empty corner is cut at the last row; a gap is cut off
    together with what lies behind it; where no cut helps, the sparsest faces move in. `missing` lists the gaps.
    """

    def __init__(
        self, rows: Array, H: Array, h: Array, axes: Axes, n_inputs: int, rng: np.random.Generator
    ) -> None:
        self.H, self.h = H, h
        self.missing: list[str] = []
        self._all_rows, self._axes, self._n_inputs, self._rng = rows, axes, n_inputs, rng
        self._keep_rows_inside()
        d = rows.shape[1]
        self._cut_at_last_row(np.vstack([np.eye(d), -np.eye(d)]))
        variances, principal = np.linalg.eigh(np.atleast_2d(np.cov(self._rows.T)))
        thin = principal.T[variances < 0.02 * variances[-1]]
        self._cut_at_last_row(np.vstack([thin, -thin]))
        self._most_faces = len(self.h) + _FACES_PER_COLUMN * d
        for _ in range(_ROUNDS):
            if self._refine():
                return
            self._keep_rows_inside()
        raise self._refusal("the rows are too unevenly spread to cover any region around the operating point")

    def _refine(self) -> bool:
        """One round of cuts; True if the region is now covered."""
        probes = spread_evenly(self.H, self.h, self._rows, _PROBES, self._rng)
        probes[0] = 0
        kept, has_large_corner = self._cut_corners(probes)
        if has_large_corner:
            self._shrink(probes[kept])
        elif kept.mean() > 0.8 and not self._cut_gaps(probes[kept]):
            return True
        self.H, self.h = without_idle_faces(self.H, self.h)
        return False

    def _shrink(self, probes: Array) -> None:
        """Move in the faces that have the fewest rows near them for their volume."""
        near_rows, near_probes = (
            (points @ self.H.T > _SHRINK * self.h).mean(axis=0) for points in (self._rows, probes)
        )
        density = near_rows / (near_probes + 1 / len(probes))
        self.h = np.where(density <= np.median(density), _SHRINK * self.h, self.h)

    def _keep_rows_inside(self) -> None:
        self._all_rows = self._all_rows[satisfied(self.H, self.h + 1e-7, self._all_rows)]
        count, d = self._all_rows.shape
        if count < rows_needed(d):
            raise self._refusal(f"only {count} rows are left in a region around the operating point")
        self._rows = self._all_rows[some_rows(count, _ROWS, self._rng)]

    def _cut_at_last_row(self, normals: Array) -> None:
        for normal in normals:
            self._add_face(normal, float((self._all_rows @ normal).max()))

    def _add_face(self, normal: Array, offset: float) -> None:
        length = np.linalg.norm(normal)
        if offset <= 0:
            weights = np.abs(normal)
            names = ", ".join(np.array(self._axes.names)[weights > 0.2 * weights.max()])
            raise self._refusal(f"all rows lie to one side of the operating point, in {names}")
        self.H, self.h = np.vstack([self.H, normal / length]), np.r_[self.h, offset / length]

    def _cut_corners(self, probes: Array) -> tuple[Mask, bool]:
        """Cut the largest empty corners. Returns the probes left, and whether a large corner remains."""
        normals = self._corner_normals(probes)
        blocks = np.array_split(normals, len(normals) // 256 + 1)
        last = [(self._rows @ block.T).max(axis=0) for block in blocks]
        beyond = np.vstack([block @ probes.T > end[:, None] for block, end in zip(blocks, last, strict=True)])
        counts, kept = beyond.sum(axis=1), np.ones(len(probes), dtype=bool)
        small = np.clip(10 / len(self._rows), _SMALL_CORNER, _LARGE_CORNER)
        while kept.mean() > 0.3:
            largest = counts.argmax()
            share = counts[largest] / kept.sum()
            is_large = share > max(_LARGE_CORNER, 10 / len(self._rows))
            if share <= small or len(self.h) >= (self._most_faces if is_large else self._most_faces // 2):
                return kept, bool(is_large)
            self._add_face(normals[largest], float(np.concatenate(last)[largest]))
            gone = kept & beyond[largest]
            counts, kept = counts - beyond[:, gone].sum(axis=1), kept & ~gone
        return kept, False

    def _corner_normals(self, probes: Array) -> Array:
        """Axes, their pairs, and directions that are random or point at the loneliest probes once whitened."""
        whiten = _whitening(self._rows)
        white = (probes - self._rows.mean(axis=0)) @ whiten.T
        loneliest = white[np.argsort(-np.linalg.norm(white, axis=1))[:1024:8]]
        random = self._rng.standard_normal((128, len(whiten)))
        plain = _plain_directions(probes)
        return np.vstack([plain, -plain, np.vstack([loneliest, random]) @ whiten])

    def _cut_gaps(self, probes: Array) -> bool:
        """Cut off the gaps among these probes; True if there were any."""
        whiten = _whitening(self._rows)
        slanted = np.vstack([np.eye(len(whiten)), self._rng.standard_normal((16, len(whiten)))]) @ whiten
        directions = np.vstack([_plain_directions(probes), slanted if len(whiten) > 1 else slanted[:0]])
        kept, stuck = np.ones(len(probes), dtype=bool), False
        for gap in find_gaps(self._rows, probes, directions, self._n_inputs, self._rng):
            # What an earlier cut has mostly removed is judged afresh in the next round.
            if (gap.probes & kept).sum() < 0.7 * gap.probes.sum():
                continue
            self.missing.append(self._axes.around(probes[gap.probes], probes))
            if gap.probes[0]:
                self.missing = self.missing[-1:]
                raise self._refusal("the operating point lies in a gap")
            face = _cheapest_cut(Gap(gap.probes & kept, gap.view), probes, self._rows)
            if face is None:
                stuck = True
            else:
                self._add_face(*face)
                kept &= probes @ face[0] < face[1]
        if stuck and kept.all():
            self._shrink(probes)
        return stuck or not kept.all()

    def _refusal(self, reason: str) -> NotEnoughData:
        where = f" No rows have {self.missing[0]}." if self.missing else ""
        return NotEnoughData(
            f"Data is missing: {reason}.{where} Log more steps on all sides of the operating point, "
            "with varied actions at each state."
        )


def _whitening(points: Array) -> Array:
    covariance = np.atleast_2d(np.cov(points.T))
    return np.linalg.inv(np.linalg.cholesky(covariance + 1e-12 * np.eye(len(covariance))))


def _plain_directions(probes: Array) -> Array:
    axes = np.diag(1 / np.ptp(probes, axis=0))
    pairs = [first + sign * second for first, second in combinations(axes, 2) for sign in (1, -1)]
    return np.vstack([axes, *pairs])


def _cheapest_cut(gap: Gap, probes: Array, rows: Array) -> tuple[Array, float] | None:
    """The face between the origin and the gap that loses least volume and rows, if any face separates them."""
    hole, plain = probes[gap.probes], _plain_directions(probes)
    view = np.eye(rows.shape[1]) if gap.view is None else gap.view
    view = _whitening(rows @ view.T) @ view
    towards = np.array([(hole @ view.T).mean(axis=0), _nearest_in_hull(hole @ view.T)]) @ view
    normals = np.vstack([plain, -plain, towards])
    offsets = (hole @ normals.T).min(axis=0)
    normals, offsets = normals[offsets > 0], offsets[offsets > 0]
    if not len(offsets):
        return None
    cheapest = np.argmin(sum((points @ normals.T >= offsets).mean(axis=0) for points in (probes, rows)))
    return normals[cheapest], float(offsets[cheapest])


def _nearest_in_hull(points: Array) -> Array:
    """The point of the convex hull that is nearest the origin, up to a positive factor."""
    return (
        nnls(np.vstack([points.T, np.ones(len(points))]), np.r_[np.zeros(points.shape[1]), 1.0])[0] @ points
    )
