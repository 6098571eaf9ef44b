"""Units do not matter: certify an archive, and again with each state and input rescaled by up to 1e±4.

python -m benchmarks.units
"""

import numpy as np

from tests.oracles.rescaling import change_in_safe_set


def main() -> None:
    changes = []
    for seed in range(4):
        for kind in ("uniform", "rollouts", "friction", "corner", "dither"):
            changes.append(change_in_safe_set(seed, kind))
            print(kind, seed, changes[-1], flush=True)
    measured = [change for change in changes if change is not None]
    print(f"{len(measured)} certified: median change {np.median(measured):.3%}, largest {max(measured):.3%}")


if __name__ == "__main__":
    main()
