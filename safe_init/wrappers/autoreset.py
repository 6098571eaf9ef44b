"""Following the copies of a vector environment through their automatic resets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from safe_init._util.arrays import Array, Mask
from safe_init.errors import BadData
from safe_init.wrappers.resets import count_resets
from safe_init.wrappers.signals import StateReader


class BatchStep(NamedTuple):
    """One step of every copy. Only the rows in `moved` are transitions; those in `begun` start an episode.

    `measured` is `moved` without the rows whose `x_next` is lost. A plant that reuses its observation array
    has written the new start over the last observation by the time a vector environment hands that over.
    """

    x: Array
    x_next: Array
    moved: Mask
    measured: Mask
    begun: Mask


class AutoresetTracker:
    """The state `x` of each copy, and whether its next step will move it (`live`) or reset it."""

    def __init__(self, env: Any, reader: StateReader) -> None:
        self.reader = reader
        self.count: int = env.num_envs
        self.mode = AutoresetMode.SAME_STEP  # What a VecEnv does.
        if isinstance(env, VectorEnv):
            self.mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.x = np.empty((self.count, 0))
        self.live = np.ones(self.count, dtype=bool)
        # Without shared memory, AsyncVectorEnv's `reset` does not cancel a pending autoreset, so the next
        # step may reset a copy again. Nothing in its result shows that, so the copies count their resets.
        base = env.unwrapped
        may_reset_twice = isinstance(base, AsyncVectorEnv) and not base.shared_memory
        self._counted = base if may_reset_twice and self.mode is AutoresetMode.NEXT_STEP else None
        self._resets_before_step: np.ndarray | None = None

    @property
    def are_known(self) -> bool:
        return self.x.size > 0

    @contextmanager
    def lost_on_error(self) -> Iterator[None]:
        """Around a step or a reset: if it raises, the copies may have moved unseen."""
        try:
            yield
        except BaseException:
            self.forget()
            raise

    def forget(self) -> None:
        self.x = np.empty((self.count, 0))

    def reset_mask(self, options: dict[str, Any] | None) -> Mask:
        """The copies that a reset with these options starts afresh."""
        return np.array((options or {}).get("reset_mask", np.ones(self.count)), dtype=bool)

    def start(self, observations: Any, begun: Mask | None = None) -> None:
        """Take note of a reset of some copies, or of all."""
        self._read(observations)
        self.live = self.live | (True if begun is None else begun)
        if self._counted is not None:
            self._resets_before_step = count_resets(self._counted)

    def _read(self, observations: Any) -> Array:
        self.forget()  # Stays so if `state` raises.
        self.x = self.reader.batch(observations, self.count)
        return self.x

    def place(self, index: int, observation: Any) -> None:
        """Take note of a reset of one copy, given its observation alone."""
        self.x = self.x.copy()
        self.x[index] = self.reader.one(observation)

    def advance(self, observations: Any, ended: Mask, finals: Sequence[Any] | None) -> BatchStep:
        """Take note of a step. `finals` has the last observation of each episode that ended and was reset."""
        x, moved = self.x, self.live
        if self._resets_before_step is not None:
            moved = moved & (count_resets(self._counted) == self._resets_before_step)
            self._resets_before_step = None
        x_next = self._read(observations)
        if self.mode is AutoresetMode.NEXT_STEP:
            if finals is not None:
                raise BadData(
                    "The environment resets a copy in the step that ends its episode, but does not say so. "
                    'Set its metadata["autoreset_mode"] to AutoresetMode.SAME_STEP.'
                )
            self.live = ~ended
        if self.mode is not AutoresetMode.SAME_STEP:
            return BatchStep(x, x_next, moved, measured=moved, begun=~moved)
        measured = moved
        if np.count_nonzero(ended):
            x_next = x_next.copy()
            for i in np.flatnonzero(ended).tolist():
                if finals is None or finals[i] is None:
                    raise BadData("The environment reset a copy without giving its last observation in info.")
                x_next[i] = self.reader.one(finals[i])
            measured = ~(ended & (x_next == self.x).all(axis=1))
        return BatchStep(x, x_next, moved, measured, begun=ended)
