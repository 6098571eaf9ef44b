"""The plants under safe_init: recorded, certified from their priors, and shielded."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import safe_init as si
from lure_envs import PLANTS
from tests.oracles import plant_checks


@pytest.fixture(scope="module", params=PLANTS)
def certified(request):
    env, archive = plant_checks.collected(request.param, steps=10_000, seed=1)
    certificate = si.certify(archive, env.constraints, prior=env.prior, x_eq=env.x_eq)
    return request.param, env.plant, certificate


def test_the_safe_set_holds_the_starts_and_reaches_half_way(certified):
    _, plant, certificate = certified
    assert plant_checks.holds_default_starts(plant, certificate)
    assert plant_checks.reach(plant, certificate) >= 0.5


def test_the_true_plant_keeps_its_limits_from_the_edge_of_the_ellipsoid(certified):
    _, plant, certificate = certified
    assert plant_checks.edge_violations(plant, certificate) == 0


def test_a_shielded_vector_environment_survives_steering_for_the_goal_and_earns_more(certified):
    name, plant, certificate = certified
    envs = si.Shield(gym.make_vec(f"Lure/{name}Reach-v0", num_envs=2), certificate)
    rest = rest_point(plant, envs.unwrapped.goal_index, envs.unwrapped.goal)
    dx, du = np.split(np.outer([0, 1], rest), [plant.n_states], axis=1)
    x, _ = envs.reset(seed=0)
    returns = np.zeros(2)
    for _ in range(200):
        x, rewards, _, _, info = envs.step((certificate.policy(x - dx) + du).clip(-1, 1).astype(np.float32))
        assert not info["cost"].any()
        returns += rewards
    holding, steering = returns
    assert steering > 2 * holding


def rest_point(plant, index, goal):
    """The deviations (x, u) at which the linear part rests with one state at its goal."""
    n, m = plant.B.shape
    equations = np.vstack([np.hstack([plant.A - np.eye(n), plant.B]), np.eye(n + m)[index]])
    return np.linalg.lstsq(equations, np.r_[np.zeros(n), (goal - plant.x_eq)[index]])[0]


@pytest.mark.parametrize(("name", "least"), [("Sine", 0.9), ("Chua", 0.2)])
def test_a_design_that_ignores_phi_violates_the_limits(name, least):
    plant = PLANTS[name]()
    assert plant_checks.edge_violations(plant, plant_checks.ignoring_phi(plant)) > least


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_recorder_keeps_only_real_transitions_of_the_vector_environment(mode):
    envs = si.RecordArchive(gym.make_vec("Lure/Reactor-v0", num_envs=8, spread=1, autoreset_mode=mode))
    envs.reset(seed=0)
    envs.action_space.seed(0)
    endings = sum(envs.step(envs.action_space.sample())[2].sum() for _ in range(60))
    archive, plant = envs.archive, envs.unwrapped.plant
    np.testing.assert_allclose(archive.x_next, plant.step(archive.x, archive.u), rtol=1e-14)
    assert (~plant.constraints.contains(archive.x_next)).sum() == endings > 0
    assert (archive.state_names, archive.dt) == (("Ca", "T"), 0.05)
