"""Draw two safe sets that are not convex: a swing-up under a speed limit, and a room with obstacles."""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
from matplotlib.figure import Figure

import safe_init as si
from safe_init.plots import plot_safe_set


def main() -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    for name, ax in zip(("SwingUp", "PointMass"), figure.subplots(1, 2), strict=True):
        env = gym.make(f"lure_envs:Lure/{name}-v0")
        task = env.unwrapped
        archive = si.collect(env, 10_000, state=task.state_of, within=task.constraints, seed=0)
        archive = replace(archive, state_names=task.state_names)
        plot_safe_set(si.certify(archive, task.constraints, angles=task.angles), archive, ax=ax)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/predictive_sets.png", dpi=90)


if __name__ == "__main__":
    main()
