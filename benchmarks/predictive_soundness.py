"""Attack predictive certificates of random nonlinear plants with kinks, noise and obstacles.

python -m benchmarks.predictive_soundness 2000 200  # The first seed, and the number of plants.
"""

import sys
import time

import numpy as np

import safe_init as si
from tests.oracles.bent_plants import BentPlant, attack, certify


def main(first: int = 2000, count: int = 200) -> None:
    outcomes, shares, seconds, refusals = [], [], [], 0
    for seed in range(first, first + count):
        plant, start = BentPlant(seed), time.process_time()
        noise = max(plant.process[0] / plant.limit[0], plant.sensor[0] / plant.limit[0])
        print(f"{seed} {plant.masses} {plant.kind:8} noise {noise:.0e} {plant.zone:4}", end=" ", flush=True)
        try:
            certificate = certify(plant, seed)
            seconds.append(time.process_time() - start)
            outcomes.append(attack(plant, certificate, seed))
        except si.SafeInitError as refusal:
            refusals += 1
            print(f"refused: {refusal}")
            continue
        shares.append(certificate.evidence.room.share_of_limits)
        print(f"share {shares[-1]:.2f} in {seconds[-1]:.1f} s; {outcomes[-1]}")
    steps, violations, unexplained, outside, furthest = np.array(outcomes).T
    print(
        f"{len(outcomes)} certified and {refusals} refused; {(violations > 0).sum()} broken. Of "
        f"{steps.sum():,.0f} steps, {unexplained.sum():.0f} were unexplained and {outside.sum():.0f} had no "
        f"plan. Medians: {np.median(shares):.2f} of the limits, {np.median(furthest):.3f} of the way to one, "
        f"{np.median(seconds):.1f} s."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
