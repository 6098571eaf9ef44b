"""The convex region around the operating point that the rows cover, with no large empty corner or gap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.data.audit import rows_needed
from safe_init.errors import NotEnoughData
from safe_init.learning.coverage.behavior_policy import BehaviorPolicy
from safe_init.learning.coverage.cuts import plain_directions, separating_faces, thin_directions, whitening
from safe_init.learning.coverage.gaps import find_gaps
from safe_init.learning.normalized_data import some_rows
from safe_init.learning.probes import directions_in
from safe_init.sets.polytope import extreme_points, remove_redundant, sample_polytope, satisfied

_PROBES = 8000
_ROWS = 20_000
_ROUNDS = 40
_FACES_PER_COLUMN = 16
# Empty corners, as shares of the volume. Small ones are cut while half the faces are free, and large ones
# while any are. Past that, a blob has too many corners to cut, and only a glaring one shrinks the region.
_SMALL_CORNER, _LARGE_CORNER, _GLARING_CORNER = 0.002, 0.0075, 0.01
_SHRINK = 0.88
# In more dimensions than this, rows lie so far apart that a rim would take much of the region.
_SHARP_UP_TO = 3


@dataclass(frozen=True)
class Axes:
    """Names for the coordinates being covered; a value in the plant's units is `origin + scale * p`."""

    names: Sequence[str]
    origin: Array
    scale: Array

    def around(self, points: Array, probes: Array) -> str:
        """Where the points are, by the coordinates that set them apart from the probes."""
        narrowness = np.ptp(points, axis=0) / np.ptp(probes, axis=0)
        low, high = self.origin + self.scale * np.array([points.min(axis=0), points.max(axis=0)])
        telling = np.flatnonzero(narrowness <= max(narrowness.min() + 0.1, 0.75)).tolist()
        return " with ".join(f"{self.names[i]} from {low[i]:.3g} to {high[i]:.3g}" for i in telling)


@dataclass
class Findings:
    """What the rows were seen to miss. Part of a region holds only part of a gap, too little to find anew."""

    faces: list[tuple[Array, float]] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    has_untried: bool = False
    surrounds_rest: bool = False


