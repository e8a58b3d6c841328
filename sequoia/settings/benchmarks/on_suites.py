"""The published benchmarks on other people's suites. docs/reference/suites.md has the sources."""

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
        "description": "As minigrid-v2, but its first room and frames differ from the source.",
        "dataset": tuple(f"minigrid/{room}" for room in rooms),
        "train_steps_per_task": 750_000,
        "max_episode_steps": 100,
        "random_score": [0, 0.003, 0.001],
        "solved_score": 1,
    }


def _minigrid_v2() -> dict[str, Any]:
    # The source registers a room of size 8 under the name DoorKey-9x9.
    rooms = ("DoorKey-8x8", "LavaCrossingS9N1", "SimpleCrossingS9N1")
    return _minigrid() | {
        "description": "A locked door, a stream of lava and a wall, seen in pixels.",
        "dataset": tuple(f"minigrid/{room}" for room in rooms),
        "dataset_kwargs": {"frame_size": 64},
        "random_score": [0.001, 0.003, 0.001],
    }


def _minatar() -> dict[str, Any]:
    return {
        "description": "As minatar-v2, with a rising difficulty, which its source turns off.",
        "dataset": ("minatar/freeway", "minatar/breakout", "minatar/space_invaders"),
        "train_steps_per_task": 500_000,
        "max_episode_steps": 10_000,
        "random_score": [0.16, 0.51, 2.9],
        "solved_score": [58, 28, 131],
    }


def _minatar_v2() -> dict[str, Any]:
    return _minatar() | {
        "description": "MinAtar's Freeway, Breakout and Space Invaders, at a fixed difficulty.",
        "dataset_kwargs": {"difficulty_ramping": False},
    }


def _atari() -> dict[str, Any]:
    games = ("space_invaders", "krull", "beam_rider", "hero", "star_gunner", "ms_pacman")
    return {
        "description": "As atari-6-v2, learned from raw rewards, which CORA's learners clip.",
        "dataset": tuple(f"atari/{game}" for game in games),
        "train_steps_per_task": 50_000_000,
        "cycles": 5,
        "max_episode_steps": 10_000,
        "random_score": [188, 1583, 439, 471, 700, 239],
        "solved_score": [1668.7, 2665.5, 16926.5, 30826.4, 10250.0, 6951.6],
    }


def _atari_v2() -> dict[str, Any]:
    # As in CORA, the learners clip rewards and scores stay raw, so its presets alone are new.
    return _atari() | {"description": "CORA's six Atari games, five times over."}


ON_SUITES: dict[str, Callable[[], dict[str, Any]]] = {
    "cw10-v1": partial(_continual_world, 1),
    "cw20-v1": partial(_continual_world, 2),
    "halfcheetah-gravity-v1": partial(_gravity, "HalfCheetah"),
    "hopper-gravity-v1": partial(_gravity, "Hopper"),
    "walker2d-gravity-v1": partial(_gravity, "Walker2d"),
    "minigrid-v1": _minigrid,
    "minigrid-v2": _minigrid_v2,
    "minatar-v1": _minatar,
    "minatar-v2": _minatar_v2,
    "atari-6-v1": _atari,
    "atari-6-v2": _atari_v2,
}
