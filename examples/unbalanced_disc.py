"""Certify a real rig from the first half of its log, and try the certificate on the second half.

    python examples/unbalanced_disc.py training-val-test-data.csv

The log is `disc-benchmark-files/training-val-test-data.csv` of GerbenBeintema/gym-unbalanced-disk (Gerben
Beintema, TU Eindhoven; BSD 3-Clause). It has no velocity, and its input acts late. `certify` finds both.
"""

import argparse
from pathlib import Path

import safe_init as si

LIMITS = si.Constraints.box(-0.5, 0.5, -3, 3)


def halves(path: Path) -> tuple[si.Archive, si.Archive]:
    archive = si.read_log(path, state=["th"], action=["u"])
    return archive[: len(archive) // 2], archive[len(archive) // 2 :]


def misfits(certificate: si.Certificate, later: si.Archive) -> tuple[int, int]:
    """Of the steps for which the model is claimed: how many leave it, and how many there are."""
    fits = certificate.check(later)[certificate.covers(later)]
    return int((~fits).sum()), len(fits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path, help="the CSV file")
    parser.add_argument("--risk", type=float, default=0.01, help="the encoder's outliers need one")
    options = parser.parse_args()
    first, second = halves(options.log)
    certificate = si.certify(first, LIMITS, risk=options.risk)
    outside, covered = misfits(certificate, second)
    print(certificate)
    print(f"\nSecond half: {outside} of the {covered:,} steps in the region leave the model.")


if __name__ == "__main__":
    main()
