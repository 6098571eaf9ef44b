"""Certify a real rig from the first half of its log, and try the certificate on the second half.

    python examples/unbalanced_disc.py training-val-test-data.csv

The log is `disc-benchmark-files/training-val-test-data.csv` of GerbenBeintema/gym-unbalanced-disk (Gerben
Beintema, TU Eindhoven; BSD 3-Clause). It has no velocity and its input acts one sample late, so the state is
the angle, the angle before it, and the input before it.
"""

import argparse
from pathlib import Path

import numpy as np

import safe_init as si

LIMITS = si.Constraints.box([-0.5, -0.5, -3], [0.5, 0.5, 3], -3, 3)
RISK = 0.01


def halves(path: Path) -> tuple[si.Archive, si.Archive]:
    archive = si.read_log(path, state=["th", "th[-1]", "u[-1]"], action=["u"])
    return archive[: len(archive) // 2], archive[len(archive) // 2 :]


def reach(certificate: si.Certificate) -> float:
    """How far the ellipsoid extends in angle, in radians."""
    return float(np.sqrt(np.linalg.inv(certificate.P)[0, 0]))


def misfits(certificate: si.Certificate, later: si.Archive) -> tuple[int, int]:
    """Of the steps that the shield would have passed: how many leave the model, and how many there are."""
    inside = later[certificate.contains(later.x)]
    passed = inside[(certificate.filter(inside.x, inside.u) == inside.u).all(axis=1)]
    return int((~certificate.explains(passed.x, passed.u, passed.x_next)).sum()), len(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path, help="the CSV file")
    first, second = halves(parser.parse_args().log)
    try:
        si.certify(first, LIMITS)
        print("The default, which covers every outlier, is certified too.\n")
    except si.NotCertifiable as refusal:
        print(f"The default, which covers every outlier, is refused:\n{refusal}\n")

    certificate = si.certify(first, LIMITS, risk=RISK)
    outside, passed = misfits(certificate, second)
    print(certificate)
    print(f"\nThe ellipsoid reaches {reach(certificate):.3f} rad.")
    print(f"Second half: {outside} of {passed:,} passed steps leave the model ({outside / passed:.2%}).")


if __name__ == "__main__":
    main()
