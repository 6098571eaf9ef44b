"""The viability kernel of a plant with two states and one input, by value iteration on a grid.

V(x) = min(margin(x), maxᵤ V(f(x, u))) is the best margin that can be kept for ever. The kernel is V ≥ 0.
"""

import numpy as np
from scipy.ndimage import map_coordinates


def pendulum(theta, omega, push):
    """Gymnasium's Pendulum-v1, with the torque as a share of its limit."""
    omega = np.clip(omega + 0.05 * (15 * np.sin(theta) + 6 * push), -8, 8)
    return (theta + 0.05 * omega + np.pi) % (2 * np.pi) - np.pi, omega


def mountain_car(x, v, push):
    """Gymnasium's MountainCarContinuous-v0, but for its left wall, which lies beyond the limit."""
    v = np.clip(v + 0.0015 * push - 0.0025 * np.cos(3 * x), -0.07, 0.07)
    return np.minimum(x + v, 0.6), v


def viability(step, margin, low, high, points=301, sweeps=300):
    """A function that tells whether each state is in the kernel."""
    low, high = np.array(low), np.array(high)

    def indices(states):
        return [(part - a) / (b - a) * (points - 1) for part, a, b in zip(states, low, high, strict=True)]

    grid = np.meshgrid(*np.linspace(low, high, points).T, indexing="ij")
    successors, value = [indices(step(*grid, push)) for push in (-1, -0.5, 0, 0.5, 1)], margin(*grid)
    for _ in range(sweeps):
        best = np.max(
            [map_coordinates(value, after, order=1, mode="nearest") for after in successors], axis=0
        )
        value = np.minimum(margin(*grid), best)
    return lambda x: map_coordinates(value, indices(x.T), order=1, mode="nearest") >= 0
