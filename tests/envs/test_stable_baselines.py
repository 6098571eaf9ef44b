import gymnasium as gym
import numpy as np
import pytest

from lure_envs import ENV_IDS

pytest.importorskip("stable_baselines3")

from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", ENV_IDS)
def test_the_checker_has_no_complaint(env_id):
    check_env(gym.make(env_id))
    assert make_vec_env(env_id).render_mode == "rgb_array"


def rollout(env_id, n_envs, **options):
    envs = make_vec_env(f"lure_envs:{env_id}", n_envs=n_envs, seed=0, **options)
    try:
        push = np.ones((n_envs, *envs.action_space.shape), np.float32)
        return [envs.reset()] + [envs.step(push)[0] for _ in range(30)]
    finally:
        envs.close()


# A worker that starts afresh spends seconds importing torch, so only one id takes the default start method.
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("env_id", "n_envs", "start"), [*((env_id, 2, "fork") for env_id in ENV_IDS), (ENV_IDS[-1], 1, None)]
)
def test_workers_in_subprocesses_step_as_in_this_process(env_id, n_envs, start):
    apart = rollout(env_id, n_envs, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": start})
    np.testing.assert_array_equal(apart, rollout(env_id, n_envs))
