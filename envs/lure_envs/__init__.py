"""Lur'e plants with hard limits, as Gymnasium environments. Importing the package registers them.

>>> import gymnasium as gym
>>> env = gym.make("lure_envs:Lure/Cubic-v0")
>>> env.unwrapped.state_names
('x1', 'x2', 'x3')
"""

from lure_envs.env import LureEnv
from lure_envs.plant import Plant
from lure_envs.plants import PLANTS
from lure_envs.registration import make, register
from lure_envs.vector import LureVectorEnv

ENV_IDS = tuple(env_id for name, declare in PLANTS.items() for env_id in register(name, declare))

__all__ = ["ENV_IDS", "PLANTS", "LureEnv", "LureVectorEnv", "Plant", "make", "register"]
