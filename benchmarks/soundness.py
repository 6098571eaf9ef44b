"""No wrong certificate: certify random plants, and attack each certificate on the true plant.

python -m benchmarks.soundness --each 20
"""

import argparse
import time

import numpy as np
import pandas as pd

import safe_init as si
from safe_init.sets.ellipsoid import log_volume
from tests.oracles.random_plants import FAIR, KINDS, TRAPS, attack, draw


def trial(seed: int, kind: str, *, paper: bool = True) -> dict[str, object]:
    """One plant. `volume` is the learned ellipsoid's over that of `design` from the true constants."""
    case, archive, prior = draw(seed, kind)
    row: dict[str, object] = {"kind": kind, "seed": seed, "oracle": False, "certified": False}
    oracle = None
    try:
        oracle = si.design(case.model, case.constraints, enlarge=False)
        row["oracle"] = True
    except si.NotCertifiable:
        pass
    start = time.process_time()
    try:
        certificate = si.certify(archive, case.constraints, prior=prior)
        row |= {"certified": True, "seconds": time.process_time() - start}
        row["violations"] = attack(case, certificate, seed)
        if oracle is not None:
            row["volume"] = np.exp(log_volume(certificate.P) - log_volume(oracle.P))
    except si.SafeInitError as refusal:
        row |= {"seconds": time.process_time() - start, "refusal": str(refusal)}
    if paper and kind in TRAPS:
        try:
            printed = si.certify(archive[:500], case.constraints, prior=prior, method="paper")
            row["paper wrong"] = attack(case, printed, seed) > 0
        except si.SafeInitError:
            pass
    return row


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
