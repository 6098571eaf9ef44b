"""How much the executed action chatters while an agent presses against a limit, for both kinds of filter.

python -m benchmarks.predictive_chatter
"""

import warnings

import gymnasium as gym
import numpy as np

import safe_init as si

# Each agent holds the action that takes the first state to its upper limit.
PLANTS = {"Pendulum": 1.0, "Cubic": 1.0, "Duffing": 1.0}


def main(seed: int = 2000) -> None:
    warnings.simplefilter("ignore")
    print("plant     filter      mean |change of u|  largest  share of the way to the limit")
    for name, push in PLANTS.items():
        env = gym.make(f"lure_envs:Lure/{name}-v0", max_episode_steps=400)
        limits = env.unwrapped.constraints
        archive = si.collect(env, 5000, within=limits, seed=seed)
        for kind in ("convex", "predictive"):
            shield = si.Shield(env, si.certify(archive, limits, predictive=kind == "predictive"))
            shield.reset(seed=seed)
            steps = [shield.step(np.float32([push])) for _ in range(400)][200:]
            changes = np.abs(np.diff([step[4]["shield"]["executed"][0] for step in steps]))
            reach = np.mean([step[0][0] for step in steps]) / env.unwrapped.plant.x_high[0]
            print(f"{name:10}{kind:12}{changes.mean():18.3f}{changes.max():9.3f}{reach:9.3f}", flush=True)


if __name__ == "__main__":
    main()
