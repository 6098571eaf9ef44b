"""Does the stated risk hold on fresh data? Three noise laws, in the process and in the sensor.

python -m benchmarks.noise_risk
"""

import itertools

import numpy as np

import safe_init as si
from tests.oracles.noisy_pendulum import LAWS, LIMITS, fresh_risk, noisy_log


def main(seeds: int = 5) -> None:
    print("| noise | in the | `risk` | largest stated | largest on fresh steps | held |")
    print("|---" * 6 + "|")
    for law, place, risk in itertools.product(LAWS, ("process", "sensor"), (None, 0.01)):
        stated, found = [], []
        for seed in range(seeds):
            certificate = si.certify(noisy_log(3000, law, place, seed), LIMITS, risk=risk)
            stated.append(certificate.risk or 0.0)
            found.append(fresh_risk(certificate, noisy_log(500_000, law, place, 1000 + seed)))
        held = np.less_equal(found, stated).sum()
        print(f"| {law} | {place} | {risk} | {max(stated):.2g} | {max(found):.2g} | {held} of {seeds} |")


if __name__ == "__main__":
    main()
