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
    errors = rewards + gamma * torch.where(terminated, 0, next_values) - values
    return summed_backwards(errors, gamma * gae_lambda * ~(terminated | truncated))


def q_lambda_returns(
    rewards: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    q_lambda: float,
) -> Tensor:
    """The returns of Q(lambda) (Peng and Williams, 1996). Every tensor has shape [time, rows].

    `next_values` are the best action values of the observation that each step led to, before any
    reset. The last step and a truncated one bootstrap from that alone, a terminated one from
    nothing, and any other mixes it with the next step's return.
    """
    goes_on = ~(terminated | truncated)[:-1]
    traces = q_lambda * torch.cat([goes_on, torch.zeros_like(terminated[:1])]).to(rewards.dtype)
    own = rewards + gamma * (1 - traces) * torch.where(terminated, 0, next_values)
    return summed_backwards(own, gamma * traces)


def clipped_rewards(rewards: Tensor, bound: float | None) -> Tensor:
    """The rewards to learn from, under the option `clip_rewards`."""
    return rewards if bound is None else rewards.clamp(-bound, bound)


def discounted_returns(rewards: Tensor, gamma: float) -> Tensor:
    """The discounted sum from each step to the end of one episode. `rewards` has shape [time]."""
    return summed_backwards(rewards, torch.full_like(rewards, gamma))


def summed_backwards(sums: Tensor, carries: Tensor) -> Tensor:
    # S[t] += carry[t] * S[t + 1], by doubling the reach at each pass: log2(time) passes, where a
    # step at a time would make a graph, and a compile time, as long as the rollout.
    reach = 1
    while reach < len(sums):
        sums = sums + carries * _from_later(sums, reach)
        carries = carries * _from_later(carries, reach)
        reach *= 2
    return sums


def _from_later(values: Tensor, steps: int) -> Tensor:
    return torch.cat([values[steps:], torch.zeros_like(values[:steps])])
