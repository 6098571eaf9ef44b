"""The default actions of `collect`."""

import numpy as np

from safe_init._arrays import Array
from safe_init.constraints import Constraints


class Excitation:
    """Random actions, often at their bounds, in short episodes."""

    def __init__(
        self, low: Array, high: Array, within: Constraints | None, steps: int, rng: np.random.Generator
    ) -> None:
        self.low, self.high, self.rng = low, high, rng

    def begin(self, x: Array) -> None:
        self.age = 0

    def act(self, x: Array) -> Array:
        share = np.clip(self.rng.uniform(-0.15, 1.15, len(self.low)), 0, 1)
        return self.low + share * (self.high - self.low)

    def observe(self, x: Array, u: Array, x_next: Array, failed: bool) -> bool:
        self.age += 1
        return self.age >= 3
