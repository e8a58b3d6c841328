"""Environments as tensor functions: Gymnasium's classic control, and those of the benchmarks."""

from sequoia.envs.native.classic_control import (
    Acrobot,
    CartPole,
    MountainCar,
    MountainCarContinuous,
    Pendulum,
)
from sequoia.envs.native.dynamics import Dynamics
from sequoia.envs.native.grid import EPISODE_LIMIT, Grid
from sequoia.envs.native.minatar import GAMES
from sequoia.envs.native.sensors import CartPoleOffsets, CartPoleSensors, PendulumSensors

NATIVE_ENVS: dict[str, Dynamics] = {
    "CartPole-v0": CartPole(max_episode_steps=200),
    "CartPole-v1": CartPole(max_episode_steps=500),
    "Pendulum-v1": Pendulum(max_episode_steps=200),
    "Acrobot-v1": Acrobot(max_episode_steps=500),
    "MountainCar-v0": MountainCar(max_episode_steps=200),
    "MountainCarContinuous-v0": MountainCarContinuous(max_episode_steps=999),
    "CartPoleSensors-v1": CartPoleSensors(max_episode_steps=500),
    "CartPoleOffsets-v1": CartPoleOffsets(max_episode_steps=400),
    "PendulumSensors-v1": PendulumSensors(max_episode_steps=200),
    "Grid-v1": Grid(max_episode_steps=EPISODE_LIMIT),
    **GAMES,
}
