"""Estimates of return and advantage."""

import torch
from torch import Tensor


def generalized_advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """GAE (Schulman et al., 2016). Every tensor has shape [time, rows].

    `next_values` are those of the observation that each step led to, before any reset. A truncated
    episode bootstraps from it and a terminated one does not. Neither sees the next episode.
    """
    advantages = rewards + gamma * torch.where(terminated, 0, next_values) - values
    carries = gamma * gae_lambda * ~(terminated | truncated)
    # A[t] += carry[t] * A[t + 1], by doubling the reach at each pass: log2(time) passes, where a
    # step at a time would make a graph, and a compile time, as long as the rollout.
    reach = 1
    while reach < len(rewards):
        advantages = advantages + carries * _from_later(advantages, reach)
        carries = carries * _from_later(carries, reach)
        reach *= 2
    return advantages


def _from_later(values: Tensor, steps: int) -> Tensor:
    return torch.cat([values[steps:], torch.zeros_like(values[:steps])])
