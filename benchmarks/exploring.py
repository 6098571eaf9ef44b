"""Explore each task from nothing, and compare its controller's score with that behind an unsafe log.

python -m benchmarks.exploring --first-seed 4000 --seeds 10
"""

import argparse
import time
import warnings

import pandas as pd

import safe_init as si
from tests.oracles.from_nothing import JOBS, Job


def run(job: Job, seed: int, reference: float) -> dict:
    env, start = job.watched(), time.process_time()
    try:
        found = job.explore(env, seed)
        row = {
            "steps": found.steps,
            "uncertified": found.uncertified_steps,
            "unexplained": found.unexplained,
            "refits": len(found.history),
            "seconds": time.process_time() - start,
            "safe share": found.history[-1].share_of_limits,
            "score": job.mean_score(env, found.certificate) / reference,
        }
    except si.SafeInitError as error:
        print(f"seed {seed}: {error}")
        row = {"score": 0.0}
    return {"seed": seed, "violations": env.violations, **row}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tasks", nargs="+", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.tasks:
        job = JOBS[name]()
        reference = job.mean_score(job.make(), job.unsafely_certified(args.first_seed))
        rows = pd.DataFrame(run(job, args.first_seed + k, reference) for k in range(args.seeds))
        print(f"{name}: the controller scores {reference:.3f} behind the unsafe log")
        print(rows.round(2).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
