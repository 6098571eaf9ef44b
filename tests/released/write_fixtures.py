"""Write what a user of the installed release would store, with how it behaves, for later releases to open.

Run it once for each release, with that release installed:

    python tests/released/write_fixtures.py tests/released/VERSION
"""

import json
import pickle
import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import safe_init as si
from safe_init.bench import Settings, run_benchmark
from safe_init.sb3 import seed_agent

PLANT = "lure_envs:Lure/Duffing-v0"
SMALL = {"seed": 0, "policy_kwargs": {"net_arch": [8]}}


def write(folder):
    plant = gym.make(PLANT).unwrapped
    archive = si.collect(gym.make(PLANT), 600, seed=0, reset_options={"spread": 1.0})
    certificate = si.certify(archive, plant.constraints, prior=plant.prior)
    archive.save(folder / "archive.npz")
    certificate.save(folder / "certificate.json")
    # As within a saved agent whose `state` function refers to it.
    (folder / "certificate.pkl").write_bytes(pickle.dumps(certificate))

    low, high = plant.constraints.bounds()
    x, u = np.hsplit(1.1 * np.random.default_rng(0).uniform(low, high, (40, 3)), [2])
    behavior = {
        "x": x,
        "u": u,
        "contains": certificate.contains(x),
        "filtered": certificate.filter(x, u),
        "archive_sums": [part.sum() for part in (archive.x, archive.u, archive.x_next)],
    }

    normalizer = VecNormalize(make_vec_env(PLANT, seed=0))
    on_policy = {"n_steps": 32, "batch_size": 32, "critic_warmup": 1, **SMALL}
    off_policy = {"learning_starts": 20, "batch_size": 16, "critic_warmup": 10, **SMALL}
    agents = {
        "ppo": seed_agent(PPO, PLANT, certificate, **on_policy),
        "ppo_gsde": seed_agent(PPO, PLANT, certificate, use_sde=True, **on_policy),
        "ppo_normalized": seed_agent(PPO, normalizer, certificate, **on_policy),
        "sac": seed_agent(SAC, PLANT, certificate, **off_policy),
        "sac_gsde": seed_agent(SAC, PLANT, certificate, use_sde=True, **off_policy),
    }
    for name, agent in agents.items():
        agent.learn(128).save(folder / f"{name}.zip")
        behavior[name] = agent.predict(x, deterministic=True)[0]
    agents["ppo"].policy.save(folder / "ppo_policy.pth")
    normalizer.save(folder / "normalizer.pkl")

    env = si.RecordArchive(si.Shield(gym.make(PLANT), certificate, penalty=0.5))
    (folder / "spec.json").write_text(env.spec.to_json())
    env.reset(seed=0)
    behavior["shielded_rewards"] = [env.step([1.0])[1] for _ in range(60)]
    behavior["shielded_actions"] = env.archive.u

    settings = Settings(steps=1000, checkpoints=1, episodes=2, archive_steps=600)
    run_benchmark([PLANT], folder / "benchmark", arms=["both"], seeds=[0], settings=settings)
    (folder / "benchmark/report.html").unlink()

    text = json.dumps(behavior, default=lambda array: array.tolist())
    (folder / "behavior.json").write_text(re.sub(r', (?="\w+":)', ",\n", text) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
