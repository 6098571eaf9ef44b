"""The link from a policy back to the model that trains it."""

from __future__ import annotations

import inspect
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm


class Owner:
    """Holds the model, or None for a policy on its own. The link is never saved: loading makes it anew."""

    def __init__(self, model: BaseAlgorithm | None = None) -> None:
        self.model = model

    @classmethod
    def find(cls) -> Owner:
        """The model whose `_setup_model` is building the caller.

        SB3 hands a policy neither its model nor its environment, and a plain `PPO.load` runs no code of ours
        but the policy's constructor. The call stack is the one place where the two meet.
        """
        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_code.co_name == "_setup_model":
                model = frame.f_locals.get("self")
                if isinstance(model, BaseAlgorithm):
                    return cls(model)
            frame = frame.f_back
        return cls()

    def __reduce__(self) -> tuple[Any, ...]:
        return Owner, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Owner:
        # The copy of a whole model owns its own policy; the copy of a policy keeps its model.
        return Owner(memo.get(id(self.model), self.model))
