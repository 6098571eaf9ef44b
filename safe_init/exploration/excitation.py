"""The default actions of `collect`, chosen to cover states and actions jointly.

Episodes are of two kinds. A hop is a few random actions from a reset: where the resets fill the limits,
nothing covers better. A tour steers to random states, with random actions on the way, and so does what a
wider reset would. The more the tours find that the resets do not, the more steps they get. Every size is
relative to the action bounds or to the states seen, so units do not matter.
"""

import math

import numpy as np

from safe_init._util.arrays import Array, show
from safe_init.errors import BadData
from safe_init.exploration.history import ExplorationHistory, Span
from safe_init.exploration.lq_tracker import LQTracker
from safe_init.sets.constraints import Constraints
from safe_init.wrappers.signals import Actuator

MAX_STEERED_STATES = 60

_HOP = 2
_LONGEST_TOUR = 500
# Tours never stop: only a long episode shows a lag, or any other state that a reset clears.
_TOUR_SHARE = (0.15, 0.97)
_AT_EACH_BOUND = 0.15
# The ranges from which each leg of a tour draws its length, its share of random actions and its leeway.
_LEG, _KICKS, _LEEWAY = (5, 60), (0.15, 0.6), (0.8, 1.0)
# The leeway is scaled by a daring that settles where tours fail this often: they reach the limits, and last.
_STEPS_PER_FALL, _CAUTION, _DARING = 150, 0.1, (0.7, 4.0)
# An earlier fall is the start's doing.
_SETTLED = 10


class Excitation:
    """Call `begin` at each reset, then `act` and `observe` at each step."""

    def __init__(self, actuator: Actuator, within: Constraints | None, rng: np.random.Generator) -> None:
        m = actuator.size
        # Without `within`, one column stands for all the states.
        bounds = np.outer([-np.inf, np.inf], np.ones(1 + m)) if within is None else np.array(within.bounds())
        self._history, self._actions = (
            ExplorationHistory(bounds[:, :-m]),
            _action_range(actuator, *bounds[:, -m:]),
        )
        self._rng = rng
        self._steps = self._tour_steps = self._next_review = self._falls = 0
        self._tour_share, self._daring = 0.5, 1.0
        self._tracker: LQTracker | None = None

    def begin(self, x: Array) -> None:
        self._history.starts.append(x)
        self._age = self._remaining = 0
        self._touring = self._tour_steps < self._tour_share * self._steps

    def act(self, x: Array) -> Array:
        u = self._spread(len(self._actions.low))
        if self._touring and self._remaining <= 0:
            self._begin_leg(len(x))
        if self._touring and self._tracker:
            place = self._box.scale(x)
            if self._rng.random() > self._kicks:
                u = self._tracker.steer(place, self._target, self._remaining)
            u = self._tracker.temper(place, u, self._leeway * self._daring)
            self._remaining -= 1
        return self._actions.unscale(u)

    def observe(self, x: Array, u: Array, x_next: Array, failed: bool) -> bool:
        """Take note of a step, and tell whether the episode has given what it can."""
        self._steps += 1
        self._age += 1
        if np.isfinite(x_next).all():
            self._history.steps.append((x, u, x_next))
            if failed:
                self._history.exits.append(x_next)
        return self._observe_tour(x, x_next, failed) if self._touring else self._age >= _HOP

    def _observe_tour(self, x: Array, x_next: Array, failed: bool) -> bool:
        self._tour_steps += 1
        self._history.toured.append(x)
        reach = np.abs(self._box.scale(x_next)).max() if self._tracker and not failed else 0.0
        ran_away = bool(reach > 2 * max(self._daring, 1))
        if ran_away:  # Nothing ends this plant's episodes, and the box must not follow it.
            for _ in range(min(self._age, len(self._history.steps))):
                self._history.steps.pop()
        if self._age > _SETTLED:
            self._adjust_daring(failed or ran_away)
        return ran_away or self._age >= min(_LONGEST_TOUR, _SETTLED + self._steps // 10)

    def _adjust_daring(self, fell: bool) -> None:
        """In large steps at first, so that a short run finds the limits too."""
        self._falls += fell
        rate = max(_CAUTION, 1 / (1 + self._falls / 3))
        self._daring = min(
            max(self._daring * math.exp(rate * (1 / _STEPS_PER_FALL - fell)), _DARING[0]), _DARING[1]
        )

    def _begin_leg(self, n: int) -> None:
        can_fit = n <= MAX_STEERED_STATES and len(self._history.steps) >= 4 * (n + len(self._actions.low) + 1)
        if can_fit and self._steps >= self._next_review:
            self._review()
        if self._tracker:
            length, self._kicks, self._leeway = np.exp(self._rng.uniform(*np.log([_LEG, _KICKS, _LEEWAY]).T))
            self._target, self._remaining = self._spread(n), int(length)

    def _review(self) -> None:
        """Fit the pilot afresh, and share out the steps between hops and tours."""
        history = self._history
        self._next_review = self._steps + 30 + self._steps // 10
        x, u, x_next = map(np.array, zip(*history.steps, strict=True))
        self._box = history.box_to_fill(x)
        self._tracker = LQTracker(self._box.scale(x), self._actions.scale(u), self._box.scale(x_next))
        # With no limit in sight, the starts are the one hint of where the data is wanted.
        most = _TOUR_SHARE[1] if history.has_met_limits else 0.5
        self._tour_share = min(max(2 * history.share_beyond_starts(), _TOUR_SHARE[0]), most)

    def _spread(self, size: int) -> Array:
        """Uniform on [−1, 1], but for a share that lies on each bound."""
        reach = 1 / (1 - 2 * _AT_EACH_BOUND)
        return np.minimum(np.maximum(self._rng.uniform(-reach, reach, size), -1), 1)


def _action_range(actuator: Actuator, least: Array, most: Array) -> Span:
    low, high = np.maximum(actuator.low, least), np.minimum(actuator.high, most)
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise BadData(
            f"The default excitation needs a finite range of actions, but that runs from {show(low)} to "
            f"{show(high)}. Pass within= with action limits inside the action space, or a policy."
        )
    # Rounded inwards, since float32(0.1) > 0.1.
    first, last = low.astype(actuator.dtype), high.astype(actuator.dtype)
    return Span(
        np.where(first < low, np.nextafter(first, last), first).astype(np.float64),
        np.where(last > high, np.nextafter(last, first), last).astype(np.float64),
    )
