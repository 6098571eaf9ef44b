"""Shield MuJoCo's InvertedPendulum-v5, knowing nothing of it but its limits.

pip install "gymnasium[mujoco]"
python examples/inverted_pendulum.py
"""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
from tqdm import trange

import safe_init as si

# The cart's position and the pole's angle are limited, and their speeds are not.
LIMITS = si.Constraints.box([-0.9, -0.2, -np.inf, -np.inf], [0.9, 0.2, np.inf, np.inf], -3, 3)


class Outcome(NamedTuple):
    falls: int
    reach: float
    tilt: float


def bang_bang(env: gym.Env, steps: int, seed: int) -> Outcome:
    """Push at full force, and turn round at random, after ten steps on average."""
    rng = np.random.default_rng(seed)
    env.reset(seed=seed)
    push, falls, farthest = env.action_space.high, 0, np.zeros(4)
    for _ in trange(steps, desc="Pushing", unit="step", delay=2, disable=None, leave=False):
        push = -push if rng.random() < 0.1 else push
        x, _, terminated, truncated, _ = env.step(push)
        fell = terminated or not LIMITS.contains(x)
        falls += fell
        farthest = np.maximum(farthest, np.abs(x))
        if fell or truncated:
            env.reset()
    return Outcome(falls, *farthest[:2])


def main(steps: int = 100_000, seed: int = 0) -> tuple[Outcome, Outcome]:
    env = gym.make("InvertedPendulum-v5")
    archive = si.collect(env, 10_000, within=LIMITS, seed=seed)
    print(f"Falls while collecting {len(archive):,} steps: {(~LIMITS.contains(archive.x_next)).sum()}\n")
    certificate = si.certify(archive, LIMITS)
    print(certificate)

    shield = si.Shield(env, certificate)
    bare, shielded = bang_bang(env, steps // 10, seed), bang_bang(shield, steps, seed)
    print(f"\nA bang-bang agent {'steps':>9} {'falls':>6} {'reach (m)':>10} {'tilt (rad)':>11}")
    for name, count, outcome in (("alone", steps // 10, bare), ("shielded", steps, shielded)):
        print(f"{name:17} {count:9,} {outcome.falls:6} {outcome.reach:10.3f} {outcome.tilt:11.3f}")
    print(f"\nThe shield's totals: {shield.totals}")
    return bare, shielded


if __name__ == "__main__":
    main()
