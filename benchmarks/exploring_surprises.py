"""Explore random plants with hidden kinks from nothing; or find how abrupt a kink must be to defeat that.

python -m benchmarks.exploring_surprises 4000 200  # The first seed, and the number of plants.
python -m benchmarks.exploring_surprises 4000 20 --slopes 1 2 4 8 16 32
"""

import argparse
import time
import warnings

import pandas as pd

import safe_init as si
from tests.oracles.surprising_plants import SurprisingPlant


def run(seed: int, steps: int, slope: float | None, curvature: float | None) -> dict:
    plant, start, row = SurprisingPlant(seed, slope), time.process_time(), {"coverage": 0.0}
    try:
        found = si.explore(plant, plant.constraints, steps, seed=seed, prior=si.Prior(curvature=curvature))
        row = {"steps": found.steps, "unexplained": found.unexplained, "seconds": time.process_time() - start}
        row["coverage"] = plant.coverage(found.certificate)
    except si.SafeInitError as refusal:
        print(f"{seed}: {refusal}")
    row = {"violations": plant.violations, **row}
    print(seed, " ".join(f"{key} {value:.4g}" for key, value in row.items()), flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument(
        "--slopes", type=float, nargs="+", help="in whole inputs per half-range of the limits"
    )
    parser.add_argument("--curvature", type=float)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for slope in args.slopes or [None]:
        seeds = range(args.first, args.first + args.count)
        rows = pd.DataFrame(run(seed, args.steps, slope, args.curvature) for seed in seeds)
        print(
            f"Slope {slope or 'at random'}: {(rows.violations > 0).sum()} of {len(rows)} runs had a "
            f"violation, and {rows.steps.isna().sum()} no certificate. Coverage at 10%, 50% and 90%: "
            f"{rows.coverage.quantile([0.1, 0.5, 0.9]).round(2).tolist()}. Medians: "
            f"{rows.unexplained.median():.0f} unexplained steps, {rows.seconds.median():.1f} s."
        )


if __name__ == "__main__":
    main()
