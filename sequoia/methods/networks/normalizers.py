"""Normalising observations and rewards by running statistics, kept in place on the device."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sequoia.methods.networks.layers import WithLaterBuffers
from sequoia.methods.networks.layout import Inputs

_LIMIT = 10.0
# The trace of a unit prior keeps the variance of a first, constant batch above zero.
_PRIOR_COUNT = 1e-4
_EPSILON = 1e-8
# A larger offset, in deviations of the rewards about it, is cut down to this.
_LARGEST_OFFSET = 4.0
# Beyond this, the differences would be float32's rounding.
_MOST_STRETCH = 1e6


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


class ObservationNormalizer(RunningMoments):
    """Brings each feature to mean 0 and deviation 1. Only `update` changes the statistics."""

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x - self.mean.float()) * (self.variance + _EPSILON).rsqrt().float()
        return scaled.clamp(-_LIMIT, _LIMIT)


def normalized(inputs: Inputs, normalizer: ObservationNormalizer | None, learn: bool) -> Inputs:
    """Normalise the vector, and leave the images. With `learn`, the normaliser sees it first."""
    if normalizer is None:
        return inputs
    if learn:
        normalizer.update(inputs[0])
    return (normalizer(inputs[0]), *inputs[1:])


class RewardScale(RunningMoments, WithLaterBuffers):
    """Divides rewards by the deviation of their discounted sum. It clips none.

    The divisor is at least a tenth of the largest reward so far. Rewards such as 1,000 and 1,001
    would then differ by less than a critic's errors, so most of a large offset is taken out. That
    is shaping by a constant potential (Ng et al., 1999), which changes no policy's rank: a level L
    costs each step L * (1 - gamma), and the step that terminates L. `is_centered` takes out all.
    """

    later_buffers: ClassVar = {"peak": 0, "products": 0, "removes_offset": False}

    def __init__(self, gamma: float, is_centered: bool = False) -> None:
        super().__init__()
        self.gamma, self.is_centered = gamma, is_centered
        self.peak = nn.Buffer(torch.zeros((), dtype=torch.float64))
        #: The sums of the products of 1, the reward, and the step's share of the level.
        self.products = nn.Buffer(torch.zeros(3, 3, dtype=torch.float64))
        #: False in an older run, whose critic has learned the offset.
        self.removes_offset = nn.Buffer(torch.ones((), dtype=torch.bool))

    def observe(self, rewards: Tensor, sums: Tensor, terminated: Tensor) -> None:
        """Take in some steps, with their episodes' discounted sums so far. Each is [rows]."""
        rewards = rewards.double()
        self.peak.copy_(torch.maximum(self.peak, rewards.abs().max()))
        self.variance.copy_(torch.where(self.count < 1, _unit(self.peak), self.variance))
        self.update(sums)
        self.products.add_(self._products_of(rewards, terminated))

    def forward(self, rewards: Tensor, terminated: Tensor) -> Tensor:
        """Return rewards of any shape, scaled. Only `observe` changes the statistics."""
        return self._scaled(rewards, terminated, self.peak, self.variance, self.products.flatten())

    def step_by_step(self, rewards: Tensor, sums: Tensor, terminated: Tensor) -> Tensor:
        """`observe` and scale each step of [time, rows] in turn, at the cost of a single step."""
        paid, steps = rewards.double(), torch.arange(1, len(rewards) + 1, device=rewards.device)
        peaks = torch.maximum(self.peak, paid.abs().amax(1, keepdim=True).cummax(0).values)
        prior = torch.where(self.count < 1, _unit(peaks[0, 0]), self.variance)
        # About the mean so far, so that the squares lose no digits.
        moved = sums.double() - self.mean
        moments = torch.stack([moved, moved.square()], 1).sum(2)
        products = self._products_of(paid, terminated).flatten(1)
        totals = torch.cat([moments, products], 1).cumsum(0)[:, None]
        counts = self.count + rewards.shape[1] * steps[:, None].double()
        shifts = totals[..., 0] / counts
        variances = (self.count * prior + totals[..., 1]) / counts - shifts.square()
        products = self.products.flatten() + totals[..., 2:]
        scaled = self._scaled(rewards, terminated, peaks, variances, products)
        last = peaks, self.mean + shifts, variances, counts, products
        buffers = self.peak, self.mean, self.variance, self.count, self.products
        for buffer, values in zip(buffers, last, strict=True):
            buffer.copy_(values[-1].view_as(buffer))
        return scaled

    def forget(self) -> None:
        super().forget()
        self.peak.zero_()
        self.products.zero_()

    def _scaled(
        self, rewards: Tensor, terminated: Tensor, peak: Tensor, variance: Tensor, products: Tensor
    ) -> Tensor:
        _, total, shares, _, squares, crossed, _, _, squared_shares = products.unbind(-1)
        # With a discount of 1, no level fits until an episode has terminated.
        level = torch.where(shares > 0, total / shares, 0)
        spread = (squares - level * (2 * crossed - level * squared_shares)).clamp(min=1e-300).sqrt()
        stretch = (squares.sqrt() / (_LARGEST_OFFSET * spread) - 1).clamp(0, _MOST_STRETCH)
        residuals = rewards - level * self._shares(terminated)
        kept = torch.where(self.removes_offset, residuals, rewards) if self.is_centered else rewards
        # The divisor grows with the offset, so to stretch the rest is to shrink that. The clamp
        # binds only on rewards that were never observed, as in a replay after `forget`.
        stretched = kept + stretch * self.removes_offset * residuals.clamp(-spread, spread)
        peak = torch.maximum(peak, rewards.double().abs())
        variance = (variance + _EPSILON * _unit(peak)).clamp(min=1e-70)
        return stretched.float() * torch.minimum(variance.rsqrt(), _LIMIT / peak).float()

    def _products_of(self, rewards: Tensor, terminated: Tensor) -> Tensor:
        """Sum over the last dimension, to [..., 3, 3]."""
        terms = torch.stack([torch.ones_like(rewards), rewards, self._shares(terminated)], -2)
        return (terms.unsqueeze(-2) * terms.unsqueeze(-3)).sum(-1)

    def _shares(self, terminated: Tensor) -> Tensor:
        return 1 - self.gamma * (~terminated).double()


