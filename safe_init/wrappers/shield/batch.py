"""Shielding many copies of a plant at once: what Gymnasium's vector form and SB3's have in common."""

from collections.abc import Callable
from operator import add
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded

from safe_init._util.arrays import Array, Mask
from safe_init.wrappers.autoreset import AutoresetTracker, Move
from safe_init.wrappers.shield.guard import COUNTS, Guard


class Choice(NamedTuple):
    """A batch of actions, before and after the filter."""

    proposed: Array
    safe: Array
    intervened: list[bool]


class Batch:
    """A guard over the copies of a vector environment. Each call covers all of them.

    On a few copies, NumPy's cost per call is nearly all the cost, so masks are tested as lists.
    """

    def __init__(self, env: Any, guard: Guard) -> None:
        self.guard = guard
        self.copies = AutoresetTracker(env, guard.reader)
        self._episodes = {name: [0] * self.copies.count for name in COUNTS}

    def choose(self, actions: Any) -> Choice:
        if not self.copies.are_known:
            raise ResetNeeded("The shield does not know the states: call reset before step.")
        x, live = self.copies.x, self.copies.live
        proposed = self.guard.actuator.read(actions, len(x))
        safe = self.guard.certificate.filter(x, proposed)
        changed = np.logical_or.reduce(safe != proposed, axis=1)
        return Choice(proposed, safe, (changed & live).tolist())

    def penalised(self, rewards: np.ndarray, choice: Choice) -> np.ndarray:
        if not (self.guard.penalty and any(choice.intervened)):
            return rewards
        fines = self.guard.fine(choice.proposed, choice.safe) * choice.intervened
        return (rewards - fines).astype(np.result_type(rewards, np.float32))

    def review(self, move: Move, choice: Choice) -> dict[str, Any]:
        """The shield's record of a step, with a row for each copy; rows that did not move mean nothing."""
        guard, u = self.guard, choice.safe
        explained = guard.certificate.explains(move.x, u, move.x_next).tolist()
        inside = guard.certificate.contains(move.x_next).tolist()
        violated = [False] * len(u)
        self._count("steps", move.moved.tolist())
        self._count("interventions", choice.intervened)
        # An episode that has never left the safe set has kept the constraints.
        if not (all(explained) and all(inside)) or any(self._episodes["outside"]):
            explained, inside = ((~move.seen | verdicts).tolist() for verdicts in (explained, inside))
            violated = (move.seen & guard.violated(move.x, u, move.x_next)).tolist()
            self._count("unexplained", [not fits for fits in explained])
            self._count("outside", [not is_in for is_in in inside])
            self._count("violations", violated)
        executed = guard.actuator.write(u)
        return dict(
            self._episodes,
            proposed=choice.proposed.reshape(executed.shape),
            executed=executed,
            intervened=choice.intervened,
            in_safe_set=inside,
            explained=explained,
            violated=violated,
        )

    def _count(self, name: str, happened: list[bool]) -> None:
        if total := sum(happened):
            self._episodes[name] = list(map(add, self._episodes[name], happened))
            self.guard.totals[name] += total

    def report_breach(self, move: Move, choice: Choice, record: dict[str, Any]) -> None:
        if not (all(record["explained"]) and all(record["in_safe_set"])):
            i = np.logical_and(record["explained"], record["in_safe_set"]).argmin()
            self.guard.report_breach(move.x[i], choice.safe[i], move.x_next[i], record["explained"][i])

    def begin(self, begun: Mask, redraw: Callable[[Mask], None]) -> None:
        """Open the episodes in `begun`. `redraw` resets the given copies and tells `self.copies`."""
        if not any(begun.tolist()):
            return
        redraws = 0
        with self.copies.lost_on_error():
            while (unsafe := begun & ~self.guard.certificate.contains(self.copies.x)).any():
                self.guard.allow_redraw(redraws, self.copies.x[unsafe.argmax()])
                redraw(unsafe)
                redraws += 1
                self.guard.totals["redraws"] += int(unsafe.sum())
        self._episodes = {
            name: np.where(begun, 0, counts).tolist() for name, counts in self._episodes.items()
        }
        self.guard.totals["episodes"] += int(begun.sum())
