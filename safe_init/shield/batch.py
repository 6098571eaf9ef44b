"""Shielding many copies of a plant at once: what Gymnasium's vector form and SB3's have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from safe_init._arrays import Array, Mask
from safe_init._copies import Copies, Move
from safe_init.shield.guard import COUNTS, Guard

_OUTSIDE = COUNTS.index("outside")


class Choice(NamedTuple):
    """A batch of actions, before and after the filter."""

    proposed: Array
    safe: Array
    intervened: Mask


class Batch:
    """A guard over the copies of a vector environment. Each call covers all of them.

    Masks are tested with `count_nonzero`, which on short arrays is several times quicker than `any`.
    """

    def __init__(self, env: Any, guard: Guard) -> None:
        self.guard = guard
        self.copies = Copies(env, guard.reader)
        self._episodes = np.zeros((len(COUNTS), self.copies.count), dtype=int)

    def choose(self, actions: Any) -> Choice:
        if not self.copies.are_known:
            raise ResetNeeded("The shield does not know the states: call reset before step.")
        x, live, certificate = self.copies.x, self.copies.live, self.guard.certificate
        if np.count_nonzero(live) < len(x):
            # A copy that is about to be reset ignores its action, and its last state may be anywhere.
            x = np.where(live[:, None], x, certificate.x_eq)
        proposed = self.guard.actuator.read(actions, len(x))
        safe = certificate.filter(x, proposed)
        return Choice(proposed, safe, (safe != proposed).any(axis=1) & live)

    def penalised(self, rewards: np.ndarray, choice: Choice) -> np.ndarray:
        if not (self.guard.penalty and np.count_nonzero(choice.intervened)):
            return rewards
        fines = self.guard.fine(choice.proposed, choice.safe) * choice.intervened
        return (rewards - fines).astype(np.result_type(rewards, np.float32))

    def review(self, move: Move, choice: Choice) -> dict[str, np.ndarray]:
        """The shield's record of a step, with a row for each copy; rows that did not move mean nothing."""
        guard, u = self.guard, choice.safe
        unexplained = move.seen & ~guard.certificate.explains(move.x, u, move.x_next)
        outside = move.seen & ~guard.certificate.contains(move.x_next)
        violated = np.zeros(len(u), dtype=bool)
        if np.count_nonzero(outside) or np.count_nonzero(self._episodes[_OUTSIDE]):
            violated = move.seen & guard.violated(move.x, u, move.x_next)
        events = move.moved, choice.intervened, unexplained, outside, violated
        for i, name in enumerate(COUNTS):
            if count := np.count_nonzero(events[i]):
                self._episodes[i] += events[i]
                guard.totals[name] += int(count)
        return dict(
            zip(COUNTS, self._episodes.copy(), strict=True),
            proposed=choice.proposed.reshape(len(u), *guard.actuator.shape),
            executed=guard.actuator.write(u),
            intervened=choice.intervened,
            in_safe_set=~outside,
            explained=~unexplained,
            violated=violated,
        )

    def report_breach(self, move: Move, choice: Choice, record: dict[str, np.ndarray]) -> None:
        sound = record["explained"] & record["in_safe_set"]
        if np.count_nonzero(sound) < len(sound):
            i = sound.argmin()
            self.guard.report_breach(move.x[i], choice.safe[i], move.x_next[i], record["explained"][i])

    def begin(self, begun: Mask, redraw: Callable[[Mask], None]) -> None:
        """Open the episodes in `begun`. `redraw` resets the given copies and tells `self.copies`."""
        if not np.count_nonzero(begun):
            return
        redraws = 0
        with self.copies.lost_on_error():
            while (unsafe := begun & ~self.guard.certificate.contains(self.copies.x)).any():
                self.guard.allow_redraw(redraws, self.copies.x[unsafe.argmax()])
                redraw(unsafe)
                redraws += 1
                self.guard.totals["redraws"] += int(unsafe.sum())
        self._episodes[:, begun] = 0
        self.guard.totals["episodes"] += int(begun.sum())
