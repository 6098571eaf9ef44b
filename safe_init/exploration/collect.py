"""Gathering an archive from an environment."""

import operator
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm.auto import tqdm

from safe_init._util.arrays import Array, show
from safe_init.data.archive import Archive
from safe_init.errors import BadData
from safe_init.exploration.excitation import Excitation
from safe_init.sets.constraints import Constraints
from safe_init.wrappers.layers import is_shielded
from safe_init.wrappers.recording.recorder import RecordArchive
from safe_init.wrappers.resets import abandon_episodes
from safe_init.wrappers.signals import Actuator, StateMap, StateReader, action_of

# More would allow for resets that fall within the constraints still more rarely, but delay the error.
MAX_FAILED_STARTS = 10_000
_SECONDS_BEFORE_PROGRESS_BAR = 2.0


def collect(
    env: gym.Env,
    steps: int,
    *,
    policy: Callable[[Any], Any] | None = None,
    state: StateMap | None = None,
    within: Constraints | None = None,
    reset_options: dict[str, Any] | None = None,
    seed: int | None = None,
) -> Archive:
    """Run `env` for `steps` steps, and return the transitions.

    **Collecting is not safe**: it has to reach the limits to learn about them. The step that crosses one is
    kept, so `(~constraints.contains(archive.x_next)).sum()` counts the violations.

    Args:
        env: one Gymnasium environment.
        steps: how many to take.
        policy: from an observation to an action. By default, the actions are a persistent random excitation,
            made to cover states and actions jointly.
        state: the map from one observation to the state. By default, the identity.
        within: an episode ends when the state leaves these constraints, a start outside them is drawn again,
            and the default actions keep to them. States are compared as they are read, so give an angle in
            the turn that its limits are in.
        reset_options: for every reset.
        seed: for the environment and the excitation.

    Returns:
        The transitions, in order.

    Raises:
        BadData: an argument is of the wrong kind, the default actions have no finite range, or no reset
            starts within `within`.

    Example:
        >>> archive = collect(gym.make("Pendulum-v1"), 100, seed=0)
        >>> archive.x.shape, archive.u.shape
        ((100, 3), (100, 1))
    """
    check_run("collect", env, steps, policy)
    if within is not None and not isinstance(within, Constraints):
        raise BadData(f"within must be Constraints, such as Constraints.box makes, but is {within!r:.200}.")
    seed = None if seed is None else operator.index(seed)  # Gymnasium refuses NumPy's integers.
    recorder = RecordArchive(env, state)
    actuator = Actuator(env)
    reader = StateReader(state, env.observation_space, None if within is None else within.n_states)
    if within is not None and within.n_inputs != actuator.size:
        raise BadData(f"within limits {within.n_inputs} inputs, but the actions have {actuator.size}.")
    # The environment is seeded with `seed` itself, so the excitation takes a stream of its own.
    rng = np.random.default_rng(np.random.SeedSequence(seed).spawn(1)[0])
    excitation = Excitation(actuator, within, rng) if policy is None else None

    ended, shielded, is_within = True, is_shielded(env), within.contains if within else lambda x: True
    for step in tqdm(
        range(steps), "Collecting", unit="step", delay=_SECONDS_BEFORE_PROGRESS_BAR, disable=None, leave=False
    ):
        if ended:
            observation, x = start_within(recorder, reader, is_within, None if step else seed, reset_options)
            if excitation:
                excitation.begin(x)
        action = actuator.write(excitation.act(x)) if excitation else action_of(policy(observation))  # type: ignore[misc]
        observation, _, terminated, truncated, info = recorder.step(action)
        x_next = reader.one(observation)
        failed = terminated or not (np.isfinite(x_next).all() and is_within(x_next))
        ended = failed or truncated
        if excitation:
            u = actuator.read(info["shield"]["executed"] if shielded else action)
            ended |= excitation.observe(u, x_next, failed)
        x = x_next
    abandon_episodes(env)  # So that the caller may reset.
    return recorder.archive


def start_within(
    env: gym.Env,
    reader: StateReader,
    is_within: Callable[[Array], Any],
    seed: int | None,
    options: dict[str, Any] | None = None,
) -> tuple[Any, Array]:
    """The observation and the state of the first reset that is within the constraints."""
    for attempt in range(MAX_FAILED_STARTS):
        abandon_episodes(env)
        observation, _ = env.reset(seed=None if attempt else seed, options=options and dict(options))
        if np.isfinite(x := reader.one(observation)).all() and is_within(x):
            return observation, x
    raise BadData(
        f"None of {MAX_FAILED_STARTS} resets started within the constraints; the last gave {show(x)}. "
        "Start the environment there, as collect's reset_options can."
    )


def check_run(name: str, env: Any, steps: Any, policy: Any) -> None:
    """The arguments that `collect` and `explore` share."""
    if not isinstance(env, gym.Env):
        raise BadData(
            f"{name} runs one Gymnasium environment, such as gym.make returns, not {env!r:.200}. "
            "RecordArchive records a vector environment."
        )
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise BadData(f"steps must be a whole number, 1 or more, but is {steps!r:.200}.")
    if policy is not None and not callable(policy):
        raise BadData(f"policy must be a function, such as an agent's .predict, but is {policy!r:.200}.")
