"""Trials of the paper's method on functions with known constants. Most return estimate over truth."""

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
