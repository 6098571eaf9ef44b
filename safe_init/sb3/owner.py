"""The link from a policy back to the model that trains it."""

from __future__ import annotations

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm


class Owner:
    """Holds the model, or None for a policy on its own. `hooks` sets the link, and it is never saved."""

    def __init__(self, model: BaseAlgorithm | None = None) -> None:
        self.model = model

    def __reduce__(self) -> tuple[Any, ...]:
        return Owner, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Owner:
        # A copy of the whole model links to that copy. A copy of the policy alone keeps the original model.
        return Owner(memo.get(id(self.model), self.model))
