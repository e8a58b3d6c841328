"""The published benchmarks. What one fixes never changes: a change gets a new version."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.grid import SOLVED_RETURN, random_return
from sequoia.settings.benchmarks.on_suites import ON_SUITES

Definition = dict[str, Any]


def _cartpole_sensors() -> Definition:
    return {
        "description": "Each task wires CartPole's state to 16 sensors anew.",
        "dataset": "CartPoleSensors-v1",
        "tasks": NATIVE_ENVS["CartPoleSensors-v1"].sample_tasks(6, seed=1)[1:],
        "train_steps_per_task": 122_880,
        "random_score": 22.2,
        "solved_score": 500,
    }


def _cartpole_sensors_long() -> Definition:
    return _cartpole_sensors() | {
        "description": "40 wirings of CartPole's sensors, with little time for each.",
        "tasks": NATIVE_ENVS["CartPoleSensors-v1"].sample_tasks(41, seed=1)[1:],
        "train_steps_per_task": 20_480,
        "full_test_every": 10,
    }


def _pendulum_sensors() -> Definition:
    return {
        "description": "Each task wires Pendulum's observation to 16 sensors anew.",
        "dataset": "PendulumSensors-v1",
        "tasks": NATIVE_ENVS["PendulumSensors-v1"].sample_tasks(6, seed=1)[1:],
        "train_steps_per_task": 204_800,
        "random_score": -1228,
        "solved_score": -150,
    }


def _grid(count: int) -> Definition:
    tasks = NATIVE_ENVS["Grid-v1"].sample_tasks(count, seed=0)
    return {
        "description": f"{count} maps, with lava, keys and coloured gems, alone and then together.",
        "dataset": "Grid-v1",
        "tasks": tasks,
        "train_steps_per_task": 61_440,
        "random_score": [random_return(task) for task in tasks],
        "solved_score": SOLVED_RETURN,
    }


def _grid_with_held_out_maps() -> Definition:
    held_out = NATIVE_ENVS["Grid-v1"].sample_tasks(120, seed=0)[100:]
    return _grid(100) | {
        "description": "The 100 maps of grid-100-v1, and 20 more that are only tested.",
        "test_tasks": held_out,
        "test_random_score": [random_return(task) for task in held_out],
        "full_test_every": 10,
    }


def _minatar_native() -> Definition:
    games = ("Breakout", "Asterix", "Freeway", "SpaceInvaders")
    return {
        "description": "MinAtar's Breakout, Asterix, Freeway and Space Invaders, in turn.",
        "dataset": tuple(f"MinAtar{game}-v1" for game in games),
        "train_steps_per_task": 1_024_000,
        "random_score": [0.51, 0.5, 0.16, 2.9],
        # The games have no solution. These are gymnax's PPO after 10M steps, as in minatar-v2.
        "solved_score": [28, 15, 58, 131],
        "certify_with": "pqn",
        "published_score": [10, 17, 50, 44],
        "published_in": "DQN after 5M steps, read off the plot of Young and Tian, 2019",
    }


def _cartpole_offsets() -> Definition:
    return {
        "description": "Each task adds a large constant to CartPole's observations.",
        "dataset": "CartPoleOffsets-v1",
        "tasks": NATIVE_ENVS["CartPoleOffsets-v1"].sample_tasks(10, seed=1),
        "train_steps_per_task": 160_000,
        "random_score": 22.2,
        "solved_score": 400,
        "measures": "plasticity",
    }


def _cartpole_physics() -> Definition:
    names = ("gravity", "masscart", "masspole", "length", "force_mag")
    rows = [
        (9.8, 1.0, 0.1, 0.5, 10.0),
        (9.8, 1.0, 0.1, 1.0, 10.0),
        (19.6, 1.0, 0.1, 0.5, 10.0),
        (9.8, 2.0, 0.2, 0.5, 10.0),
        (9.8, 1.0, 0.1, 0.25, 10.0),
        (4.9, 0.5, 0.05, 0.75, 10.0),
        (9.8, 1.0, 0.1, 0.5, 20.0),
        (14.7, 1.5, 0.15, 0.35, 7.5),
    ]
    return {
        "description": "Each task changes CartPole's gravity, masses, length or force.",
        "dataset": "CartPole-v1",
        "tasks": [dict(zip(names, row, strict=True)) for row in rows],
        "train_steps_per_task": 81_920,
        "random_score": [22.2, 33.5, 20.1, 29.6, 15.1, 20.5, 15.5, 22.1],
        "solved_score": 500,
    }


PUBLISHED: dict[str, Callable[[], Definition]] = {
    "cartpole-sensors-v1": _cartpole_sensors,
    "cartpole-sensors-long-v1": _cartpole_sensors_long,
    "pendulum-sensors-v1": _pendulum_sensors,
    "grid-10-v1": partial(_grid, 10),
    "grid-100-v1": partial(_grid, 100),
    "grid-100-v2": _grid_with_held_out_maps,
    "minatar-native-v1": _minatar_native,
    "cartpole-offsets-v1": _cartpole_offsets,
    "cartpole-physics-v1": _cartpole_physics,
    **ON_SUITES,
}
