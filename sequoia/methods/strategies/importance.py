"""How much each of a policy's weights matters, from gradients taken sample by sample."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call, jacrev, vmap

from sequoia.methods.models.distributions import Distribution
from sequoia.methods.models.policy import Policy, Samples

_MOST_GRADIENT_ENTRIES = 2**23


def fisher_diagonal(policy: Policy, samples: Samples) -> dict[Tensor, Tensor]:
    """Return the mean over samples of the squared gradient of log pi(a|s).

    The expectation over actions is exact, so it draws nothing.
    """
    return _mean_over_samples(policy, samples, lambda each: each.fisher_coordinates(), torch.square)


def output_sensitivity(policy: Policy, samples: Samples) -> dict[Tensor, Tensor]:
    """Return the mean over samples of the absolute gradient of the outputs' squared norm."""

    def squared_norm(distribution: Distribution) -> Tensor:
        return distribution.outputs().square().sum(1, keepdim=True)

    # A masked logit is a huge constant, which would drown the others.
    return _mean_over_samples(policy, replace(samples, masks=None), squared_norm, torch.abs)


def _mean_over_samples(
    policy: Policy,
    samples: Samples,
    measure: Callable[[Distribution], Tensor],
    size_of: Callable[[Tensor], Tensor],
) -> dict[Tensor, Tensor]:
    """Average over samples the `size_of` each gradient, summed over the columns of `measure`."""
    weights = {name: weight.detach() for name, weight in policy.named_parameters()}

    def of_row(weights: dict[str, Tensor], row: dict[str, Any]) -> Tensor:
        batch = Samples(**row).map(lambda values: values[None])
        return measure(functional_call(policy, weights, (batch,)))[0]

    entries = sum(map(torch.numel, weights.values())) * measure(policy(samples[:1])).shape[1]
    chunk = max(1, _MOST_GRADIENT_ENTRIES // entries)
    totals = {name: torch.zeros_like(weight) for name, weight in weights.items()}
    for start in range(0, samples.batch_size, chunk):
        parts = vars(samples[start : start + chunk])
        rows = {name: part for name, part in parts.items() if part is not None}
        for name, gradients in vmap(jacrev(of_row), in_dims=(None, 0))(weights, rows).items():
            totals[name] += size_of(gradients).sum((0, 1))
    return {weight: totals[name] / samples.batch_size for name, weight in policy.named_parameters()}
