"""Default PPO's time behind a fixed and a growing predictive shield, against that with none.

python -m benchmarks.growth_cost 50000 4000  # The steps of training, and the seed.
"""

import sys
import time

import gymnasium as gym
import torch
from stable_baselines3 import PPO

import safe_init as si
from safe_init.pipeline.growth.grower import Grower
from safe_init.sb3 import seed_agent

TASK, EXPLORING = "lure_envs:Lure/PendulumReach-v0", 2000


def main(steps: int = 50_000, seed: int = 4000) -> None:
    torch.set_num_threads(1)
    env = gym.make(TASK)
    found, refits, refit = si.explore(env, env.unwrapped.constraints, EXPLORING, seed=seed), [], Grower.refit

    def timed(*arguments, **options):
        start = time.process_time()
        result = refit(*arguments, **options)
        refits.append(time.process_time() - start)
        return result

    Grower.refit, seconds = timed, {}
    for name, options in {
        "none": {"shield": False},
        "fixed": {},
        "growing": {"grow_from": found.archive},
    }.items():
        model = seed_agent(PPO, gym.make(TASK), found.certificate, seed=seed, **options)
        start = time.process_time()
        model.learn(steps)
        seconds[name] = time.process_time() - start
        print(
            f"{name}: {seconds[name]:.1f} s, {seconds[name] / seconds['none']:.2f} times that with no shield"
        )
    rows = len(model.get_env().get_attr("archive")[0])
    print(
        f"{len(refits)} refits took {sum(refits) / seconds['growing']:.0%} of that; {rows:,} rows are kept."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
