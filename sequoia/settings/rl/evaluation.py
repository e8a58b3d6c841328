"""Testing a Method on every task."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from sequoia.core.errors import RunError
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs import EnvDataset
from sequoia.envs.family import EnvFamily, EnvRequest
from sequoia.envs.scored import ScoredEnv
from sequoia.envs.scores import FirstEpisodes

#: Where an environment has no episode limit, a test episode this long is taken to be endless.
LONGEST_UNLIMITED_EPISODE = 100_000


class PeriodicScores:
    """Each task's mean test return at the multiples of `every` steps of the task schedule."""

    def __init__(self, every: int | None) -> None:
        self._every = every
        self.steps: list[int] = []
        self.scores: list[list[float]] = []

    def is_due(self, *, before: int) -> bool:
        """Tell whether a point before the given step still lacks its scores."""
        return self._every is not None and self._every * (len(self.steps) + 1) < before

    def fill(self, returns: list[list[float]], *, before: int) -> None:
        """Let one test stand for all such points, between which nothing was learned."""
        while self._every is not None and self.is_due(before=before):
            self.steps.append(self._every * (len(self.steps) + 1))
            self.scores.append([fmean(task) for task in returns])


def evaluate(
    method: Method, family: EnvFamily, request: EnvRequest, episodes_per_task: int
) -> tuple[list[list[float]], int]:
    """Return each task's test returns, and the steps that they took.

    Episodes run side by side, each in a new environment that can remember nothing. Every test of a
    run starts from the same states, so a difference between two tests is the Method's doing.
    """
    count = len(request.schedule.tasks) * episodes_per_task
    # Shuffled, or a row's position would be its task label.
    shuffler = torch.Generator().manual_seed(derive_seed(request.seed, "order"))
    order = torch.randperm(count, generator=shuffler)
    returns, steps = torch.zeros(count, dtype=torch.float64), 0
    # Global generators are set aside, so that a Method's test actions leave its training alone.
    with seeded_globals(derive_seed(request.seed, "globals"), request.device), torch.no_grad():
        for number, episodes in enumerate(order.chunk(math.ceil(count / family.most_test_rows))):
            seeded = replace(request, seed=derive_seed(request.seed, f"round/{number}"))
            scores = play(method, family, seeded, episodes // episodes_per_task)
            returns[episodes] = scores.returns.cpu()
            steps += int(scores.lengths.sum())
    return returns.view(-1, episodes_per_task).tolist(), steps


def play(
    method: Method,
    family: EnvFamily,
    request: EnvRequest,
    labels: Tensor,
    before_step: Callable[[ScoredEnv, FirstEpisodes], None] | None = None,
) -> FirstEpisodes:
    """Play an episode of each label's task, all side by side."""
    scores = FirstEpisodes(len(labels))
    request = replace(request, task_change="fixed", num_envs=len(labels), scores=scores)
    with closing(family.make(request)) as env:
        env.assign_tasks(labels)
        dataset = EnvDataset(env)
        starting = torch.ones(len(labels), dtype=torch.bool, device=env.device)
        observations = replace(dataset.observe(), done=starting)
        limit = family.max_episode_steps or LONGEST_UNLIMITED_EPISODE
        for _ in range(limit):
            if before_step is not None:
                before_step(env, scores)
            observations, *_ = dataset.step(method.get_actions(observations, env.action_space))
            if scores.are_complete():
                dataset.raise_if_faulty()
                return scores
    raise RunError(
        f"A test episode of {family.name} had not ended after {limit:,} steps. "
        "Set max_episode_steps."
    )
