"""The published benchmarks on other people's suites. docs/suites.md gives each one's source."""

from collections.abc import Callable
from functools import partial
from typing import Any

_CONTINUAL_WORLD = (
    "hammer",
    "push-wall",
    "faucet-close",
    "push-back",
    "stick-pull",
    "handle-press-side",
    "push",
    "shelf-place",
    "window-close",
    "peg-unplug-side",
)


def _continual_world(repeats: int) -> dict[str, Any]:
    # Not cycles: Continual World gives the second visit to a task a label of its own.
    again = ", and then the same ten as new tasks" if repeats > 1 else ""
    return {
        "description": f"Continual World's ten robot-arm tasks on Meta-World v3{again}.",
        "dataset": tuple(f"metaworld/{task}" for task in _CONTINUAL_WORLD) * repeats,
        "train_steps_per_task": 1_000_000,
        "max_episode_steps": 200,
        "score": "success",
        "certify_in": "task_incremental_rl",
    }


def _gravity(body: str) -> dict[str, Any]:
    return {
        "description": f"{body} under gravity that rises from 0.5 to 1.5 times Earth's.",
        "dataset": f"{body}-v5",
        "tasks": [{"gravity_scale": scale} for scale in (0.5, 0.75, 1.0, 1.25, 1.5)],
        "train_steps_per_task": 1_000_000,
        "max_episode_steps": 1000,
    }


def _minigrid() -> dict[str, Any]:
    rooms = ("DoorKey-9x9", "LavaCrossingS9N1", "SimpleCrossingS9N1")
    return {
        "description": "A locked door, a stream of lava and a wall, seen in pixels.",
        "dataset": tuple(f"minigrid/{room}" for room in rooms),
        "train_steps_per_task": 750_000,
        "max_episode_steps": 100,
        "random_score": [0, 0.003, 0.001],
        "solved_score": 1,
    }


def _minatar() -> dict[str, Any]:
    return {
        "description": "MinAtar's Freeway, Breakout and Space Invaders.",
        "dataset": ("minatar/freeway", "minatar/breakout", "minatar/space_invaders"),
        "train_steps_per_task": 500_000,
        "max_episode_steps": 10_000,
        "random_score": [0.16, 0.51, 2.9],
        "solved_score": [58, 28, 131],
    }


def _atari() -> dict[str, Any]:
    games = ("space_invaders", "krull", "beam_rider", "hero", "star_gunner", "ms_pacman")
    return {
        "description": "CORA's six Atari games, five times over.",
        "dataset": tuple(f"atari/{game}" for game in games),
        "train_steps_per_task": 50_000_000,
        "cycles": 5,
        "max_episode_steps": 10_000,
        "random_score": [188, 1583, 439, 471, 700, 239],
        "solved_score": [1668.7, 2665.5, 16926.5, 30826.4, 10250.0, 6951.6],
    }


ON_SUITES: dict[str, Callable[[], dict[str, Any]]] = {
    "cw10-v1": partial(_continual_world, 1),
    "cw20-v1": partial(_continual_world, 2),
    "halfcheetah-gravity-v1": partial(_gravity, "HalfCheetah"),
    "hopper-gravity-v1": partial(_gravity, "Hopper"),
    "walker2d-gravity-v1": partial(_gravity, "Walker2d"),
    "minigrid-v1": _minigrid,
    "minatar-v1": _minatar,
    "atari-6-v1": _atari,
}
