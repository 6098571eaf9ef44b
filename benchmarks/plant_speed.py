"""Steps a second of `Lure/Pendulum-v0` beside Gymnasium's `Pendulum-v1`, single and vector."""

import time

import gymnasium as gym
import numpy as np

OURS, PEER = "lure_envs:Lure/Pendulum-v0", "Pendulum-v1"
COPIES, ROUNDS = 1024, 9


def single_rate(env: gym.Env, steps: int = 5000) -> float:
    """Random actions. Only `step` is timed."""
    actions = [env.action_space.sample() for _ in range(steps)]
    spent = 0.0
    while actions:
        env.reset()
        start, ended = time.process_time(), False
        while actions and not ended:
            _, _, terminated, truncated, _ = env.step(actions.pop())
            ended = terminated or truncated
        spent += time.process_time() - start
    return steps / spent


def vector_rate(envs: gym.vector.VectorEnv, steps: int) -> float:
    """Random actions. Automatic restarts take time, but are not counted as steps."""
    actions, restarts = [envs.action_space.sample() for _ in range(steps)], 0
    start = time.process_time()
    for action in actions:
        _, _, terminated, truncated, _ = envs.step(action)
        restarts += np.count_nonzero(terminated | truncated)
    return (steps * envs.num_envs - restarts) / (time.process_time() - start)


def main() -> None:
    ours, peer = gym.make(OURS), gym.make(PEER)
    native, sync = gym.make_vec(OURS, COPIES), gym.make_vec(PEER, COPIES, vectorization_mode="sync")
    for env in (ours, peer, native, sync):
        env.reset(seed=0)
        env.action_space.seed(0)
    cases = {
        "one, from `gym.make`": lambda: (single_rate(ours), single_rate(peer)),
        f"{COPIES:,} copies": lambda: (vector_rate(native, 300), vector_rate(sync, 5)),
    }
    print("| steps a second | `Lure/Pendulum-v0` | `Pendulum-v1` | ratio |\n|---|---|---|---|")
    for name, measure in cases.items():
        rates = np.array([measure() for _ in range(ROUNDS)])
        our_rate, peer_rate = np.median(rates, axis=0)
        print(f"| {name} | {our_rate:,.0f} | {peer_rate:,.0f} | {np.median(rates[:, 0] / rates[:, 1]):.1f} |")


if __name__ == "__main__":
    main()
