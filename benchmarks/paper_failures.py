"""Algorithm 1 over many seeds: on its own example, and on the data where it goes wrong.

python -m benchmarks.paper_failures
"""

import numpy as np

import safe_init as si
from tests.oracles.paper_trials import (
    drops_an_input,
    in_dimensions,
    in_float32,
    in_other_units,
    on_printed_recipe,
    on_uniform_samples,
    under_noise,
)


def unless_refused(trial, seed):
    try:
        return trial(seed)
    except si.SafeInitError:
        return np.nan


def main(seeds=range(100)):
    trials = {
        "uniform samples": on_uniform_samples,
        "the printed data recipe": on_printed_recipe,
        "noise of ±0.001 on φ": under_noise,
        "states in float32": in_float32,
        "φ times 10,000": in_other_units,
        **{f"‖q‖² in {d} dimensions": lambda seed, d=d: in_dimensions(d, seed) for d in (2, 3, 4, 6)},
    }
    print("| data | at or above the truth | refused | median ratio | least | largest |\n" + "|---" * 6 + "|")
    for name, trial in trials.items():
        ratios = np.array([unless_refused(trial, seed) for seed in seeds])
        figures = " | ".join(f"{value:.3g}" for value in np.nanquantile(ratios, [0.5, 0, 1]))
        print(f"| {name} | {np.mean(ratios >= 1):.0%} | {np.isnan(ratios).mean():.0%} | {figures} |")
    for name, factors in (("x₃²", [2, 2]), ("x₁x₃", [0, 2])):
        dropped = sum(drops_an_input(factors, seed) for seed in seeds)
        print(f"Linear ARD drops a true input of {name} in {dropped} of {len(seeds)} runs.")


if __name__ == "__main__":
    main()
