"""Which rows of a log are one time step after the row above them."""

import numpy as np
import pandas as pd

from safe_init._util.arrays import Array, Mask
from safe_init.data.roles import END_FLAGS
from safe_init.data.tables.cells import matches, text_of
from safe_init.data.tables.names import folded
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

_JITTER = 0.1  # Of the usual step. The error that it causes is learned with the noise.
_GAP = 1.5
_MOST_UNEVEN = 0.1
_UNSET = r"(?i:|false|no|nan|0[.,]?0*(?:e[-+]?[0-9]+)?)"


def same_episode(name: str, labels: pd.Series) -> Mask:
    """For each pair of neighbouring rows, whether both have the same label, or neither flags an end."""
    if folded(name) in END_FLAGS:
        # Logs differ in whether the flagged row is the last of its episode, so both its links are cut.
        numeric = labels.dtype.kind in "biuf"
        calm = labels.astype(float).fillna(0).to_numpy() == 0 if numeric else matches(text_of(labels), _UNSET)
        return calm[1:] & calm[:-1]
    if labels.dtype.kind == "O":
        text = text_of(labels)
        labels = text.mask(text.str.lower().isin(["", "nan"]))
    codes, _ = pd.factorize(labels)
    return (codes[1:] == codes[:-1]) & (codes[1:] >= 0)


def on_the_beat(table: Table, name: str, times: Array, linked: Mask) -> tuple[Mask, float | None]:
    """The `linked` pairs of rows that are one step apart, and that step."""
    steps = np.where(linked, np.diff(times), np.nan)
    forward, backward = steps > 0, steps < 0
    if backward.sum() > forward.sum():
        raise BadData(
            f"{table.place(int(backward.argmax()) + 1)}: the time in column {name!r} runs backwards. "
            "Sort the rows oldest first, or set time=False if that column is not the time."
        )
    if not (forward | (steps == 0)).any():
        return forward, None
    usual = float(np.quantile(steps[forward], 0.5, method="lower")) if forward.any() else np.inf
    regular = np.abs(steps / usual - 1) <= _JITTER + 1e-6

    # One long step is a gap in the log; long steps in a row are another rate.
    long = np.pad(steps > _GAP * usual, 1)
    gap = long[1:-1] & ~long[:-2] & ~long[2:]
    uneven = (steps >= 0) & ~regular & ~gap
    share = uneven.sum() / (steps >= 0).sum()
    if share > _MOST_UNEVEN and (uneven.sum() > 1 or not regular.any()):
        raise _too_uneven(table, name, steps, uneven, usual, share)
    return regular, float(steps[regular].mean())


def _too_uneven(table: Table, name: str, steps: Array, uneven: Mask, usual: float, share: float) -> BadData:
    repeats = uneven & (steps == 0)
    if 2 * repeats.sum() > uneven.sum():
        return BadData(
            f"{table.place(int(repeats.argmax()) + 1)} has the same time in {name!r} as the row above, "
            f"as have {repeats.sum() - 1} more, so the time step is uneven or the clock too coarse. Remove "
            "repeated rows or log more digits; if the rate is known to be fixed, set time=False."
        )
    first = int(uneven.argmax())
    return BadData(
        f"{table.place(first + 1)}: the time step in column {name!r} is too uneven for a discrete model. It "
        f"is {steps[first]:.4g} here but usually {usual:.4g}, and {share:.0%} of the steps are off by more "
        f"than {_JITTER:.0%}. Log at a fixed rate; if the rate is known to be fixed, set time=False."
    )
