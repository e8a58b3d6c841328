"""Testing a Method on every task."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs import EnvDataset
from sequoia.envs.batched import BatchedEnv
from sequoia.envs.scores import FirstEpisodes
from sequoia.envs.task_sources import FixedTasks

if TYPE_CHECKING:
    from sequoia.settings.rl.setting import RLSetting


def evaluate(
    method: Method, setting: RLSetting, device: torch.device
) -> tuple[list[list[float]], int]:
    """Return each task's test returns, and the steps that they took.

    All episodes run as one batch, a row each. Every evaluation of a run starts from the same
    states, so a difference between two rows of the task matrix is the Method's doing.
    """
    nb_tasks, episodes = len(setting.schedule.tasks), setting.test_episodes_per_task
    rows = nb_tasks * episodes
    # Shuffled, or a row's position would be its task label.
    shuffler = torch.Generator().manual_seed(derive_seed(setting.seed, "test/order"))
    episode_of_row = torch.randperm(rows, generator=shuffler)
    scores = FirstEpisodes(rows)
    env = BatchedEnv(
        setting.dynamics,
        FixedTasks(setting.schedule, episode_of_row // episodes),
        num_envs=rows,
        seed=derive_seed(setting.seed, "test"),
        device=device,
        shows_labels=setting.assumptions.labels_in_testing,
        scores=scores,
    )
    dataset = EnvDataset(env)

    # Global generators are set aside, so that a Method's test actions leave its training alone.
    with seeded_globals(derive_seed(setting.seed, "test/globals"), device), torch.no_grad():
        observations = replace(dataset.observe(), done=torch.ones_like(env.done))
        while not scores.are_complete():
            observations, *_ = dataset.step(method.get_actions(observations, env.action_space))
    dataset.raise_if_faulty()

    returns = scores.returns.cpu()[episode_of_row.argsort()]
    return returns.view(nb_tasks, episodes).tolist(), int(scores.lengths.sum())
