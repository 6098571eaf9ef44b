"""The default actions of `collect`, chosen to cover states and actions jointly.

Episodes are of two kinds. A hop is a few random actions from a reset: where the resets fill the limits,
nothing covers better. A tour steers to random states, with random actions on the way and on arrival, and so
does what a wider reset would. The more the tours find that the resets do not, the more steps they get.
"""

from collections import deque

import numpy as np

from safe_init._arrays import Array, show
from safe_init._signals import Actuator
from safe_init.constraints import Constraints
from safe_init.data.pilot import Pilot
from safe_init.errors import BadData

_HOP = 2
_LONGEST_TOUR = 200
# Tours never stop: only a long episode shows a lag, or any other state that a reset clears.
_TOUR_SHARE = (0.15, 0.9)
_AT_EACH_BOUND = 0.15
_GROWTH = 1.2
_MEMORY = 4000
_KICKS = (0.05, 0.6)
_TARGETS = 6


class Excitation:
    """Call `begin` at each reset, then `act` and `observe` at each step."""

    def __init__(self, actuator: Actuator, within: Constraints | None, rng: np.random.Generator) -> None:
        self._rng = rng
        self._limits, self._actions = _limits(actuator, within)
        self._rows: deque[Array] = deque(maxlen=_MEMORY)
        self._starts: deque[Array] = deque(maxlen=_MEMORY)
        self._toured: deque[Array] = deque(maxlen=_MEMORY)
        self._steps = self._tour_steps = self._age = self._next_review = 0
        self._tour_share = 0.5
        self._pilot: Pilot | None = None
        self._touring = False

    def begin(self, x: Array) -> None:
        self._starts.append(x)
        self._age = self._remaining = 0
        self._touring = self._tour_steps < self._tour_share * self._steps

    def act(self, x: Array) -> Array:
        if self._touring and self._remaining <= 0:
            self._plan(x)
        self._remaining -= 1
        u = self._spread(len(self._actions.low))
        steering = self._remaining - _HOP + 1
        if self._touring and self._pilot and steering > 0 and self._rng.random() > self._kicks:
            u = self._pilot.act(self._box.scale(x), self._target, steering) + self._kicks * 0.3 * u
        return self._actions.unscale(u)

    def observe(self, x: Array, u: Array, x_next: Array, failed: bool) -> bool:
        """Take note of a step, and tell whether the episode has given what it can."""
        self._steps += 1
        self._age += 1
        if np.isfinite(x_next).all():
            self._rows.append(np.concatenate([x, u, x_next]))
        if self._touring:
            self._tour_steps += 1
            self._toured.append(x)
        if not self._touring:
            return self._age >= _HOP
        return self._age >= min(_LONGEST_TOUR, 10 + self._steps // 10)

    def _plan(self, x: Array) -> None:
        n, m = len(x), len(self._actions.low)
        if self._steps >= self._next_review and len(self._rows) >= 4 * (n + m + 1):
            self._review(n, m)
        if self._pilot is None:
            return
        self._target, horizon = self._pilot.plan(self._box.scale(x), self._spread(_TARGETS, n))
        self._remaining = horizon + _HOP
        self._kicks = np.exp(self._rng.uniform(*np.log(_KICKS)))

    def _review(self, n: int, m: int) -> None:
        self._next_review = self._steps + 30 + self._steps // 10
        x, u, x_next = np.hsplit(np.array(self._rows), [n, n + m])
        seen = Span(x.min(axis=0), x.max(axis=0))
        low, high = seen.middle - _GROWTH * seen.half, seen.middle + _GROWTH * seen.half
        if self._limits:
            low = np.where(np.isfinite(self._limits[0]), self._limits[0], low)
            high = np.where(np.isfinite(self._limits[1]), self._limits[1], high)
        self._box = Span(low, high)
        self._pilot = Pilot(self._box.scale(x), self._actions.scale(u), self._box.scale(x_next))
        if self._toured:
            starts = np.array(self._starts)
            beyond = np.abs(Span(starts.min(axis=0), starts.max(axis=0)).scale(np.array(self._toured))) > 1.05
            self._tour_share = float(np.clip(2 * beyond.any(axis=1).mean(), *_TOUR_SHARE))

    def _spread(self, *shape: int) -> Array:
        """Uniform on [−1, 1], but for a share that lies on each bound."""
        reach = 1 / (1 - 2 * _AT_EACH_BOUND)
        return np.minimum(np.maximum(self._rng.uniform(-reach, reach, shape), -1), 1)


class Span:
    """A box, and the map between it and [−1, 1]."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        self.middle = (high + low) / 2
        self.half = np.where(high > low, (high - low) / 2, 1e-100)

    def scale(self, value: Array) -> Array:
        return (value - self.middle) / self.half

    def unscale(self, value: Array) -> Array:
        return np.minimum(np.maximum(self.middle + self.half * value, self.low), self.high)


def _limits(actuator: Actuator, within: Constraints | None) -> tuple[tuple[Array, Array] | None, Span]:
    low, high, states = actuator.low, actuator.high, None
    if within is not None:
        least, most = within.bounds()
        n = within.n_states
        states = least[:n], most[:n]
        low, high = np.maximum(low, least[n:]), np.minimum(high, most[n:])
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise BadData(
            f"The default excitation needs a finite range of actions, but that runs from {show(low)} to "
            f"{show(high)}. Pass within= with action limits inside the action space, or a policy."
        )
    # Rounded inwards, since float32(0.1) > 0.1.
    first, last = low.astype(actuator.dtype), high.astype(actuator.dtype)
    first, last = (
        np.where(first < low, np.nextafter(first, last), first),
        np.where(last > high, np.nextafter(last, first), last),
    )
    return states, Span(first.astype(np.float64), last.astype(np.float64))
