"""Targets and losses of temporal-difference learning."""

import torch
from torch import Tensor


def n_step_sums(
    rewards: Tensor, terminated: Tensor, valid: Tensor, gamma: float
) -> tuple[Tensor, Tensor]:
    """Return each window's discounted reward, and the discount of the value that follows it.

    Every argument is [windows, length]. `valid` marks the steps in the first one's episode.
    """
    steps = torch.arange(rewards.shape[1], device=rewards.device)
    sums = torch.where(valid, gamma**steps * rewards, 0).sum(1)
    has_ended = (terminated & valid).any(1)
    return sums, torch.where(has_ended, 0, gamma ** valid.sum(1))


def best_values(table: Tensor, legal: Tensor | None, sizes: list[int]) -> Tensor:
    """The value of each row's best legal action, from [rows, choices]. Branches add up."""
    if legal is None:
        return torch.stack([each.amax(1) for each in table.split(sizes, 1)]).sum(0)
    return double_q_values(table, table, legal, sizes)


def double_q_values(online: Tensor, target: Tensor, legal: Tensor, sizes: list[int]) -> Tensor:
    """The target's value of the online network's best legal action (van Hasselt et al., 2016).

    Each tensor is [rows, choices], with the branches side by side. Their values add up.
    """
    choosing = torch.where(legal, online, -torch.inf).split(sizes, 1)
    picked = zip(choosing, target.split(sizes, 1), strict=True)
    return torch.cat([q.gather(1, each.argmax(1, keepdim=True)) for each, q in picked], 1).sum(1)


def soft_targets(
    rewards: Tensor, discounts: Tensor, next_values: Tensor, next_bonus: Tensor
) -> Tensor:
    """SAC's targets, as [rows, streams]. The entropy bonus, [rows], goes to the first stream."""
    is_first = torch.arange(rewards.shape[1], device=rewards.device) == 0
    return rewards + discounts * (next_values + is_first * next_bonus[:, None])


def valid_mean(values: Tensor, valid: Tensor | None) -> Tensor:
    """The mean of [rows] over those that are not padding."""
    return values.mean() if valid is None else torch.where(valid, values, 0).sum() / valid.sum()
