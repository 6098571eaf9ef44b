"""The method as printed: what it returns, and each way in which it goes wrong."""

import numpy as np
import pytest

import safe_init as si
from examples.paper_section_vi import PLANT, TRUE_CONSTANT, printed_archive, samples, uniform_archive
from safe_init.learning.paper import paper_model
from tests.oracles import paper_trials

SEEDS = range(10)
PRIOR = si.Prior(PLANT.A, PLANT.B, PLANT.G)


def learn(archive, prior, x_eq=(0, 0, 0)):
    return paper_model(archive, prior, np.array(x_eq, float), np.zeros(1), beta=1e-4, seed=0)


def test_ard_finds_q_about_any_operating_point():
    archive, shift = uniform_archive(), np.array([1.0, 2, 3])
    model, (estimate,) = learn(si.Archive(archive.x + shift, archive.u, archive.x_next + shift), PRIOR, shift)
    assert np.hstack([model.Cq[0], model.Dq[0]]).tolist() == [[0, 0, 1, 0]]
    assert TRUE_CONSTANT <= model.lipschitz[0] == estimate.value <= 1.35
    assert model.region is None
    assert not model.disturbance.any()


def test_a_declared_q_carries_its_scale():
    model, _ = learn(uniform_archive(), si.Prior(PLANT.A, PLANT.B, PLANT.G, Cq=[0, 0, 2]))
    assert TRUE_CONSTANT <= 2 * model.lipschitz[0] <= 1.35


def test_without_a_prior_each_state_is_a_channel_with_its_own_constant():
    model, estimates = learn(uniform_archive(), si.Prior())
    assert np.array_equal(model.G, np.eye(3))
    assert np.hstack([model.A, model.B])[:2] == pytest.approx(np.hstack([PLANT.A, PLANT.B])[:2])
    assert len(estimates) == 3
    assert model.lipschitz[:2].max() < 1e-9 < 0.03 < model.lipschitz[2]


def test_a_declared_A_is_kept_while_B_is_fitted():
    model, _ = learn(uniform_archive(), si.Prior(A=PLANT.A, G=PLANT.G))
    assert np.array_equal(model.A, PLANT.A)
    assert np.abs(model.B - PLANT.B).max() < 0.005


def test_the_printed_recipe_sees_a_tenth_of_the_constant():
    assert np.median([np.abs(printed_archive(seed).x[:, 2]).max() for seed in SEEDS]) == pytest.approx(
        0.23, abs=0.03
    )
    assert all(0.05 < paper_trials.on_printed_recipe(seed) < 0.2 for seed in SEEDS)


def test_noise_and_rounding_ruin_it():
    assert np.median([paper_trials.under_noise(seed) for seed in SEEDS]) > 100
    assert max(paper_trials.in_float32(seed) for seed in range(30)) > 1.4


def test_two_values_at_one_q_are_refused_and_copies_are_not():
    q, phi = samples(uniform_archive())
    assert TRUE_CONSTANT <= paper_trials.paper(np.r_[q, q[:9]], np.r_[phi, phi[:9]], 0) <= 1.35
    with pytest.raises(si.NotCertifiable, match="Samples 0 and 500 have the same q"):
        paper_trials.paper(np.r_[q, q[:1]], np.r_[phi, phi[0] + 1e-3], 0)


def test_it_underestimates_in_several_dimensions():
    above = {d: np.mean([paper_trials.in_dimensions(d, seed) >= 1 for seed in range(20)]) for d in (2, 3, 6)}
    assert 0.5 <= above[2] < 1
    assert above[3] <= 0.35
    assert above[6] == 0


def test_its_level_has_units():
    assert np.mean([paper_trials.in_other_units(seed) >= 1 for seed in SEEDS]) < 1
    with pytest.raises(si.BadData, match="level set is empty"):
        paper_trials.in_other_units(0, factor=1e6)


@pytest.mark.parametrize("factors", [[2, 2], [0, 2]])
def test_linear_ard_misses_squares_and_products(factors):
    assert sum(paper_trials.drops_an_input(factors, seed) for seed in range(20)) >= 10


def test_the_pseudoinverse_hides_what_g_does_not_reach():
    archive = uniform_archive()
    wrong = si.Archive(archive.x, archive.u, archive.x_next + np.outer(archive.x[:, 0], [0.5, 0, 0]))
    assert learn(wrong, PRIOR)[0].lipschitz == pytest.approx(learn(archive, PRIOR)[0].lipschitz)
