"""How often, and by how much, each estimator exceeds a known Lipschitz constant.

python -m benchmarks.lipschitz_coverage [--seeds 50] [--first-seed 1000] [--samples 500] [--only NAME ...]
"""

import argparse
from pathlib import Path

import numpy as np
from tqdm import tqdm

from safe_init import SafeInitError, learn_lipschitz
from safe_init.learning.lipschitz.level_set import largest_slopes
from tests.oracles.lipschitz_functions import CASES, NOISE_SHARES, default, ratios, reverse_weibull


def paper(q, phi, seed):
    """NaN where the level set is empty, which counts as a miss."""
    try:
        return learn_lipschitz(q, phi, method="paper", seed=seed).value
    except SafeInitError:
        return np.nan


def largest_slope(q, phi, seed):
    return largest_slopes(q, phi).max()


METHODS = {
    "default": default,
    "paper": paper,
    "largest slope": largest_slope,
    "reverse Weibull": reverse_weibull,
}


def cell(values):
    # An estimate that equals the truth but for rounding is not a miss.
    return f"{np.mean(values >= 1 - 1e-9):.1%}, {np.nanmedian(values):.3g}".replace(".0%", "%")


def table(cases, seeds, samples):
    lines = [["function", "kind", "d", "noise", *METHODS], ["---"] * (4 + len(METHODS))]
    results = []
    for case, share in tqdm([(case, share) for case in cases for share in NOISE_SHARES], disable=None):
        results.append([ratios(method, case, share, seeds, samples) for method in METHODS.values()])
        lines.append([case.name, case.kind, str(case.dimensions), f"{share:.0%}", *map(cell, results[-1])])
    by_method = np.swapaxes(results, 0, 1)
    lines.append(["**all**", "", "", "", *map(cell, by_method)])
    text = "\n".join("| " + " | ".join(line) + " |" for line in lines)
    return f"{text}\n\nThe default's ratio runs from {by_method[0].min():.3f} to {by_method[0].max():.3f}.\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    args = parser.parse_args()
    cases = [case for case in CASES if not args.only or case.name in args.only]
    text = table(cases, range(args.first_seed, args.first_seed + args.seeds), args.samples)
    print("Each cell: share of runs at or above the true constant, median ratio to it.\n\n" + text)
    Path("out").mkdir(exist_ok=True)
    Path("out/lipschitz_coverage.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
