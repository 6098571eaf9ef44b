"""Faults of an archive that are better named than learned from."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from safe_init._util.arrays import Array, Mask
from safe_init.errors import BadData, NotEnoughData

_FEWEST_ROWS = 100
_ROWS_PER_COLUMN = 15
# The filter lets through any action between the logged levels, and a dead band may lie there.
_FEWEST_LEVELS, _FEWEST_ACTION_LEVELS = 9, 20
# Below this spread, against the widest, a combination of columns varies by little more than its rounding.
_NO_SPREAD = 2e-4
# A jump is measured in half-ranges of the data.
_SMALLEST_JUMP = 0.1
_EXAMINED = 3000


def rows_needed(columns: int) -> int:
    return max(_FEWEST_ROWS, _ROWS_PER_COLUMN * columns)


def require_rows(distinct: int, inside: int, total: int, columns: int) -> None:
    if distinct < rows_needed(columns):
        raise NotEnoughData(
            f"Too few rows: of the archive's {total:,}, {inside:,} lie inside the constraints, and "
            f"{distinct:,} of those are distinct. At least {rows_needed(columns)} are needed; log more steps "
            "inside the limits."
        )


def require_excitation(z: Array, names: Sequence[str], is_action: Mask, control_affine: bool = False) -> None:
    """Raise unless every column, and every combination of columns, varies. z is scaled to about [−1, 1].

    If the plant is `control_affine`, two levels of an action show what all the others do.
    """
    advice = "Log with independent random excitation on every input, from varied starts."
    labels = np.array(names)
    constant = np.ptp(z, axis=0) == 0
    if constant.any():
        raise NotEnoughData(
            f"Too little excitation: {', '.join(labels[constant])} never changes in the rows inside the "
            f"constraints, so its effect cannot be learned. {advice}"
        )
    needed = np.where(is_action, 2 if control_affine else _FEWEST_ACTION_LEVELS, _FEWEST_LEVELS)
    for name, column, fewest, action in zip(names, z.T, needed, is_action, strict=True):
        if (levels := len(np.unique(column.round(6)))) < fewest:
            prior = (
                "Prior(control_affine=True) if the next state is affine in it" if action else "A, B, G and q"
            )
            raise NotEnoughData(
                f"Too little excitation: {name} takes only {levels} values, and nothing is known between. "
                f"Log at least {fewest}, or declare {prior}."
            )
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(z.T)))
    flat = variances < _NO_SPREAD**2 * variances[-1]
    if flat.any():
        tied = np.linalg.norm(directions[:, flat], axis=1) > 0.01
        raise NotEnoughData(
            f"Too little excitation: the columns {', '.join(labels[tied])} are tied by a linear law, as "
            f"under feedback u = Kx with no dither, so the log says nothing about other actions. {advice}"
        )


def find_jumps(z: Array, step: Array) -> NDArray[np.intp]:
    """Rows whose next state is nowhere near that of the rows around them, as after a reset.

    A steep nonlinearity or a heavy tail also gives large residuals, but with every smaller size between
    them and the rest. So jumps are reported only if they stand well clear of what remains.
    """
    residual = _robust_residual(z, step)
    suspects = np.argsort(-np.abs(residual).max(axis=1))[: min(_EXAMINED, len(z) // 2)]
    if np.abs(residual[suspects[0]]).max() < _SMALLEST_JUMP:
        return suspects[:0]
    around = residual[KDTree(z, balanced_tree=False).query(z[suspects], k=12)[1][:, 1:]]
    usual = np.median(around, axis=1)
    scatter = np.median(np.abs(around - usual[:, None]), axis=1).max(axis=1)
    surprise = np.abs(residual[suspects] - usual).max(axis=1)
    jumped = (surprise > _SMALLEST_JUMP) & (surprise > 10 * scatter)
    rest = np.sort(surprise[~jumped])[::-1]
    if not jumped.any():
        return suspects[:0]
    comparable = rest[jumped.sum() - 1] if jumped.sum() <= len(rest) else 0.0
    return np.sort(suspects[jumped]) if np.median(surprise[jumped]) > 5 * comparable else suspects[:0]


def jump_error(rows: NDArray[np.intp]) -> BadData:
    return BadData(
        f"The next state jumps far from that of all similar rows in {list_rows(rows)}. Such rows usually "
        "span a reset or a break in the log: mark the episodes (read_log's episode= or time=), or record "
        "with RecordArchive. If the plant really did this, keep the rows, and narrow the limits past them."
    )


def list_rows(rows: NDArray[np.intp]) -> str:
    shown = ", ".join(map(str, rows[:12]))
    more = f" and {len(rows) - 12:,} more" if len(rows) > 12 else ""
    return f"row{'s' if len(rows) > 1 else ''} {shown}{more} of the archive (counted from 0)"


def _robust_residual(z: Array, step: Array) -> Array:
    """The residual of an affine fit to the 60% of rows that it fits best."""
    design = np.c_[np.ones(len(z)), z]
    stride = len(z) // 20_000 + 1
    inputs, targets = design[::stride], step[::stride]
    kept = np.ones(len(inputs), dtype=bool)
    for _ in range(5):
        coefficients = np.linalg.lstsq(inputs[kept], targets[kept])[0]
        size = np.abs(targets - inputs @ coefficients).max(axis=1)
        kept = size <= np.quantile(size, 0.6)
    return step - design @ coefficients