def _unit(peak: Tensor) -> Tensor:
    """The variance that the prior and the epsilon are relative to. 1 would drown tiny rewards."""
    return peak.clamp(max=1).square()


class RewardNormalizer(nn.Module):
    """A `RewardScale` that keeps each environment's discounted sum itself."""

    def __init__(self, rows: int, gamma: float, is_centered: bool = False) -> None:
        super().__init__()
        self.moments = RewardScale(gamma, is_centered)
        self.discounted_sums = nn.Buffer(torch.zeros(rows))

    def forward(self, rewards: Tensor, ended: Tensor) -> Tensor:
        """Take in one step's rewards and scale them, for a learner that never bootstraps."""
        self.moments.observe(rewards, self.add(rewards, ended), ended)
        return self.moments(rewards, ended)

    def over_time(self, rewards: Tensor, ended: Tensor, terminated: Tensor) -> Tensor:
        """Take in and scale each step of [time, rows], far more quickly than one by one."""
        sums = torch.stack(list(map(self.add, rewards, ended)))
        return self.moments.step_by_step(rewards, sums, terminated)

    def add(self, rewards: Tensor, ended: Tensor) -> Tensor:
        """Add one step's rewards to the discounted sums, and return those."""
        sums = self.moments.gamma * self.discounted_sums + rewards
        self.discounted_sums.copy_(torch.where(ended, 0, sums))
        return sums

    def restart_episodes(self) -> None:
        self.discounted_sums.zero_()
