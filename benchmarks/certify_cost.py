"""Time and memory of `certify` on Cubic, as the archive grows. Each size runs in a fresh process.

python -m benchmarks.certify_cost
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym

import safe_init as si


def measure(rows: int) -> tuple[float, float, int]:
    """CPU seconds after the imports, peak memory in GiB, and the rows checked against the final bound."""
    env = gym.make("lure_envs:Lure/Cubic-v0").unwrapped
    x, u = env.plant.sample(rows)
    archive, certify = si.Archive(x, u, env.plant.step(x, u)), si.certify
    start = time.process_time()
    certificate = certify(archive, env.constraints, prior=env.prior)
    seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, certificate.evidence.checked


def main() -> None:
    print("| rows | CPU seconds | peak GiB | rows checked |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for rows in (2_000, 10_000, 100_000, 1_000_000):
            seconds, memory, checked = pool.submit(measure, rows).result()
            print(f"| {rows:,} | {seconds:.1f} | {memory:.2f} | {checked:,} |", flush=True)


if __name__ == "__main__":
    main()
