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
# The ranges from which each leg of a tour draws its length, its share of random actions and its daring.
_LEG, _KICKS, _LEEWAY = (5, 60), (0.15, 0.9), (0.85, 1.15)


class Excitation:
    """Call `begin` at each reset, then `act` and `observe` at each step."""

    def __init__(self, actuator: Actuator, within: Constraints | None, rng: np.random.Generator) -> None:
        self._rng = rng
        self._limits, self._actions = _limits(actuator, within)
        self._rows, self._starts, self._toured, self._exits = (deque[Array](maxlen=_MEMORY) for _ in range(4))
        self._steps = self._tour_steps = self._next_review = 0
        self._tour_share = 0.5
        self._pilot: Pilot | None = None

    def begin(self, x: Array) -> None:
        self._starts.append(x)
        self._age = self._remaining = 0
        self._touring = self._tour_steps < self._tour_share * self._steps

    def act(self, x: Array) -> Array:
        u = self._spread(len(self._actions.low))
        if self._touring and self._remaining <= 0:
            self._begin_leg(len(x))
        if self._touring and self._pilot:
            place = self._box.scale(x)
            if self._rng.random() > self._kicks:
                u = self._pilot.steer(place, self._target, self._remaining)
            u = self._pilot.temper(place, u, self._leeway)
            self._remaining -= 1
        return self._actions.unscale(u)

    def observe(self, x: Array, u: Array, x_next: Array, failed: bool) -> bool:
        """Take note of a step, and tell whether the episode has given what it can."""
        self._steps += 1
        self._age += 1
        if np.isfinite(x_next).all():
            self._rows.append(np.concatenate([x, u, x_next]))
        if failed:
            self._exits.append(x_next)
        if not self._touring:
            return self._age >= _HOP
        self._tour_steps += 1
        self._toured.append(x)
        return self._age >= min(_LONGEST_TOUR, 10 + self._steps // 10)

    def _begin_leg(self, n: int) -> None:
        m = len(self._actions.low)
        if self._steps >= self._next_review and len(self._rows) >= 4 * (n + m + 1):
            self._review(n, m)
        length, self._kicks, self._leeway = np.exp(self._rng.uniform(*np.log([_LEG, _KICKS, _LEEWAY]).T))
        self._target, self._remaining = self._spread(n), int(length) if self._pilot else 0

    def _review(self, n: int, m: int) -> None:
        """Fit the pilot afresh, and share out the steps by how often tours went beyond the starts."""
        self._next_review = self._steps + 30 + self._steps // 10
        x, u, x_next = np.hsplit(np.array(self._rows), [n, n + m])
        self._box = self._box_to_fill(x)
        self._pilot = Pilot(self._box.scale(x), self._actions.scale(u), self._box.scale(x_next))
        if self._toured:
            beyond = np.abs(Span.around(np.array(self._starts)).scale(np.array(self._toured))) > 1.05
            self._tour_share = float(np.clip(2 * beyond.any(axis=1).mean(), *_TOUR_SHARE))

    def _box_to_fill(self, x: Array) -> "Span":
        """The given limits; else those that episodes end at; else a little more than has been seen."""
        seen = Span.around(x)
        exits = seen.scale(np.reshape(self._exits, (-1, x.shape[1])))
        is_wall = np.array([exits < -1, exits > 1]).sum(axis=1) >= 3 + 0.03 * len(exits)
        ends = seen.middle + [[-1], [1]] * seen.half * np.where(is_wall, 1, _GROWTH)
        if self._limits is not None:
            ends = np.where(np.isfinite(self._limits), self._limits, ends)
        return Span(*ends)

    def _spread(self, size: int) -> Array:
        """Uniform on [−1, 1], but for a share that lies on each bound."""
        reach = 1 / (1 - 2 * _AT_EACH_BOUND)
        return np.minimum(np.maximum(self._rng.uniform(-reach, reach, size), -1), 1)


class Span:
    """A box, and the map between it and [−1, 1]."""

    def __init__(self, low: Array, high: Array) -> None:
        self.low, self.high = low, high
        self.middle = (high + low) / 2
        self.half = np.where(high > low, (high - low) / 2, 1e-100)

    @classmethod
    def around(cls, points: Array) -> "Span":
        return cls(points.min(axis=0), points.max(axis=0))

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
