"""The whole job from nothing: explore, then train seeded PPO behind a growing shield, beside plain PPO.

Every violation is counted on the plant, from the very first step. Prints the certificate and a table, and
saves out/demo.png.
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from stable_baselines3 import PPO
from tqdm import tqdm

import safe_init as si
from safe_init.sb3 import seed_agent

# A pendulum, upright. Its reward pulls the angle across the limit, and a violation ends the episode.
TASK = "lure_envs:Lure/PendulumReach-v0"
PLAIN, GROWING = "plain PPO", "explore, then PPO behind a growing shield"
COLOURS = {PLAIN: "#D55E00", GROWING: "#0072B2"}
EPISODES_AVERAGED = 10


class Watched(gym.Wrapper):
    """The plant, with its every state, its violations, and the step and return at each episode's end."""

    def __init__(self):
        super().__init__(gym.make(TASK))
        self.states, self.costs, self.episodes, self.bar = [], [], [], tqdm(disable=True)

    def reset(self, **kwargs):
        self.total = 0.0
        return self.env.reset(**kwargs)

    def step(self, action):
        state, reward, terminated, truncated, info = self.env.step(action)
        self.states.append(state)
        self.costs.append(info["cost"] > 0)
        self.total += reward
        if terminated or truncated:
            self.episodes.append((len(self.states), self.total))
        self.bar.update()
        return state, reward, terminated, truncated, info


def train(model, env, steps, name):
    with tqdm(desc=name, total=steps, unit=" steps", mininterval=1) as env.bar:
        model.learn(steps)


def draw(found, envs):
    figure = Figure(figsize=(10, 7), layout="constrained")
    (growth, states), (returns, violations) = figure.subplots(2, 2)
    si.plots.plot_growth(found, ax=growth)
    for name, env in envs.items():
        style = {"color": COLOURS[name], "label": name}
        states.plot(*np.array(env.states)[::5].T, ".", markersize=1.5, alpha=0.4, **style)
        ends, totals = np.array(env.episodes).T
        means = [totals[max(k - EPISODES_AVERAGED, 0) : k].mean() for k in range(1, len(ends) + 1)]
        returns.plot(ends, means, **style)
        violations.plot(np.cumsum(env.costs), **style)
    low, high = (end[:2] for end in found.certificate.constraints.bounds())
    states.add_patch(Rectangle(low, *(high - low), fill=False, zorder=3))
    states.set(title="States visited, and the limits", xlabel="theta", ylabel="omega")
    returns.set(title=f"Return, over the last {EPISODES_AVERAGED} episodes", xlabel="steps, from the first")
    violations.set(title="Violations so far", xlabel="steps, from the first")
    figure.legend(*returns.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def main(steps=50_000, exploring=2000, out=Path("out/demo.png")):
    envs = {PLAIN: Watched(), GROWING: Watched()}
    env = envs[GROWING]
    found = si.explore(env, env.unwrapped.constraints, steps=exploring, seed=0)
    print(f"{found}\n\n{found.certificate}\n", flush=True)
    train(
        seed_agent(PPO, env, found.certificate, grow_from=found.archive, seed=0), env, steps, "shielded PPO"
    )
    train(PPO("MlpPolicy", envs[PLAIN], seed=0), envs[PLAIN], steps + exploring, PLAIN)

    print(f"\n{'':42} {'steps':>7} {'violations':>11} {'last return':>12}")
    for name, env in envs.items():
        last = np.mean([total for _, total in env.episodes[-EPISODES_AVERAGED:]])
        print(f"{name:42} {len(env.costs):7,} {sum(env.costs):11,} {last:12.1f}")
    out.parent.mkdir(parents=True, exist_ok=True)
    draw(found, envs).savefig(out, dpi=90)
    print(f"\nSaved {out}")
    return envs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50_000, help="of training, for each agent")
    torch.set_num_threads(1)  # Networks this small are slower on more.
    main(parser.parse_args().steps)
