"""How the rows are looked at: thinned evenly, and a few coordinates at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from safe_init._util.arrays import Array
from safe_init.learning.normalized_data import some_rows

# The number of views grows with the cube of the columns, so wider archives get pairs of axes alone.
_ALL_VIEWS_UP_TO = 6
_FEWEST_LEVELS = 9


@dataclass(frozen=True)
class Axes:
    """Names for the coordinates p that are covered. In the plant's units, a point is `origin + scale * p`."""

    names: Sequence[str]
    origin: Array
    scale: Array
    condition: str = ""

    def describe(self, view: Array, low: Array, high: Array) -> str:
        """The box low < view p < high as text. It is rounded inwards, so that an empty one stays empty."""
        parts = []
        for row, *ends in zip(view, low, high, strict=True):
            (used,) = np.nonzero(row)
            unit = (row / self.scale)[np.abs(row).argmax()]
            weights = row / self.scale / unit
            first, last = np.sort(np.array(ends) / unit + weights @ self.origin)
            digits = 2 - int(np.floor(np.log10(last - first)))
            first, last = (round(end, digits) + 0.0 for end in (first + 10.0**-digits, last - 10.0**-digits))
            terms = " ".join(f"{weights[i]:+.5g} {self.names[i]}" for i in used[:6]) + " ..." * (
                len(used) > 6
            )
            parts.append(
                f"{self.names[used[0]] if len(used) == 1 else f'({terms})'} from {first:.12g} to {last:.12g}"
            )
        return " with ".join(parts) + self.condition


def thin_evenly(rows: Array, most: int, rng: np.random.Generator) -> Array:
    """One row from each cell of a grid, so that a cluster counts as little as a single visit."""
    cells_per_unit = max(20_000 ** (1 / rows.shape[1]), 8) / 2
    keys = np.floor(rows * cells_per_unit) @ rng.random(rows.shape[1])
    kept = np.sort(np.unique(keys, return_index=True)[1])
    return rows[kept[some_rows(len(kept), most, rng)]]


def with_levels_filled(rows: Array, rng: np.random.Generator) -> Array:
    """The rows, and copies smeared over one step of any encoder or grid, which is no gap if it is fine."""
    steps = np.zeros(rows.shape[1])
    for i, column in enumerate(rows.T):
        values, counts = np.unique(column.round(7), return_counts=True)
        if len(levels := values[counts > 2]) >= _FEWEST_LEVELS:
            steps[i] = np.median(np.diff(levels))
    copies = [rows + steps * rng.uniform(-0.5, 0.5, rows.shape) for _ in range(2 * int(steps.max() > 0.004))]
    return np.vstack([rows, *copies])


def diagonals(columns: int) -> Array:
    """The sums and the differences of all pairs of axes."""
    pairs = combinations(np.eye(columns), 2)
    return np.reshape([a + sign * b for a, b in pairs for sign in (1, -1)], (-1, columns))


def views_by_size(columns: int, oblique: Sequence[Array]) -> list[list[Array]]:
    """The views of one, two and three coordinates. `oblique` are further pairs of directions."""
    axes = np.eye(columns)
    pairs, triples = ([axes[list(group)] for group in combinations(range(columns), size)] for size in (2, 3))
    if columns > _ALL_VIEWS_UP_TO:
        return [list(axes[:, None]), [*pairs, *oblique]]
    turns = [np.array([[1, slope], [-slope, 1]]) for slope in (1, 0.4, -0.4)]
    turned = [turn @ pair for pair in pairs for turn in turns]
    return [list(axes[:, None]), [*pairs, *oblique], turned, triples]
