"""Whether the certified policy can act at the layer where an agent does."""

from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from safe_init._arrays import show
from safe_init._layers import SHIELDS, is_shielded, layer_names, library_name, stacks, wrappers
from safe_init._signals import Actuator, StateMap, single_space
from safe_init.certificate import Certificate
from safe_init.errors import BadData


def check_seedable(env: Any, certificate: Certificate) -> None:
    """Refuse an environment whose actions or observations are not in the certificate's units."""
    if not isinstance(certificate, Certificate):
        raise BadData(f"Expected a Certificate (Certificate.load reads a saved one), not {certificate!r}.")
    actuator, space, names = Actuator(env), single_space(env, "action_space"), layer_names(env)
    if actuator.size != certificate.model.n_inputs:
        raise BadData(
            f"The environment's actions have {actuator.size} entries, "
            f"but the certificate's have {certificate.model.n_inputs}."
        )
    if not (space.is_bounded() and (actuator.low < actuator.high).all()):  # type: ignore[attr-defined]
        raise BadData(f"A seeded agent needs finite action bounds, low below high, not {space}.")
    if "NormalizeObservation" in names:
        raise BadData(
            "NormalizeObservation rescales the state by statistics that drift, so the certified policy "
            "cannot be found from it. With seed_agent use VecNormalize; with ResidualAction, put it outside."
        )
    if "ResidualAction" in names:
        raise BadData("The environment has a ResidualAction, so the certified policy would be added twice.")
    recorded, bounds = certificate.action_bounds, (actuator.low, actuator.high)
    if recorded is not None and not np.allclose(recorded, bounds, rtol=1e-6, atol=0):
        raise BadData(
            f"The environment's action bounds, {show(bounds[0])} to {show(bounds[1])}, differ from the "
            f"recorded ones, {show(recorded[0])} to {show(recorded[1])}. Seed at the recorded layer."
        )
    unvouched = _above_shield(env) if is_shielded(env) else names if recorded is None else set()
    if unvouched & {"RescaleAction", "TransformAction"}:
        raise BadData(
            "A wrapper changes the units of the actions, so they may not be the certified ones. Seed at the "
            "layer that was recorded: the seeded agent scales its actions itself."
        )


def state_map(env: Any, state: StateMap | None) -> StateMap | None:
    """`state`, or else that of the shield within `env`, if it is in this process."""
    if state is not None or not is_shielded(env):
        return state
    for name in _above_shield(env):
        if "Observation" in name or "FrameStack" in name:
            raise BadData(
                f"{name} changes the observation outside the shield. "
                "Pass state=, a function from the observation that the agent gets to the state."
            )
    layers = list(wrappers(env))
    if not isinstance(env, gym.Env):
        layers += [layer for copy in getattr(env.unwrapped, "envs", [])[:1] for layer in wrappers(copy)]
    return next((layer.state_map for layer in layers if library_name(layer) in SHIELDS), None)


def _above_shield(env: Any) -> set[str]:
    return {name for stack in stacks(env) for name in takewhile(lambda name: name not in SHIELDS, stack)}