class Coverage:
    """Cuts the polytope H p ≤ h down to what the rows cover. The origin is the operating point.

    Volumes are measured with evenly spread probes. An empty corner is cut at the last row, and where faces
    run out the sparsest move in. A gap is cut off with what lies behind it, and added to `findings`. The last
    `n_inputs` columns are actions, and `habit` is the policy that chose them.
    """

    def __init__(
        self,
        rows: Array,
        H: Array,
        h: Array,
        axes: Axes,
        rng: np.random.Generator,
        findings: Findings,
        n_inputs: int = 0,
        behavior: BehaviorPolicy | None = None,
    ) -> None:
        self.H, self.h, self._findings, self._behavior = H, h, findings, behavior
        self._all_rows, self._axes, self._n_inputs, self._rng = rows, axes, n_inputs, rng
        self._require_rows_at_rest()
        for face in findings.faces:
            self._add_face(*face)
        self._keep_rows_inside()
        d = rows.shape[1]
        outward = np.vstack([np.eye(d), thin_directions(self._rows, d - n_inputs)])
        for normal in np.vstack([outward, -outward]):
            self._add_face(normal, float((self._all_rows @ normal).max()))
        self._most_faces = len(self.h) + _FACES_PER_COLUMN * d
        for _ in range(_ROUNDS):
            if self._refine():
                return
            self.H, self.h = remove_redundant(self.H, self.h)
            self._keep_rows_inside()
        raise self._refusal("the rows are too unevenly spread to cover any region around the operating point")

    def _refine(self) -> bool:
        """One round of cuts; True if the region is now covered."""
        probes = sample_polytope(self.H, self.h, self._rows, _PROBES, self._rng)
        probes[0] = 0
        kept, largest = self._cut_corners(probes)
        if largest > np.clip(60 / len(self._rows), _GLARING_CORNER, 0.1):
            self._shrink(probes[kept])
            return False
        return kept.mean() > 0.8 and not (self._cut_untried(probes[kept]) or self._cut_gaps(probes[kept]))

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

    def _add_face(self, normal: Array, offset: float) -> None:
        length = np.linalg.norm(normal)
        if offset <= 0:
            weights = np.abs(normal)
            names = ", ".join(np.array(self._axes.names)[weights > 0.2 * weights.max()])
            raise self._refusal(f"all rows lie to one side of the operating point, in {names}")
        self.H, self.h = np.vstack([self.H, normal / length]), np.r_[self.h, offset / length]

    def _cut_corners(self, probes: Array) -> tuple[Mask, float]:
        """Cut the largest empty corners. Returns the probes left, and the largest share that is not cut."""
        normals = self._corner_normals(probes)
        blocks = np.array_split(normals, len(normals) // 256 + 1)
        last = [(self._rows @ block.T).max(axis=0) for block in blocks]
        beyond = np.vstack([block @ probes.T > end[:, None] for block, end in zip(blocks, last, strict=True)])
        counts, kept = beyond.sum(axis=1), np.ones(len(probes), dtype=bool)
        small = np.clip(10 / len(self._rows), _SMALL_CORNER, _LARGE_CORNER)
        while kept.mean() > 0.3:
            largest = counts.argmax()
            share = counts[largest] / kept.sum()
            most_faces = self._most_faces if share > _LARGE_CORNER else self._most_faces // 2
            if share <= small or len(self.h) >= most_faces:
                return kept, float(share)
            self._add_face(normals[largest], float(np.concatenate(last)[largest]))
            gone = kept & beyond[largest]
            counts, kept = counts - beyond[:, gone].sum(axis=1), kept & ~gone
        return kept, 0.0

    def _corner_normals(self, probes: Array) -> Array:
        """Plain directions, and whitened ones that are random or point at the loneliest probes."""
        whiten = whitening(self._rows)
        white = (probes - self._rows.mean(axis=0)) @ whiten.T
        loneliest = white[np.argsort(-np.linalg.norm(white, axis=1))[:1024:8]]
        random = self._rng.standard_normal((128, len(whiten)))
        plain = plain_directions(probes)
        return np.vstack([plain, -plain, np.vstack([loneliest, random]) @ whiten])

    def _cut_gaps(self, probes: Array) -> bool:
        """Cut off the gaps among these probes; True if there were any."""
        whiten = whitening(self._rows)
        slanted = np.vstack([np.eye(len(whiten)), self._rng.standard_normal((16, len(whiten)))]) @ whiten
        directions = np.vstack([plain_directions(probes), slanted if len(whiten) > 1 else slanted[:0]])
        kept = np.ones(len(probes), dtype=bool)
        views = self._behavior.views if self._behavior else []
        for gap in find_gaps(self._rows, probes, directions, self._n_inputs, views, self._rng):
            # What an earlier cut has mostly removed is judged afresh in the next round. The rest of a gap in
            # two columns is not, since it is real, and may by then be too small to find.
            if (gap.probes & kept).sum() > (0 if len(gap.view) == 2 else 0.7 * gap.probes.sum()):
                where = self._axes.around(probes[gap.probes], probes)
                hole, tapers = probes[gap.probes & kept], len(gap.view) <= _SHARP_UP_TO
                self._findings.faces += self._cut_off(hole, gap.view, probes, where, tapers=tapers)
                kept &= satisfied(self.H, self.h, probes) & ~gap.probes
        return not kept.all()

    def _cut_untried(self, probes: Array) -> bool:
        """Cut off actions far from the logging policy's; once there were many, down to the last corner."""
        if self._behavior is None:
            return False
        untried = self._behavior.untried(probes)
        self._findings.has_untried |= bool(untried.mean() > _LARGE_CORNER)
        if not self._findings.has_untried:
            return False
        edge = 0.95 * extreme_points(self.H, self.h, directions_in(whitening(probes), 200, self._rng))
        hole = np.vstack([probes[untried], edge[self._behavior.untried(edge)]])
        if len(hole):
            where = "actions far from those of the feedback law that made the log"
            self._cut_off(hole, np.eye(hole.shape[1]), probes, where, tapers=False)
        return bool(len(hole))

    def _cut_off(
        self, hole: Array, view: Array, probes: Array, where: str, *, tapers: bool
    ) -> list[tuple[Array, float]]:
        if not hole.any(axis=1).all():
            self._findings.missing.insert(0, where)
            self._findings.surrounds_rest = True
            self._require_rows_at_rest()
        self._findings.missing.append(where)
        faces = list(separating_faces(hole, view, probes, self._rows, tapers=tapers))
        for face in faces:
            self._add_face(*face)
        self._most_faces += len(faces)
        return faces

    def _require_rows_at_rest(self) -> None:
        if self._findings.surrounds_rest:
            raise self._refusal("the operating point lies in a gap")

    def _refusal(self, reason: str) -> NotEnoughData:
        where = "".join(f" No rows have {place}." for place in self._findings.missing[:1])
        return NotEnoughData(
            f"Data is missing: {reason}.{where} Log more steps on all sides of the operating point, "
            "with varied actions at each state."
        )
