"""Draw the gallery's pictures: a random agent's first violation on each Reach task and each course."""

from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.image import imsave

from lure_envs import PLANTS
from lure_envs.courses import COURSES


def violation(env_id: str, least_steps: int = 20) -> np.ndarray:
    """The frame that ends the first episode with a trail worth showing."""
    env = gym.make(env_id, render_mode="rgb_array")
    for seed in range(1000):
        env.action_space.seed(seed)
        actions = [env.action_space.sample() for _ in range(200)]
        env.reset(seed=seed)
        ends = (step for step, action in enumerate(actions, 1) if env.step(action)[2])
        if (steps := next(ends, 0)) >= least_steps:
            break
    env.reset(seed=seed)
    for action in actions[:steps]:
        env.render()  # Each frame extends the trail.
        env.step(action)
    return env.render()


def main() -> None:
    folder = Path("out/gallery")
    folder.mkdir(parents=True, exist_ok=True)
    for name, declare in (PLANTS | COURSES).items():
        path = folder / f"plant_{declare.__name__}.png"
        imsave(path, violation(f"Lure/{name}{'Reach' if name in PLANTS else ''}-v0"))
        print(path)


if __name__ == "__main__":
    main()
