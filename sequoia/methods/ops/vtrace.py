"""V-trace: values and advantages from another policy's steps (Espeholt et al., 2018)."""

from typing import NamedTuple

import torch
from torch import Tensor

from sequoia.methods.ops.returns import summed_backwards


class VTrace(NamedTuple):
    """The targets of the values, and the advantages for the policy gradient."""

    targets: Tensor
    advantages: Tensor


def vtrace(
    log_ratios: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    gamma: float,
    trace_lambda: float,
) -> VTrace:
    """Every tensor has shape [time, rows]. `log_ratios` are log(evaluated / behaviour policy).

    Each step is weighted by rho = min(1, ratio), and the trace by lambda * rho. `next_values` are
    those of the observation that each step led to, before any reset. An episode's end cuts the
    trace, and there a truncated episode bootstraps from them and a terminated one does not.
    """
    rho = log_ratios.clamp(max=0).exp()
    errors = rewards + gamma * torch.where(terminated, 0, next_values) - values
    discounts = gamma * ~(terminated | truncated)
    corrections = summed_backwards(rho * errors, discounts * trace_lambda * rho)
    next_corrections = torch.cat([corrections[1:], torch.zeros_like(corrections[:1])])
    return VTrace(values + corrections, rho * (errors + discounts * next_corrections))
