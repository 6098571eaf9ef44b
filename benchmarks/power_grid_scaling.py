"""How the time to certify `PowerGrid` grows with its machines.

Usage: python -m benchmarks.power_grid_scaling [--learn-q] [machines ...]
"""

import argparse
import time

from safe_init import NotCertifiable, certify
from tests.oracles.plant_checks import collected, filtered_violations, holds_default_starts, reach


def row(machines: int, steps: int, learn_q: bool) -> str:
    env, archive = collected("PowerGrid", steps, seed=0, machines=machines)
    start = time.process_time()
    try:
        certificate = certify(archive, env.constraints, prior=env.prior if learn_q else env.full_prior)
    except NotCertifiable as refusal:
        return f"| {machines} | {2 * machines} | {time.process_time() - start:.1f} | refused: {refusal} |"
    cells = (
        machines,
        2 * machines,
        f"{time.process_time() - start:.1f}",
        f"{reach(env.plant, certificate):.2f}",
        "yes" if holds_default_starts(env.plant, certificate) else "no",
        filtered_violations(env.plant, certificate, starts=5),
    )
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", nargs="*", type=int, default=[3, 5, 7, 10, 15])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--learn-q", action="store_true", help="declare only A, B and G")
    args = parser.parse_args()
    print("| machines | states | seconds | reach | starts safe | filtered |\n" + "|---" * 6 + "|")
    for machines in args.machines:
        print(row(machines, args.steps, args.learn_q), flush=True)


if __name__ == "__main__":
    main()
