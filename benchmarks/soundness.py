"""No wrong certificate: certify random plants, and attack each certificate on the true plant.

python -m benchmarks.soundness --each 20
"""

import argparse

import pandas as pd

from tests.oracles.random_plants import FAIR, KINDS
from tests.oracles.soundness import trial


def report(table: pd.DataFrame) -> str:
    by_kind = table.groupby("kind", sort=False).agg(
        plants=("seed", "size"),
        oracle=("oracle", "sum"),
        certified=("certified", "sum"),
        violations=("violations", "sum"),
        volume=("volume", "median"),
        paper_certified=("paper wrong", "count"),
        paper_wrong=("paper wrong", "sum"),
    )
    fair = table[table.kind.isin(FAIR) & table.oracle]
    return (
        f"{by_kind.round(2).to_string()}\n\n"
        f"{len(table)} plants, {table.certified.sum()} certificates, "
        f"{table.violations.sum():.0f} violations.\n"
        f"Of {len(fair)} well-sampled plants that the true constants certify: {fair.certified.mean():.1%} "
        f"certified, with a median of {fair.volume.median():.0%} of that volume "
        f"(lowest tenth: {fair.volume.quantile(0.1):.0%})."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=20, help="plants of each of the 15 kinds")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    rows = []
    for seed in range(options.first_seed, options.first_seed + options.each):
        for kind in KINDS:
            rows.append(trial(seed, kind))
            print(rows[-1], flush=True)
    print(report(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
