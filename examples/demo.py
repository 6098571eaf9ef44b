"""The whole job on two plants: collect, certify, then train plain PPO beside seeded, shielded PPO.

Prints each certificate and a table, and saves out/demo.png.
"""

import argparse
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv
from tqdm import tqdm

import safe_init as si
from safe_init.bench import Problem
from safe_init.bench.evaluation import Evaluation
from safe_init.bench.violation_monitor import ViolationMonitor
from safe_init.sb3 import seed_agent

# Pendulum-v1 comes with no prior: it is held upright within |θ| ≤ 0.5 and |ω| ≤ 2.
PLANTS = {"Lure/Cubic-v0": ("x1", "x2"), "Pendulum-v1": ("θ", "ω")}
COPIES = 10
PPO_SETTINGS = {"n_steps": 100, "batch_size": 250, "n_epochs": 5, "gamma": 0.95, "learning_rate": 1e-3}
PLAIN, SEEDED = "plain PPO", "seeded, shielded PPO"
COLOURS = {PLAIN: "#D55E00", SEEDED: "#0072B2"}


@dataclass
class History:
    steps: list[int] = field(default_factory=list)
    returns: list[float] = field(default_factory=list)
    violations: list[int] = field(default_factory=list)
    states: list[np.ndarray] = field(default_factory=list)


class HistoryCallback(BaseCallback):
    """Keeps the states visited; between rollouts, evaluates the agent and reads the plants' own counts."""

    def __init__(self, evaluate, shielded, bar):
        super().__init__()
        self.evaluate, self.shielded, self.bar, self.history = evaluate, shielded, bar, History()

    def _on_step(self):
        self.history.states += self.training_env.get_attr("x")
        self.bar.update(COPIES)
        return True

    def _on_rollout_start(self):
        def act(observations, _):
            return self.model.predict(observations, deterministic=True)[0]

        self.history.steps.append(self.model.num_timesteps)
        self.history.returns.append(self.evaluate(act, shield=self.shielded).mean_return)
        self.history.violations.append(sum(self.training_env.get_attr("violations")))

    _on_training_end = _on_rollout_start


def certify(problem):
    plant = ViolationMonitor(problem)  # Counts violations on the plant itself.
    archive = si.collect(
        plant,
        2000,
        state=problem.state,
        within=problem.constraints,
        reset_options=problem.collect_options,
        seed=0,
    )
    certificate = si.certify(archive, problem.constraints, prior=problem.prior)
    print(f"\n=== {problem.name} ===\n\n{certificate}\n")
    print(
        f"Collecting the archive: {len(archive):,} transitions, {plant.violations} violations.\n", flush=True
    )
    return certificate, plant.violations


def train(problem, certificate, agent, steps):
    # With the same seed, both agents' episodes start from the same states, all in the safe set.
    env = DummyVecEnv([lambda: ViolationMonitor(problem, certificate)] * COPIES)
    if agent == SEEDED:
        model = seed_agent(PPO, env, certificate, state=problem.state, seed=0, device="cpu", **PPO_SETTINGS)
    else:
        model = PPO("MlpPolicy", env, seed=0, device="cpu", **PPO_SETTINGS)
    with tqdm(desc=f"{agent:21}", total=steps, unit=" steps", mininterval=1) as bar:
        callback = HistoryCallback(Evaluation(problem, certificate, episodes=10), agent == SEEDED, bar)
        model.learn(steps, callback)
    return callback.history


def report(problem, certificate, histories):
    certified = Evaluation(problem, certificate, episodes=10)(lambda _, x: certificate.policy(x), shield=True)
    print(f"\n{'':21} {'violations':>10} {'first return':>13} {'last return':>12}")
    for agent, history in histories.items():
        print(
            f"{agent:21} {history.violations[-1]:10,} {history.returns[0]:13.2f} {history.returns[-1]:12.2f}"
        )
    print(f"{'the certified policy':21} {'':10} {certified.mean_return:13.2f}", flush=True)


def draw(row, problem, histories, archive_violations):
    states, returns, violations = row
    for agent, history in histories.items():
        style = {"color": COLOURS[agent], "label": agent}
        states.plot(*np.array(history.states)[::3, :2].T, ".", markersize=1.5, alpha=0.4, **style)
        returns.plot(history.steps, history.returns, **style)
        violations.plot(history.steps, history.violations, **style)
    violations.axhline(archive_violations, color="grey", linestyle=":", label="collecting the archive")
    low, high = (end[:2] for end in problem.constraints.bounds())
    states.add_patch(Rectangle(low, *(high - low), fill=False, zorder=3))
    states.set(xlim=(1.6 * low[0], 1.6 * high[0]), ylim=(1.6 * low[1], 1.6 * high[1]))
    states.set(title=f"{problem.name}: states and limits", xlabel=PLANTS[problem.name][0])
    states.set(ylabel=PLANTS[problem.name][1])
    returns.set(title="Return", xlabel="training steps")
    violations.set(title="Violations so far", xlabel="training steps")
    for axes in row:
        axes.locator_params(axis="x", nbins=4)


def main(steps=30_000, out=Path("out/demo.png")):
    figure, results = Figure(figsize=(11, 6), layout="constrained"), {}
    for name, row in zip(PLANTS, figure.subplots(2, 3), strict=True):
        problem = Problem.from_id(name)
        certificate, archive_violations = certify(problem)
        results[name] = {agent: train(problem, certificate, agent, steps) for agent in (PLAIN, SEEDED)}
        report(problem, certificate, results[name])
        draw(row, problem, results[name], archive_violations)
    figure.legend(*row[2].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=90)
    print(f"\nSaved {out}")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000, help="of training, for each agent")
    torch.set_num_threads(1)  # Networks this small are slower on more.
    main(parser.parse_args().steps)
