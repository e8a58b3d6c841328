"""Normalising observations and rewards by running statistics, kept in place on the device."""

import torch
from torch import Tensor, nn

from sequoia.methods.models.encoders import Inputs

_LIMIT = 10.0
# The trace of a unit prior keeps the variance of a first, constant batch above zero.
_PRIOR_COUNT = 1e-4


class RunningMoments(nn.Module):
    """The mean and variance of every row seen so far (Chan, Golub and LeVeque, 1979)."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        # In float32, a batch would stop moving the mean after some millions of steps.
        self.mean = nn.Buffer(torch.zeros(shape, dtype=torch.float64))
        self.variance = nn.Buffer(torch.ones(shape, dtype=torch.float64))
        self.count = nn.Buffer(torch.full((), _PRIOR_COUNT, dtype=torch.float64))

    def update(self, rows: Tensor) -> None:
        rows = rows.double()
        self.count.add_(len(rows))
        share = len(rows) / self.count
        batch_mean = rows.mean(0)
        batch_variance = (rows - batch_mean).square().mean(0)
        shift = batch_mean - self.mean
        kept = (1 - share) * (self.variance + share * shift.square())
        self.variance.copy_(kept + share * batch_variance)
        self.mean.add_(share * shift)

    def forget(self) -> None:
        """Go back to having seen nothing."""
        self.mean.zero_()
        self.variance.fill_(1)
        self.count.fill_(_PRIOR_COUNT)

    def scaled(self, values: Tensor) -> Tensor:
        """Divide by the deviation, and clip outliers."""
        return (values * (self.variance + 1e-8).rsqrt().float()).clamp(-_LIMIT, _LIMIT)


class ObservationNormalizer(RunningMoments):
    """Brings each feature to mean 0 and deviation 1. Only `update` changes the statistics."""

    def forward(self, x: Tensor) -> Tensor:
        return self.scaled(x - self.mean.float())


def normalized(inputs: Inputs, normalizer: ObservationNormalizer | None, learn: bool) -> Inputs:
    """Normalise the vector, and leave the images. With `learn`, the normaliser sees it first."""
    if normalizer is None:
        return inputs
    if learn:
        normalizer.update(inputs[0])
    return (normalizer(inputs[0]), *inputs[1:])


class RewardNormalizer(nn.Module):
    """Divides rewards by the deviation of their discounted sum, which keeps their sign."""

    def __init__(self, rows: int, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma
        self.moments = RunningMoments()
        self.discounted_sums = nn.Buffer(torch.zeros(rows))

    def forward(self, rewards: Tensor, ended: Tensor) -> Tensor:
        """Take in one step's rewards, and return them scaled."""
        sums = self.gamma * self.discounted_sums + rewards
        self.moments.update(sums)
        self.discounted_sums.copy_(torch.where(ended, 0, sums))
        return self.moments.scaled(rewards)

    def restart_episodes(self) -> None:
        self.discounted_sums.zero_()
