"""Seeding without Stable-Baselines3: REINFORCE in plain torch, on a shielded Reach task, in two ways.

`ResidualAction` adds the certified policy in the environment, so the learner needs no change.
`CertifiedPolicy` adds it in the network, so the trained network is the whole controller.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import safe_init as si
from safe_init.sb3 import CertifiedPolicy

ENV_ID = "lure_envs:Lure/DuffingReach-v0"
GAMMA = 0.9


class Actor(nn.Module):
    """A Gaussian around a linear layer that starts at zero, plus `base` if there is one."""

    def __init__(self, n_states, std, base=None):
        super().__init__()
        self.base, self.std = base, torch.tensor(std, dtype=torch.float32)
        self.layer = nn.Linear(n_states, len(std))
        for parameter in self.layer.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x):
        mean = self.std * self.layer(x) + (0 if self.base is None else self.base(x))
        return torch.distributions.Normal(mean, self.std)


def reinforce(env, actor, episodes):
    """Train, and return each episode's return and the number of violations."""
    optimizer = torch.optim.Adam(actor.parameters(), lr=0.15)
    returns, violations = [], 0
    for episode in range(episodes):
        x, _ = env.reset(seed=episode)
        steps, done = [], False
        while not done:
            state = torch.tensor(x, dtype=torch.float32)
            action = actor(state).sample()
            x, reward, terminated, truncated, info = env.step(action.numpy())
            steps.append((state, action, reward))
            violations += int(info["cost"])
            done = terminated or truncated
        states, actions, rewards = zip(*steps, strict=True)
        centered_rewards = np.array(rewards) - np.mean(rewards)
        advantages = [
            centered_rewards[t:] @ GAMMA ** np.arange(len(centered_rewards) - t)
            for t in range(len(centered_rewards))
        ]
        log_likelihoods = actor(torch.stack(states)).log_prob(torch.stack(actions)).sum(dim=-1)
        optimizer.zero_grad()
        (-log_likelihoods @ torch.tensor(advantages, dtype=torch.float32)).backward()
        optimizer.step()
        returns.append(sum(rewards))
    return returns, violations


def main(episodes=40):
    torch.manual_seed(0)
    env = gym.make(ENV_ID)
    plant = env.unwrapped
    archive = si.collect(env, 2000, within=plant.constraints, reset_options={"spread": 1.0}, seed=0)
    certificate = si.certify(archive, plant.constraints, prior=plant.prior)
    shielded, n_states = si.Shield(env, certificate), len(plant.x_eq)

    residual = si.ResidualAction(shielded, certificate)
    std = si.exploration_std(certificate, env.action_space.low, env.action_space.high)
    results = {
        "ResidualAction": reinforce(residual, Actor(n_states, residual.exploration_std), episodes),
        "CertifiedPolicy": reinforce(shielded, Actor(n_states, std, CertifiedPolicy(certificate)), episodes),
    }
    print(f"{'':16} {'first return':>12} {'last return':>12} {'violations':>11}")
    for way, (returns, violations) in results.items():
        print(f"{way:16} {returns[0]:12.1f} {returns[-1]:12.1f} {violations:11}")
    return results


if __name__ == "__main__":
    main()
