"""Rejection sampling of an episode's start: reset again until the state is in the safe set."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from safe_init._util.arrays import Array, Mask, show
from safe_init.certificate.safety_filter import SafetyFilter
from safe_init.errors import BadData, UnsafeState
from safe_init.wrappers.layers import classes_in
from safe_init.wrappers.resets import abandon_episodes, random_state

# A start that comes back this often, with no random number drawn, is taken as fixed. Fewer would save resets,
# but misjudge more environments that walk through a list of starts.
_REPEATS_OF_A_FIXED_START = 3
# After a breach the filter backs off from the edge of the safe set. This share of `max_resets` is spent on
# finding a start away from the edge; the rest must suffice to find any certified one.
_SHARE_SPENT_ON_BACK_OFF = 0.25
# Rejecting more than this share of the starts is worth a warning, once enough are rejected to rule out luck.
_SHARE_THAT_BIASES, _REDRAWS_THAT_SHOW_IT = 0.1, 10


class StartSampler:
    """Starts the filter's episodes, for one plant or a batch, and counts `episodes` and `redraws`."""

    def __init__(self, env: Any, safety_filter: SafetyFilter, max_resets: int) -> None:
        if not isinstance(max_resets, int | np.integer) or max_resets < 0:
            raise BadData(f"max_resets must be a whole number, 0 or more, but is {max_resets!r:.200}.")
        self.max_resets = int(max_resets)
        self.episodes = self.redraws = 0
        self._env, self._filter = env, safety_filter
        self._has_monitor = "Monitor" in classes_in(env)
        self._options_that_worked: list[Any] = []
        self._warned = False

    def begin(self, x: Array, where: Mask | None, options: Any, redraw: Callable[[Mask], Array]) -> None:
        """Start episodes at x, or at other starts where x is unsafe.

        Args:
            x: the state after a reset, or a table with one for each copy.
            where: the copies that were reset; None for all.
            options: those of the reset.
            redraw: resets the copies in a mask again, and returns the new x.

        Raises:
            UnsafeState: a copy found no start in the safe set.
        """
        safe = self._filter.reset(x, where)
        if safe is not True and not np.all(safe):
            try:
                self._redraw_until_safe(x, np.logical_not(safe), options, redraw)
            except UnsafeState:
                abandon_episodes(self._env)  # The caller's next move is a reset.
                raise
        self.episodes += x.size // x.shape[-1] if where is None else int(np.count_nonzero(where))
        self._options_that_worked = [options]
        self._warn_of_bias()

    def _redraw_until_safe(
        self, x: Array, unsafe: Mask, options: Any, redraw: Callable[[Mask], Array]
    ) -> None:
        first, repeating, generators = x, unsafe, None
        # Options that have given a safe start before do not fix an unsafe one.
        may_be_fixed = not any(_same(options, earlier) for earlier in self._options_that_worked)
        for redraws in range(self.max_resets + 1):
            repeating = repeating & unsafe & np.isclose(x, first, rtol=0, atol=0, equal_nan=True).all(axis=-1)
            fixed = np.zeros_like(unsafe)
            if redraws >= _REPEATS_OF_A_FIXED_START - 1 and repeating.any():
                # Repeats alone prove nothing, since an environment may draw from a few discrete starts.
                before, generators = generators, random_state(self._env)
                fixed = repeating & (generators == before)
            settles = fixed | (redraws >= int(_SHARE_SPENT_ON_BACK_OFF * self.max_resets))
            if settles.any():
                unsafe = unsafe & ~(settles & self._filter.certificate.contains(x))
            if not unsafe.any():
                return
            if may_be_fixed and (unsafe & fixed).any():
                raise UnsafeState(
                    f"The start {show(x[unsafe & fixed][0])} is outside the safe set, and seems fixed: it "
                    f"was the same after {redraws} further resets, the last of which showed no randomness. "
                    "Start the environment nearer the operating point, or certify a larger set."
                )
            if redraws == self.max_resets:
                break
            if self._has_monitor:
                abandon_episodes(self._env, unsafe)
            x = redraw(unsafe)
            self.redraws += int(np.count_nonzero(unsafe))
            unsafe = np.logical_not(self._filter.reset(x, unsafe if x.ndim > 1 else None))
        is_constant = self.max_resets > 0 and (repeating == unsafe).all()
        remedy = "certify a larger set" if is_constant else "raise max_resets"
        raise UnsafeState(
            f"No start was in the safe set after {self.max_resets} further resets; "
            f"{'each' if is_constant else 'the last'} was {show(x[unsafe][0])}. "
            f"Start the environment nearer the operating point, or {remedy}."
        )

    def _warn_of_bias(self) -> None:
        draws = self.redraws + self.episodes
        if self._warned or self.redraws < _REDRAWS_THAT_SHOW_IT or self.redraws <= _SHARE_THAT_BIASES * draws:
            return
        self._warned = True
        warnings.warn(
            f"The shield has redrawn {self.redraws / draws:.0%} of the starts ({self.redraws} of {draws}), "
            "as they were not safe. That biases returns: compare them only with runs from the same starts. "
            "Start the environment nearer the operating point, or certify a larger set.",
            stacklevel=2,
        )


def _same(options: Any, others: Any) -> bool:
    """Options may hold arrays, for which == gives no single answer."""
    return repr(options or None) == repr(others or None)
