"""Hardware logs, from their measured columns alone, following each refusal's advice.

python -m benchmarks.hardware DISC_LOG FOLDER_OF_RIG_LOGS
"""

import argparse
import time
from pathlib import Path

import safe_init as si
from examples import unbalanced_disc
from tests.oracles import hardware


def report(name: str, logs: tuple[si.Archive, ...], limits: si.Constraints, **options: object) -> None:
    """Certify the first log, and check any second one."""
    start = time.process_time()
    try:
        certificate = si.certify(logs[0], limits, **options)
        misfits, covered = unbalanced_disc.misfits(certificate, logs[-1])
        outcome = (
            f"{certificate.evidence.room.share_of_limits:.0%} of the limits, at a risk of "
            f"{certificate.risk:.2g}; {misfits} of {covered:,} held-out steps do not fit"
        )
    except si.SafeInitError as refusal:
        outcome = str(refusal)
    print(f"{name} {options}, {time.process_time() - start:.0f} s: {outcome}\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("disc", type=Path)
    parser.add_argument("rigs", type=Path)
    paths = parser.parse_args()
    for risk in (None, 0.01):
        report("disc", unbalanced_disc.halves(paths.disc), unbalanced_disc.LIMITS, risk=risk)
    for action, risk in (("q", None), ("q[+1]", None), ("q[+1]", 0.02)):
        logs = hardware.heat_exchanger(paths.rigs, action)
        report(f"heat exchanger, {action}", logs, hardware.HEAT_LIMITS, x_eq="auto", risk=risk)
    report("tanks", (hardware.cascaded_tanks(paths.rigs),), hardware.TANK_LIMITS, x_eq="auto")
    for prior in (si.Prior(), si.Prior(control_affine=True)):
        report("TCLab", (hardware.tclab(paths.rigs),), hardware.TCLAB_LIMITS, x_eq="auto", prior=prior)


if __name__ == "__main__":
    main()
