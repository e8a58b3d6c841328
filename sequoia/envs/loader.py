"""The object that a Method trains on."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from torch.utils.data import DataLoader

from sequoia.core.objects import Observations, Rewards
from sequoia.envs.batched import Step
from sequoia.envs.dataset import DESCRIPTIONS, EnvDataset


class GymDataLoader(DataLoader[Observations], VectorEnv):
    """Both a DataLoader and a vector environment. It never batches again, forks or prefetches."""

    dataset: EnvDataset
    device: torch.device
    #: Whether the steps are tensor operations, which a captured function may take.
    is_native: bool
    reward_space: Space
    single_reward_space: Space

    def __init__(self, dataset: EnvDataset) -> None:
        super().__init__(dataset, batch_size=None)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        for name in DESCRIPTIONS:
            setattr(self, name, getattr(dataset, name))
        # A DataLoader refuses a new batch size, which here is only a description.
        vars(self)["batch_size"] = dataset.batch_size

    @property
    def steps_left(self) -> int:
        """The transitions that may still be taken."""
        return sys.maxsize if self.dataset.steps_left is None else self.dataset.steps_left

    def __len__(self) -> int:
        """Return the batches that are left."""
        return self.steps_left // self.num_envs

    def __iter__(self) -> Iterator[Observations]:  # type: ignore[override]
        return iter(self.dataset)

    def observe(self) -> Observations:
        """Return the observations that the next actions answer. It takes no step."""
        return self.dataset.observe()

    def send(self, actions: Any) -> Rewards:
        """Take a step, and return its rewards."""
        return self.dataset.send(actions)

    def step(self, actions: Any) -> Step:
        """Take a step, and return observations, rewards, terminated, truncated and info."""
        return self.dataset.step(actions)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        """Begin a new episode in every environment. It takes no step."""
        return self.dataset.reset(seed=seed, options=options)
