"""Shielding many copies of a plant at once: what Gymnasium's vector form and SB3's have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from safe_init._arrays import Array, Mask
from safe_init._copies import Copies, Move
from safe_init.shield.guard import COUNTS, Choice, Guard

_OUTSIDE = COUNTS.index("outside")


class Batch:
    """A guard over the copies of a vector environment. Each call covers all of them."""

    def __init__(self, env: Any, guard: Guard) -> None:
        self.guard = guard
        self.copies = Copies(env, guard.reader)
        self._episodes = np.zeros((len(COUNTS), self.copies.count), dtype=int)

    def choose(self, actions: Any) -> Choice:
        if not self.copies.are_known:
            raise ResetNeeded("The shield does not know the states: call reset before step.")
        x, live = self.copies.x, self.copies.live
        proposed = self.guard.actuator.read(actions, self.copies.count)
        if live.all():
            return self.guard.choose(x, proposed)
        # A copy that is about to be reset ignores its action, and its last state may be anywhere.
        choice = self.guard.choose(np.where(live[:, None], x, self.guard.certificate.x_eq), proposed)
        return choice._replace(intervened=choice.intervened & live)

    def penalised(self, rewards: np.ndarray, choice: Choice) -> np.ndarray:
        if not (self.guard.penalty and choice.intervened.any()):
            return rewards
        return (rewards - self.guard.fine(choice)).astype(np.result_type(rewards, np.float32))

    def review(self, move: Move, choice: Choice) -> dict[str, np.ndarray]:
        """The shield's record of a step, with a row for each copy; rows that did not move mean nothing."""
        guard, u, unseen = self.guard, choice.executed, ~move.seen
        explained = guard.certificate.explains(move.x, u, move.x_next) | unseen
        inside = guard.certificate.contains(move.x_next) | unseen
        violated = np.zeros_like(unseen)
        if not inside.all() or self._episodes[_OUTSIDE].any():
            violated = guard.violated(move.x, u, move.x_next) & move.seen
        events = np.array([move.moved, choice.intervened, ~explained, ~inside, violated])
        self._episodes += events
        for name, count in zip(COUNTS, events.sum(axis=1).tolist(), strict=True):
            guard.totals[name] += count
        return {
            "proposed": choice.proposed.reshape(len(u), *guard.actuator.shape),
            "executed": guard.actuator.write(u),
            "intervened": choice.intervened,
            "in_safe_set": inside,
            "explained": explained,
            "violated": violated,
            **dict(zip(COUNTS, self._episodes.copy(), strict=True)),
        }

    def report_breach(self, move: Move, u: Array, record: dict[str, np.ndarray]) -> None:
        sound = record["explained"] & record["in_safe_set"]
        if not sound.all():
            i = sound.argmin()
            self.guard.report_breach(move.x[i], u[i], move.x_next[i], record["explained"][i])

    def begin(self, begun: Mask, redraw: Callable[[Mask], None]) -> None:
        """Open the episodes in `begun`. `redraw` resets the given copies and tells `self.copies`."""
        if not begun.any():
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
