"""How fast our games step beside the package's, and our PPO trains on Breakout beside rejax's."""

import time
from collections.abc import Callable
from statistics import median

import gymnasium
import minatar.gym
import numpy as np
import torch

from perf import against_peers
from perf.reporting import spread
from perf.trainers.work import Work
from sequoia.core.devices import cpu_threads
from sequoia.envs.native.env import BatchedEnv
from sequoia.envs.native.minatar import GAMES, Game
from sequoia.envs.native.tasks import FixedTasks
from sequoia.envs.tasks import TaskSchedule
from sequoia.methods import capture

ENVS, ROUNDS = 1024, 3
#: Our least speeds, as multiples of the package's and of rejax's.
STEPPING_TARGET, TRAINING_TARGET = 20, 1.0
TRAINING = Work(64, 32, 20, on_breakout=True)
_TURNS, _SECONDS_OF_A_TURN = 5, 0.3


def our_step(game: Game) -> Callable[[], object]:
    """Return a step by random actions, with the scores, the resets and the capture checks on."""
    tasks = FixedTasks(TaskSchedule((game.default_task(),), (0,), 1), ENVS)
    env = BatchedEnv(game, tasks, num_envs=ENVS, seed=0, device=torch.device("cpu"))
    env.reset()

    def step() -> object:
        actions = env.random.integers(int(game.action_space().n), ENVS)
        observations, rewards, terminated, truncated, _ = env.step(actions)
        return observations.x, rewards.y, terminated, truncated

    return capture(step, backend="compile", device="cpu")


def package_step(game: Game) -> Callable[[], object]:
    """Return the same of the package's environments, with no wrapper around them."""
    # Version 0 has all six actions.
    spec = gymnasium.registry[f"MinAtar/{type(game).__name__}-v0"]
    envs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(spec).unwrapped] * ENVS)
    envs.reset(seed=0)
    random = np.random.default_rng(0)
    return lambda: envs.step(random.integers(game.action_space().n, size=ENVS))


def steps_per_second(step: Callable[[], object]) -> float:
    started, calls = time.process_time(), 0
    while (seconds := time.process_time() - started) < _SECONDS_OF_A_TURN:
        step()
        calls += 1
    return calls * ENVS / seconds


def check_stepping() -> list[str]:
    """Print a table, and return the targets that were missed."""
    minatar.gym.register_envs()
    print(f"\nSteps of {ENVS:,} environments in a CPU second, on one thread")
    misses = []
    for name, game in GAMES.items():
        with cpu_threads(1):
            steps = our_step(game), package_step(game)
            for step in steps * 3:
                step()
            turns = [[steps_per_second(step) for step in steps] for _ in range(_TURNS)]
        ours, theirs = zip(*turns, strict=True)
        ratio = median(ours) / median(theirs)
        print(f"{name:<24} ours {spread(ours)}  package {spread(theirs)}  {ratio:.0f}x", flush=True)
        misses += [f"{STEPPING_TARGET}x the package on {name}"] * (ratio < STEPPING_TARGET)
    return misses


def check_training(rounds: int) -> list[str]:
    print("\nPPO on Breakout", end="")
    return against_peers.race(TRAINING, TRAINING_TARGET, rounds)
