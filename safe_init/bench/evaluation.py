"""Returns from fixed starts, of agents and of the controllers that they are measured against."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from safe_init._util.arrays import Array
from safe_init.bench.problem import Problem
from safe_init.bench.violation_monitor import ViolationMonitor
from safe_init.certificate import Certificate
from safe_init.wrappers.signals import Actuator

FIRST_SEED = 2**32  # Above any seed of a training environment.

# From a batch of observations, and their states, to actions.
Controller = Callable[[Any, Array], Any]


class Outcome(NamedTuple):
    mean_return: float
    failures: int


class Evaluation:
    """The same starts each time, run side by side so that a network acts on all of them at once."""

    def __init__(self, problem: Problem, certificate: Certificate, episodes: int) -> None:
        self.certificate = certificate
        self.envs = [ViolationMonitor(problem, certificate) for _ in range(episodes)]
        self.actuator = Actuator(self.envs[0])

    def __call__(self, controller: Controller, *, shield: bool) -> Outcome:
        space, failures = self.envs[0].observation_space, -sum(env.failures for env in self.envs)
        running = {env: env.reset(seed=FIRST_SEED + i)[0] for i, env in enumerate(self.envs)}
        total = 0.0
        while running:
            x = np.array([env.x for env in running])
            empty: Any = create_empty_array(space, len(x), np.empty)
            batch = concatenate(space, list(running.values()), empty)
            u = self.actuator.clip(self.actuator.read(controller(batch, x), len(x)))
            actions = self.actuator.write(self.certificate.filter(x, u) if shield else u)
            for env, action in zip(list(running), actions, strict=True):
                running[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del running[env]
        return Outcome(total / len(self.envs), failures + sum(env.failures for env in self.envs))

    def close(self) -> None:
        for env in self.envs:
            env.close()


def reference_returns(problem: Problem, evaluate: Evaluation) -> dict[str, float | None]:
    """Of uniform actions without the shield; and, with it, of the seed and of steering for the goal."""
    certificate, actuator, rng = evaluate.certificate, evaluate.actuator, np.random.default_rng(0)

    def at_random(_: Any, x: Array) -> Array:
        return rng.uniform(actuator.low, actuator.high, (len(x), actuator.size))

    goal = problem.goal and evaluate(steer_for(certificate, *problem.goal), shield=True).mean_return
    return {
        "random_return": evaluate(at_random, shield=False).mean_return,
        "seed_return": evaluate(lambda _, x: certificate.policy(x), shield=True).mean_return,
        "goal_return": goal,
    }


def steer_for(certificate: Certificate, index: int, value: float) -> Controller:
    """The certified gain, about the model's rest point at which state `index` has this value."""
    model = certificate.model
    n = model.n_states
    rest = np.hstack([model.A - np.eye(n), model.B])
    # The pulled state is fixed; the others and the input come as near to rest as they can.
    offset = value - certificate.x_eq[index]
    others = np.linalg.lstsq(np.delete(rest, index, axis=1), -rest[:, index] * offset)[0]
    dx, du = np.split(np.insert(others, index, offset), [n])
    return lambda _, x: certificate.policy(x - dx) + du
