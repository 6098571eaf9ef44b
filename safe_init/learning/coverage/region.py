"""Cutting a polytope down to what the rows cover. Each gap is cut off by half-spaces, so it stays convex."""

import numpy as np

from safe_init._util.arrays import Array
from safe_init.errors import NotEnoughData
from safe_init.learning.coverage.actions import ActionSupport
from safe_init.learning.coverage.views import Axes, diagonals, thin_evenly, views_by_size, with_levels_filled
from safe_init.learning.coverage.windows import FINEST, find_gap
from safe_init.learning.regression.kernel import whitening
from safe_init.sets.polytope import (
    directions_in,
    extreme_points,
    remove_redundant,
    sample_polytope,
    satisfied,
    separating_faces,
)

_PROBES, _MOST_ROWS, _ROUNDS = 16_000, 50_000, 30
# Shares of the volume. Empty half-spaces above the first are cut before boxes are sought, so that volume is
# measured on the rows' own shape. Smaller ones wait, since cutting one would hide the tip of a gap.
_GLARING, _SLIGHT = 0.15, 0.004
# Every face slows the filter and the design.
_FACES_PER_COLUMN = 16


class CoveredRegion:
    """The part of the polytope H p ≤ h that the rows cover. The origin is the operating point.

    The rows lie in the polytope, and span about 2 in each column. The last `n_inputs` columns are actions.

    Attributes:
        H, h: the region, with normals of length 1.
        resolution: the largest share of the volume that an empty window may have held.
        gaps: where windows were cut off, as text.

    Raises:
        NotEnoughData: the rows cover no region around the operating point.
    """

    def __init__(
        self, rows: Array, H: Array, h: Array, axes: Axes, n_inputs: int, rng: np.random.Generator
    ) -> None:
        self.H, self.h, self.resolution = H, h, FINEST
        self.gaps: list[str] = []
        self._all_rows, self._axes, self._rng = rows, axes, rng
        self._rows = rows if len(rows) <= _MOST_ROWS else thin_evenly(rows, _MOST_ROWS, rng)
        d, thinned = rows.shape[1], thin_evenly(rows, 3000, rng)
        n, unit = d - n_inputs, np.eye(d)
        supports = {j: ActionSupport(thinned[:, :n], thinned[:, j], rng) for j in range(n, d) if n}

        across = [unit[j] - support.gain @ unit[:n] for j, support in supports.items()]
        principal = np.linalg.eigh(np.atleast_2d(np.cov(thinned.T)))[1].T
        self._normals = np.vstack([diagonals(d), principal, *across])
        for normal in (*unit, *-unit):
            self._cut_at_last_row(normal)
        probes = self._cut_half_spaces(_GLARING)

        oblique = [
            np.array([v @ unit[:n], unit[j]]) for j in supports for v in supports[j].directions if n > 1
        ]
        for j, support in supports.items():
            if support.measure(probes[:4000, :n], probes[:4000, j]):
                self._cut_untried_actions(support, n, j)
        self._cut_boxes(probes, views_by_size(d, oblique))
        self._cut_half_spaces(_SLIGHT)
        self.H, self.h = remove_redundant(self.H, self.h)

    def _probe(self, count: int) -> Array:
        rows = self._rows[satisfied(self.H, self.h, self._rows)]
        if len(rows) <= 2 * rows.shape[1]:
            raise self._refusal("hardly any rows lie in a region around the operating point without a gap")
        return sample_polytope(self.H, self.h, rows, count, self._rng)

    def _add_face(self, normal: Array, offset: float) -> None:
        length = np.linalg.norm(normal)
        self.H, self.h = np.vstack([self.H, normal / length]), np.r_[self.h, offset / length]

    def _cut_at_last_row(self, normal: Array) -> None:
        offset = float((self._all_rows @ normal).max())
        if offset <= 0:
            weights = np.abs(normal)
            names = ", ".join(np.array(self._axes.names)[weights > 0.2 * weights.max()])
            along = names if np.count_nonzero(normal) == 1 else f"a combination of {names}"
            raise self._refusal(
                f"all rows within the limits lie to one side of the operating point, in {along}"
            )
        self._add_face(normal, offset)

    def _cut_half_spaces(self, least: float) -> Array:
        """Cut off empty half-spaces of more than this share, largest first. Returns probes of what is left."""
        faces_left = _FACES_PER_COLUMN * self.H.shape[1]
        for _ in range(_ROUNDS):
            probes = self._probe(_PROBES)
            some = probes[: _PROBES // 4]
            # A probe far from the rows' middle, in their own spread, shows the way to an empty corner.
            whiten, middle = whitening(self._rows), self._rows.mean(axis=0)
            outward = (some - middle) @ whiten.T
            outward = outward[np.argsort(-np.linalg.norm(outward, axis=1))[:512:2]] @ whiten
            normals = np.array_split(
                np.vstack([self._normals, -self._normals, outward]), len(self._normals) // 64 + 4
            )
            beyond = np.vstack(
                [part @ some.T > (self._rows @ part.T).max(axis=0)[:, None] for part in normals]
            )
            counts, kept = beyond.sum(axis=1), np.ones(len(some), dtype=bool)
            while kept.mean() > 0.5 and faces_left and counts.max() > least * kept.sum():
                self._cut_at_last_row(np.vstack(normals)[best := counts.argmax()])
                gone = kept & beyond[best]
                counts, kept, faces_left = counts - beyond[:, gone].sum(axis=1), kept & ~gone, faces_left - 1
            if kept.all() or (least < FINEST and kept.mean() > 0.9):
                break
        if least < FINEST:
            self.resolution = max(self.resolution, float(counts.max() / kept.sum()))
        return probes

    def _cut_boxes(self, probes: Array, groups: list[list[Array]]) -> None:
        rows, weight = with_levels_filled(self._rows, self._rng), 1 / len(probes)
        # Plain views go first, and show a gap's edge best. What they cut is not sought again.
        for views in groups:
            probes = probes[satisfied(self.H, self.h, probes)]
            for view in views if len(probes) > 100 else ():
                gap, resolution = find_gap(rows @ view.T, probes @ view.T, weight)
                self.resolution = max(self.resolution, resolution)
                if gap is None:
                    continue
                # A cell at a gap's edge holds a row, so the gap may reach one cell farther.
                margin = 1.5 * gap.cell_size
                if (np.abs(gap.cells) <= margin).all(axis=1).any():
                    self.gaps.insert(0, self._describe(view, *gap.largest))
                    raise self._refusal("the operating point lies in a gap, or at its edge")
                self.gaps.append(self._describe(view, *gap.largest))
                self._cut_off(gap.cells, margin, view, probes, np.eye(len(view))[None])
            self.H, self.h = remove_redundant(self.H, self.h)

    def _cut_untried_actions(self, support: ActionSupport, n: int, column: int) -> None:
        name, d = self._axes.names[column], self.H.shape[1]
        how = "varies less and less towards the operating point" if support.narrows else "follows the state"
        self.gaps.append(f"{name} {how}, and other actions were not tried")
        if support.untried(np.zeros((1, n)), np.zeros(1)).item():
            raise NotEnoughData(
                f"Data is missing: in the log, {name} {how}, so no range of it around u_eq was tried at x_eq. "
                "Add a random dither that keeps its size at rest."
            )
        for _ in range(_ROUNDS):
            probes = self._probe(2000)
            corners = extreme_points(self.H, self.h, directions_in(whitening(probes), 150, self._rng))
            points = np.vstack([probes, corners])
            untried = points[support.untried(points[:, :n], points[:, column])]
            if not len(untried):
                return
            across = np.eye(d)[column] - support.slope(untried[:, :n]) @ np.eye(n, d)
            self._cut_off(0.93 * untried, np.zeros(d), np.eye(d), probes, across[:, None])
            self.H, self.h = remove_redundant(self.H, self.h)

    def _cut_off(self, points: Array, margin: Array, view: Array, probes: Array, hints: Array) -> None:
        kept = probes[satisfied(self.H, self.h, probes)][:4000]
        for normal, offset in separating_faces(
            points, margin, hints, kept @ view.T, whitening(probes @ view.T)
        ):
            self._add_face(normal @ view, offset)

    def _describe(self, view: Array, low: Array, high: Array) -> str:
        seen = self._all_rows @ view.T
        count = ((seen > low) & (seen < high)).all(axis=1).sum()
        return f"{f'at most {count:,}' if count else 'no'} rows within the limits have {self._axes.describe(view, low, high)}"

    def _refusal(self, reason: str) -> NotEnoughData:
        where = "".join(f" For one, {gap}." for gap in self.gaps[:1])
        return NotEnoughData(
            f"Data is missing: {reason}.{where} Log more steps on all sides of the operating point, "
            "with varied actions at each state; or choose an x_eq among the rows."
        )
