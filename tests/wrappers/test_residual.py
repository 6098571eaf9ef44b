import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

import safe_init as si
from tests.wrappers.plants import certificate, cubic


def test_it_is_rebuilt_from_its_spec_as_json():
    env = si.ResidualAction(si.Shield(cubic(), certificate()), certificate(), scale=0.5)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    x, _ = rebuilt.reset(options={"state": [0.01, 0, 0]})
    executed = rebuilt.step([0.2])[4]["shield"]["executed"]
    np.testing.assert_allclose(executed, certificate().K @ x + 0.5 * 0.2, rtol=1e-6)
