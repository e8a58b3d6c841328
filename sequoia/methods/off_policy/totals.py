"""Sums that wait on the device for the next line of the log."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Means(nn.Module):
    """The mean of each named term over the rows added since the last `take`."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__()
        self.names = tuple(names)
        self.sums = nn.Buffer(torch.zeros(len(names), dtype=torch.float64))
        self.count = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def add(self, sums: Tensor, count: Tensor | int = 1) -> None:
        self.sums.add_(sums.detach())
        self.count.add_(count)

    def take(self) -> dict[str, float]:
        """Return the means, or nothing if there were no rows, and start again."""
        count, sums = int(self.count), self.sums.tolist()
        self.sums.zero_()
        self.count.zero_()
        return {name: each / count for name, each in zip(self.names, sums, strict=True) if count}


class EpisodeTotals(Means):
    """Each reward stream's sum over an episode, however many rounds of updates that spans."""

    def __init__(self, names: Sequence[str], num_envs: int) -> None:
        super().__init__(names)
        self.running = nn.Buffer(torch.zeros(num_envs, len(names), dtype=torch.float64))

    def step(self, rewards: Tensor, first: Tensor, ended: Tensor) -> None:
        """Take in [environments, streams]. An episode that was cut off is never reported."""
        totals = torch.where(first[:, None], 0, self.running) + rewards
        self.add(torch.where(ended[:, None], totals, 0).sum(0), ended.sum())
        self.running.copy_(totals)
