"""Testing a Method on every task."""

import math
from dataclasses import replace

import torch

from sequoia.core.errors import RunError
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs import EnvDataset
from sequoia.envs.family import EnvFamily, EnvRequest
from sequoia.envs.scores import FirstEpisodes

#: Where an environment has no episode limit, a test episode this long is taken to be endless.
LONGEST_UNLIMITED_EPISODE = 100_000


class Tester:
    """Runs a set number of episodes of each task, side by side and a row each.

    Every test of a run starts from the same states, so a difference between two rows of the task
    matrix is the Method's doing.
    """

    def __init__(self, family: EnvFamily, request: EnvRequest, episodes_per_task: int) -> None:
        self._family, self._seed = family, request.seed
        self._shape = (len(request.schedule.tasks), episodes_per_task)
        episodes = math.prod(self._shape)
        rows = math.ceil(episodes / math.ceil(episodes / family.most_test_rows))
        # Shuffled, or a row's position would be its task label.
        shuffler = torch.Generator().manual_seed(derive_seed(request.seed, "order"))
        self._rounds = torch.randperm(episodes, generator=shuffler).split(rows)
        self._scores = FirstEpisodes(rows)
        self.env = family.make(
            replace(request, task_change="fixed", num_envs=rows, scores=self._scores)
        )
        #: The steps of all scored episodes so far.
        self.steps = 0

    def test(self, method: Method) -> list[list[float]]:
        """Return each task's test returns."""
        returns = torch.zeros(math.prod(self._shape), dtype=torch.float64)
        self.env.action_space.seed(derive_seed(self._seed, "actions"))
        # Global generators are set aside, so that a Method's test actions leave its training alone.
        with seeded_globals(derive_seed(self._seed, "globals"), self.env.device), torch.no_grad():
            for number, episodes in enumerate(self._rounds):
                # The spare rows of a last round repeat its tasks, and go unscored.
                self._play(
                    method, episodes[torch.arange(self.env.num_envs) % len(episodes)], number
                )
                returns[episodes] = self._scores.returns[: len(episodes)].cpu()
                self.steps += int(self._scores.lengths[: len(episodes)].sum())
        return returns.view(self._shape).tolist()

    def _play(self, method: Method, episodes: torch.Tensor, seed: int) -> None:
        self.env.assign_tasks(episodes // self._shape[1])
        self._scores.clear()
        dataset = EnvDataset(self.env)
        observations, _ = dataset.reset(seed=seed)
        observations = replace(
            observations, done=torch.ones(len(episodes), dtype=torch.bool, device=self.env.device)
        )
        for _ in range(self._family.max_episode_steps or LONGEST_UNLIMITED_EPISODE):
            observations, *_ = dataset.step(method.get_actions(observations, self.env.action_space))
            if self._scores.are_complete():
                dataset.raise_if_faulty()
                return
        raise RunError(
            f"A test episode of {self._family.name} had not ended after "
            f"{int(self.env.episode_lengths.max()):,} steps. Set max_episode_steps."
        )
