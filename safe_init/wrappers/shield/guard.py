"""The decisions that every form of `Shield` shares."""

import warnings
from typing import Any, Literal

import numpy as np

from safe_init._util.arrays import Array, Mask, show, sizes
from safe_init.certificate import Certificate
from safe_init.errors import BadData, BreachWarning, UnsafeState
from safe_init.wrappers.layers import check_layers
from safe_init.wrappers.shield.compatibility import check_actions, check_filter
from safe_init.wrappers.signals import Actuator, StateMap, StateReader, single_space

OnBreach = Literal["recover", "raise"]

COUNTS = ("steps", "interventions", "unexplained", "outside", "violations")

_LARGEST_SQUARE = 1e30


class Record(dict[str, Any]):
    """One step's `info["shield"]`. SB3 deep-copies every info, and a plain dict is slow to copy."""

    def __deepcopy__(self, memo: dict) -> "Record":
        return Record(self, proposed=self["proposed"].copy(), executed=self["executed"].copy())


class Guard:
    """A certificate fitted to an environment, with the shield's settings and its lifetime totals."""

    def __init__(
        self,
        env: Any,
        certificate: Certificate,
        state: StateMap | None,
        penalty: float,
        on_breach: OnBreach,
        max_resets: int,
    ) -> None:
        check_layers(env, "Shield")
        self.actuator = Actuator(env)
        check_filter(certificate)
        check_actions(env, self.actuator, certificate)
        if on_breach not in ("recover", "raise"):
            raise BadData(f'on_breach must be "recover" or "raise", but is {on_breach!r}.')
        if not isinstance(max_resets, int | np.integer) or max_resets < 0:
            raise BadData(f"max_resets must be a whole number, 0 or more, but is {max_resets!r}.")
        self.reader = StateReader(state, single_space(env, "observation_space"), certificate.model.n_states)
        self.certificate = certificate
        self.penalty = float(sizes("penalty", penalty, 1)[0])
        self.on_breach = on_breach
        self.max_resets = max_resets
        self.totals = dict.fromkeys((*COUNTS, "episodes", "redraws"), 0)
        self._full_range = np.nan_to_num(self.actuator.high - self.actuator.low, posinf=1.0)
        self._warned = False

    def fine(self, proposed: Array, safe: Array) -> Array:
        """`penalty` times the squared correction, for one action or a batch."""
        with np.errstate(over="ignore"):
            squares = np.square(safe - proposed)
        # NaN or an overflow in a reward would wreck the learner, so such a proposal pays for the whole range.
        return self.penalty * np.where(squares < _LARGEST_SQUARE, squares, self._full_range**2).sum(axis=-1)

    def violated(self, x: Array, u: Array, x_next: Array) -> Mask:
        """Whether the action, or the new state, breaks the user's constraints."""
        limits = self.certificate.constraints
        with np.errstate(invalid="ignore", over="ignore"):
            broken = (limits.slack(x, u) < 0) & limits.D.any(axis=1)
            return broken.any(axis=-1) | ~limits.contains(x_next)

    def allow_redraw(self, redraws: int, x: Array) -> None:
        """Raise if the start `x`, which is outside the safe set, was the last that may be drawn."""
        if redraws >= self.max_resets:
            raise UnsafeState(
                f"No start was in the safe set after {redraws} further resets; the last was {show(x)}. "
                "Start the environment nearer the operating point, or raise max_resets."
            )

    def report_breach(self, x: Array, u: Array, x_next: Array, explained: bool) -> None:
        if self._warned:
            return
        fault = "ended outside the safe set" if explained else "does not fit the certified model"
        message = f"The step from {show(x)} under {show(u)} to {show(x_next)} {fault}."
        if self.on_breach == "raise":
            raise UnsafeState(message)
        self._warned = True
        warnings.warn(
            f"{message} The shield goes on, and steers back to the safe set, but its guarantee does not hold "
            'for this plant. Later breaches show only in info["shield"] and in Shield.totals.',
            BreachWarning,
            stacklevel=3,
        )
