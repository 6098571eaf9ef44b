"""Algorithm 1 over many seeds: on its own example, and on the data where it goes wrong.

python -m benchmarks.paper_failures
"""

import numpy as np

import safe_init as si
from examples.paper_section_vi import (
    PLANT,
    TRUE_CONSTANT,
    estimate,
    printed_archive,
    samples,
    uniform_archive,
)
from safe_init.learning.paper import relevant_inputs


def paper(q, phi, seed):
    return si.learn_lipschitz(q, phi, method="paper", seed=seed).value


def on_uniform_samples(seed):
    return estimate(uniform_archive(seed), seed=seed) / TRUE_CONSTANT


def on_printed_recipe(seed):
    return estimate(printed_archive(seed), seed=seed) / TRUE_CONSTANT


def under_noise(seed):
    q, phi = samples(uniform_archive(seed))
    noise = np.random.default_rng([seed, 1]).uniform(-1e-3, 1e-3, len(phi))
    return paper(q, phi + noise, seed) / TRUE_CONSTANT


def in_float32(seed):
    archive = uniform_archive(seed)
    rounded = si.Archive(*(part.astype(np.float32) for part in (archive.x, archive.u, archive.x_next)))
    return estimate(rounded, seed=seed) / TRUE_CONSTANT


def in_other_units(seed, factor=1e4):
    q, phi = samples(uniform_archive(seed))
    return paper(q, factor * phi, seed) / (factor * TRUE_CONSTANT)


def in_dimensions(dimensions, seed):
    q = np.random.default_rng(seed).uniform(-1, 1, (500, dimensions))
    return paper(q, (q**2).sum(axis=1), seed) / (2 * np.sqrt(dimensions))


def drops_an_input(factors, seed):
    """Whether linear ARD drops one of the states whose product φ is."""
    z = np.hstack(PLANT.sample(500, seed))
    return not relevant_inputs(z, z[:, factors].prod(axis=1))[factors].all()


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
