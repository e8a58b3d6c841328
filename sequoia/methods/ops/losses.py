"""Policy-gradient losses. Every argument has shape [samples], and every loss is a scalar."""

import torch
from torch import Tensor


def clipped_surrogate_loss(ratios: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO's objective (Schulman et al., 2017), negated. `clip` is a scalar."""
    clipped = ratios.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratios * advantages, clipped * advantages).mean()


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Half the mean squared error."""
    return 0.5 * (values - targets).square().mean()


def standardized(values: Tensor) -> Tensor:
    """Shift and scale to mean 0 and deviation 1. A single value is left as it is."""
    if len(values) == 1:
        return values
    return (values - values.mean()) / (values.std(correction=0) + 1e-8)
