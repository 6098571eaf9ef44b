"""Which rows of a log are one time step after the row above them."""

import numpy as np
import pandas as pd

from safe_init._util.arrays import Array, Mask
from safe_init._util.text import quoted
from safe_init.data.roles import END_FLAGS
from safe_init.data.tables.cells import is_missing, matches, text_of
from safe_init.data.tables.names import normalize_name
from safe_init.data.tables.table import Table
from safe_init.errors import BadData

# How far a step may be from the usual one, as a share of it. More would keep more rows of a jittery log, but
# the error that jitter causes is learned as noise, and shrinks the safe set.
_JITTER = 0.1
_GAP = 1.5  # A step of this many usual ones has lost a sample.
_MOST_UNEVEN = 0.1  # With a larger share of uneven steps, the log has no fixed rate.
_FALSE = r"(?i:false|no|0[.,]?0*(?:e[-+]?[0-9]+)?)"


def same_episode(name: str, labels: pd.Series) -> Mask:
    """For each pair of neighbouring rows, whether both have the same label, or neither flags an end."""
    if normalize_name(name) in END_FLAGS:
        # Logs differ in whether the flagged row is the last of its episode, so both its links are cut.
        if labels.dtype.kind in "biuf":
            unset = labels.astype(float).fillna(0).to_numpy() == 0
        else:
            text = text_of(labels)
            unset = matches(text, _FALSE) | is_missing(text)
        return unset[1:] & unset[:-1]
    if labels.dtype.kind == "O":
        text = text_of(labels)
        labels = text.str.normalize("NFC").mask(is_missing(text))
    codes, _ = pd.factorize(labels)
    return (codes[1:] == codes[:-1]) & (codes[1:] >= 0)


def regular_steps(table: Table, name: str, times: Array, linked: Mask) -> tuple[Mask, float | None]:
    """The `linked` pairs of rows that are one step apart, and that step."""
    steps = np.where(linked, np.diff(times), np.nan)
    forward, backward = steps > 0, steps < 0
    if backward.sum() > forward.sum():
        raise BadData(
            f"{table.place(int(backward.argmax()) + 1)}: the time in column {quoted(name)} runs backwards. "
            "Sort the rows oldest first, or set time=False if that column is not the time."
        )
    if not (forward | (steps == 0)).any():
        return forward, None
    usual = float(np.quantile(steps[forward], 0.5, method="lower")) if forward.any() else np.inf
    regular = np.abs(steps / usual - 1) <= _JITTER + 1e-6
    regular |= _rounded_steps(steps, usual, regular)

    # One long step is a gap in the log; long steps in a row are another rate.
    long = np.pad(steps > _GAP * usual, 1)
    gap = long[1:-1] & ~long[:-2] & ~long[2:]
    uneven = (steps >= 0) & ~regular & ~gap
    share = uneven.sum() / (steps >= 0).sum()
    if share > _MOST_UNEVEN and (uneven.sum() > 1 or not regular.any()):
        raise _too_uneven(table, name, steps, uneven, usual, share)
    return regular, float(steps[regular].mean())


def _rounded_steps(steps: Array, usual: float, regular: Mask) -> Mask:
    """The steps that differ from the usual one only because the clock is rounded.

    At 256 Hz, a clock that counts milliseconds steps by 4 and now and then by 3. Rounding gives just two
    steps, one tick apart, and never lets the clock drift from an even one by more than a tick or two.
    """
    nothing = np.zeros(len(steps), dtype=bool)
    others = steps[~regular & (np.abs(steps / usual - 1) <= 0.501)]
    if len(others) < 3:  # So few could as well be late samples, and cost little.
        return nothing
    other = np.quantile(others, 0.5, method="lower")
    tick = abs(other - usual)
    ticks = min(usual, other) / tick
    if round(ticks) < 2 or abs(ticks - round(ticks)) > 0.05:  # At one tick a step, two are a lost sample.
        return nothing
    rounded = np.minimum(np.abs(steps - usual), np.abs(steps - other)) < 0.05 * tick
    drift = pd.Series(np.cumsum(np.where(rounded, steps - steps[rounded].mean(), 0)))
    by_run = drift.groupby(np.cumsum(~rounded))
    return rounded if (by_run.max() - by_run.min()).max() < 2 * tick else nothing


def _too_uneven(table: Table, name: str, steps: Array, uneven: Mask, usual: float, share: float) -> BadData:
    repeats = uneven & (steps == 0)
    if 2 * repeats.sum() > uneven.sum():
        return BadData(
            f"{table.place(int(repeats.argmax()) + 1)} has the same time in {quoted(name)} as the row above, "
            f"as have {repeats.sum() - 1} more, so the time step is uneven or the clock too coarse. Remove "
            "repeated rows or log more digits; if the rate is known to be fixed, set time=False."
        )
    first = int(uneven.argmax())
    return BadData(
        f"{table.place(first + 1)}: the time step in column {quoted(name)} is too uneven for a discrete "
        f"model. It is {steps[first]:.4g} here but usually {usual:.4g}, and {share:.0%} of the steps are off "
        f"by more than {_JITTER:.0%}. Log at a fixed rate; if the rate is known to be fixed, set time=False."
    )
