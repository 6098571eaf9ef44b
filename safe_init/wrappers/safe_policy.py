"""A policy behind the filter, for use without an environment."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from safe_init._util.arrays import show
from safe_init.certificate import Certificate
from safe_init.errors import BadData, BreachWarning
from safe_init.wrappers.shield.compatibility import check_filter, check_float32, check_range
from safe_init.wrappers.signals import StateMap, StateReader, action_of


class SafePolicy:
    """`predict`, with each action replaced by the nearest safe one. A saved agent does not carry its shield.

    `predict` maps an observation to an action in the certified units, or to SB3's pair (action, hidden
    state). If it returns a row of actions for each of a batch of observations, all are filtered at once.
    `state` maps one observation to the state. Outside the safe set, the policy gives the recovering action,
    and warns once.
    """

    def __init__(
        self, predict: Callable[..., Any], certificate: Certificate, *, state: StateMap | None = None
    ) -> None:
        if not callable(predict):
            raise BadData(f"predict must be a function, such as an agent's .predict, but is {predict!r}.")
        check_filter(certificate)
        if certificate.action_bounds is not None:
            check_range(certificate, *certificate.action_bounds)
        self.certificate = certificate
        self._predict = predict
        self._reader = StateReader(state, size=certificate.model.n_states)
        self._warned = False

    def __call__(self, observation: Any, **kwargs: Any) -> np.ndarray:
        """The safe action, shaped as `predict` gave it; `kwargs` go to `predict`."""
        # A policy may normalise its argument in place, and the filter must see the plant's own state.
        action = np.asarray(action_of(self._predict(deepcopy(observation), **kwargs)))
        m = self.certificate.model.n_inputs
        u: np.ndarray
        is_single = action.size == m and isinstance(observation, np.ndarray) and observation.ndim == 1
        if action.ndim > 1 and action.size == len(action) * m and not is_single:
            x, u = self._reader.batch(observation, len(action)), action.reshape(-1, m)
        elif action.size == m:
            x, u = self._reader.one(observation), action.reshape(m)
        else:
            raise BadData(
                f"predict must return {m} numbers for an observation, but gave shape {action.shape}."
            )
        if action.dtype == np.float32:
            check_float32(self.certificate)
        if not self._warned:
            self._warn_if_outside(np.atleast_2d(x))
        safe = self.certificate.filter(x, u).reshape(action.shape or (1,))
        return safe.astype(np.float32 if action.dtype == np.float32 else np.float64)

    def _warn_if_outside(self, x: np.ndarray) -> None:
        inside = self.certificate.contains(x)
        if not inside.all():
            self._warned = True
            warnings.warn(
                f"The state {show(x[inside.argmin()])} is outside the safe set. The policy steers back to "
                "it, with no guarantee until it is there. certificate.contains(x) tells when it is.",
                BreachWarning,
                stacklevel=3,
            )
