"""What users stored with each release opens whole, and acts as it did."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.envs.registration import EnvSpec
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import safe_init as si
from safe_init.bench import Settings, run_benchmark
from safe_init.sb3 import SeededActorCriticPolicy, ShieldCallback
from safe_init.storage import from_document, to_document
from tests.released.write_fixtures import PLANT

AGENTS = {"ppo": PPO, "ppo_gsde": PPO, "ppo_normalized": PPO, "sac": SAC, "sac_gsde": SAC}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def folder(request):
    return request.param


@pytest.fixture
def behavior(folder):
    return {key: np.array(value) for key, value in json.loads((folder / "behavior.json").read_text()).items()}


def test_a_certificate_filters_as_it_did(folder, behavior):
    certificate = si.Certificate.load(folder / "certificate.json")
    pickled = pickle.loads((folder / "certificate.pkl").read_bytes())
    for copy in (certificate, from_document(to_document(certificate)), pickled):
        np.testing.assert_array_equal(copy.contains(behavior["x"]), behavior["contains"])
        np.testing.assert_allclose(copy.filter(behavior["x"], behavior["u"]), behavior["filtered"], atol=2e-7)


def assert_holds_all_of(new, old):
    if isinstance(old, dict):
        for key in old.keys() - {"version"}:
            assert_holds_all_of(new[key], old[key])
    else:
        assert new == old


def test_a_certificate_loses_nothing(folder):
    path = folder / "certificate.json"
    assert_holds_all_of(to_document(si.Certificate.load(path)), json.loads(path.read_text()))


def test_an_archive_keeps_its_rows_and_labels(folder, behavior):
    archive = si.Archive.load(folder / "archive.npz")
    plant = gym.make(PLANT).unwrapped
    sums = [part.sum() for part in (archive.x, archive.u, archive.x_next)]
    np.testing.assert_allclose(sums, behavior["archive_sums"], rtol=1e-12)
    assert (len(archive), archive.state_names, archive.dt) == (600, tuple(plant.state_names), plant.dt)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_acts_as_it_did_and_trains_on(folder, behavior, name):
    alone = AGENTS[name].load(folder / name)
    np.testing.assert_allclose(alone.predict(behavior["x"], deterministic=True)[0], behavior[name], atol=1e-5)

    env = si.Shield(make_vec_env(PLANT), si.Certificate.load(folder / "certificate.json"))
    if name.endswith("normalized"):
        env = VecNormalize.load(folder / "normalizer.pkl", env)
    agent, callback = AGENTS[name].load(folder / name, env), ShieldCallback()
    updates = int(agent.policy.warm_up.updates)
    agent.learn(64, callback, reset_num_timesteps=False)
    assert callback.totals["violations"] == 0
    assert agent.policy.warm_up.updates > updates


def test_a_policy_saved_alone_acts_as_it_did(folder, behavior):
    policy = SeededActorCriticPolicy.load(folder / "ppo_policy.pth")
    np.testing.assert_allclose(
        policy.predict(behavior["x"], deterministic=True)[0], behavior["ppo"], atol=1e-5
    )


def test_a_shielded_environment_is_rebuilt_from_its_spec(folder, behavior):
    env = gym.make(EnvSpec.from_json((folder / "spec.json").read_text()))
    env.reset(seed=0)
    rewards = [env.step([1.0])[1] for _ in range(60)]
    np.testing.assert_allclose(rewards, behavior["shielded_rewards"], atol=1e-5)
    np.testing.assert_allclose(env.archive.u, behavior["shielded_actions"], atol=1e-5)
    assert env.get_wrapper_attr("totals")["interventions"] > 0


def test_the_wrappers_of_a_spec_are_found_before_safe_init_is_imported(folder):
    for wrapper in json.loads((folder / "spec.json").read_text())["additional_wrappers"]:
        code = f"import pkgutil; print(pkgutil.resolve_name({wrapper['entry_point']!r}).__name__)"
        assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == wrapper["name"]


def test_a_benchmark_folder_gives_its_results_without_new_work(folder, tmp_path):
    out = shutil.copytree(folder / "benchmark", tmp_path / "benchmark")
    pieces = {path: path.read_bytes() for path in out.glob("*/*.json")}
    settings = Settings(steps=1000, checkpoints=1, episodes=2, archive_steps=600)
    run_benchmark([PLANT], out, arms=["both"], seeds=[0], settings=settings, progress=False)
    table, stored = (pd.read_csv(place / "results.csv") for place in (out, folder / "benchmark"))
    pd.testing.assert_frame_equal(table[stored.columns], stored)
    assert {path: path.read_bytes() for path in out.glob("*/*.json")} == pieces
