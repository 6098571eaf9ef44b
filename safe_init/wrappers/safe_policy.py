"""A policy behind a `SafetyFilter`, for use without an environment."""

import inspect
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safe_init._util.arrays import Array, Mask, show
from safe_init.certificate import Certificate
from safe_init.certificate.safety_filter import SafetyFilter
from safe_init.errors import BadData, BreachWarning
from safe_init.wrappers.shield.compatibility import check_float32, check_range
from safe_init.wrappers.signals import StateMap, StateReader, action_of


class SafePolicy:
    """A policy, with each action replaced by the nearest safe one. A saved agent does not carry its shield.

    With a certificate that has no memory, the filter takes unrelated observations in any order and any batch
    size, and so checks no steps. With memory, or a predictive certificate, calls are consecutive steps until
    `reset`, and each is checked. Outside the safe set, the policy gives the recovering action, and warns
    once.

    Args:
        predict: maps an observation, or a batch, to actions in the certified units, or to SB3's pair of
            actions and hidden state. That is passed back as `state=`, with `episode_start=`, until `reset`.
        certificate: any discrete-time certificate. It is verified.
        state: the map from one observation to the plant's state. By default, the identity.

    Attributes:
        safety_filter: the `SafetyFilter`.
        hidden_state: what a recurrent `predict` last returned; otherwise None.

    Raises:
        BadData: an argument is of the wrong kind, or the plant cannot execute the certified actions.
        NotCertifiable: the certificate does not hold.

    Example:
        >>> policy = SafePolicy(lambda observation: [1.0], certificate)
        >>> policy([0.0]).tolist(), policy([0.8]).round(2).tolist()
        ([1.0], [0.16])
    """

    def __init__(
        self, predict: Callable[..., Any], certificate: Certificate, *, state: StateMap | None = None
    ) -> None:
        if not callable(predict):
            raise BadData(
                f"predict must be a function, such as an agent's .predict, but is {predict!r:.200}."
            )
        self.safety_filter = SafetyFilter(certificate)
        if certificate.action_bounds is not None:
            check_range(certificate, *certificate.action_bounds)
        self._predict, self._keywords = predict, _keywords(predict)
        self._reader = StateReader(state, size=certificate.n_states)
        self._warned = False
        self.hidden_state: Any = None
        self._observation_shapes: Any = None
        # For each row of the last call, whether the next call starts an episode; None if it does for all.
        self._episode_start: Mask | None = None

    @property
    def certificate(self) -> Certificate:
        """The certificate in force. `safety_filter.switch_to` replaces it."""
        return self.safety_filter.certificate

    def reset(self, where: ArrayLike | None = None) -> None:
        """Make the next call the first of an episode, for the agent's hidden state and for the filter.

        Args:
            where: for a batch, a mask of the rows that start afresh, such as a VecEnv's `dones`.

        Raises:
            BadData: `where` is not a mask over the rows of the last call, or `predict` is recurrent and has
                no `episode_start` by which to restart some rows alone.

        Example:
            >>> policy = SafePolicy(np.ones_like, certificate)
            >>> _ = policy(np.array([[0.0], [0.8]]))
            >>> policy.reset([False, True])
        """
        starts = None if where is None else self._with_starts("where", np.atleast_1d(where))
        if starts is None or starts.all():
            self.hidden_state = self._episode_start = None
            return
        if starts.any() and self.hidden_state is not None and not self._takes("episode_start"):
            raise BadData("predict takes no episode_start=, so only all of its hidden state can be reset.")
        self._episode_start = starts

    def __call__(self, observation: Any, **kwargs: Any) -> np.ndarray:
        """The safe action.

        Args:
            observation: the plant's own, or a batch if `predict` returns a row of actions for each.
            kwargs: for `predict`. A `state` or `episode_start` here is used in place of the policy's own.

        Returns:
            The action, shaped as `predict` gave it.

        Raises:
            BadData: the observation or the action has the wrong size.

        Example:
            >>> SafePolicy(np.ones_like, certificate)(np.array([[0.0], [0.8]])).round(2).tolist()
            [[1.0], [0.16]]
        """
        action = np.asarray(self._propose(observation, kwargs))
        m = self.certificate.n_inputs
        u: np.ndarray
        is_single = action.size == m and isinstance(observation, np.ndarray) and observation.ndim == 1
        is_table = action.ndim > 1 or (action.ndim == 1 and self.certificate.is_discrete)
        if is_table and action.size == len(action) * m and not is_single:
            x, u = self._reader.batch(observation, len(action)), action.reshape(-1, m)
        elif action.size == m:
            x, u = self._reader.one(observation), action.reshape(m)
        else:
            raise BadData(
                f"predict must return {m} numbers for an observation, but gave shape {action.shape}."
            )
        safe = self._filter(x, u, kwargs.get("episode_start")).reshape(action.shape or (1,))
        if self.certificate.is_discrete:
            return safe.astype(np.int64).reshape(action.shape)[()]
        if action.dtype != np.float32:
            return safe
        check_float32(self.certificate)
        return safe.astype(np.float32)

    def _propose(self, observation: Any, kwargs: dict[str, Any]) -> Any:
        """Call `predict`, and carry its hidden state from one call to the next."""
        # A hidden state fits only a batch of the size that it came from.
        goes_on = self.hidden_state is not None and _shapes(observation) == self._observation_shapes
        if goes_on and "state" not in kwargs:
            carried = {"state": self.hidden_state, "episode_start": self._episode_start}
            kwargs = {name: value for name, value in carried.items() if self._takes(name)} | kwargs
        # A policy may normalise its argument in place, and the filter must see the plant's own state.
        prediction = self._predict(deepcopy(observation), **kwargs)
        is_pair = isinstance(prediction, tuple) and len(prediction) == 2
        if not (is_pair and ("state" in self._keywords or action_of(prediction) is not prediction)):
            return prediction
        action, self.hidden_state = prediction
        self._observation_shapes = None if self.hidden_state is None else _shapes(observation)
        return action

    def _filter(self, x: Array, u: Array, episode_start: ArrayLike | None) -> Array:
        safety, starts = self.safety_filter, None
        if self.certificate.has_memory or self.certificate.predictive:
            given = None if episode_start is None else np.atleast_1d(episode_start).astype(bool)
            starts = self._episode_start if given is None else self._with_starts("episode_start", given)
        if starts is None or starts.all():
            self._warn_if_outside(x, safety.reset(x))
        elif starts.any():
            self._warn_if_outside(x, safety.reset(x, starts))
        self._episode_start = np.zeros(x.shape[:-1] or 1, dtype=bool)
        return safety.act(u) if starts is None else safety.step(x, u)

    def _with_starts(self, name: str, where: np.ndarray) -> Mask | None:
        """The rows that start an episode at the next call, with those in `where` added."""
        known = self._episode_start
        if where.dtype != bool or (known is not None and where.shape != known.shape):
            raise BadData(f"{name} must be a mask, true or false for each row of the last observation.")
        return None if known is None else known | where

    def _takes(self, keyword: str) -> bool:
        return keyword in self._keywords or "**" in self._keywords

    def _warn_if_outside(self, x: Array, safe: Any) -> None:
        if self._warned or np.all(safe):
            return
        inside = np.atleast_1d(self.certificate.contains(x) | safe)
        if not inside.all():
            self._warned = True
            warnings.warn(
                f"The state {show(np.atleast_2d(x)[inside.argmin()])} is outside the safe set. The policy "
                "steers back to it, with no guarantee until it is there. certificate.contains(x) tells when.",
                BreachWarning,
                stacklevel=4,
            )


def _keywords(predict: Callable[..., Any]) -> set[str]:
    """The names of the parameters after the observation, with "**" if it takes any keyword."""
    try:
        parameters = list(inspect.signature(predict).parameters.values())[1:]
    except ValueError:  # Some compiled functions have no signature.
        return set()
    return {"**" if parameter.kind is parameter.VAR_KEYWORD else parameter.name for parameter in parameters}


def _shapes(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _shapes(part) for key, part in observation.items()}
    if isinstance(observation, tuple | list):
        return [_shapes(part) for part in observation]
    return np.shape(observation)
