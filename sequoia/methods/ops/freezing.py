"""Differentiating through a network without training it."""

from typing import Any

from torch import nn
from torch.func import functional_call


def call_frozen(module: nn.Module, *arguments: Any) -> Any:
    """Call a module so that gradients reach its arguments and none of its weights."""
    weights = {
        name: each.detach() for name, each in module.named_parameters() if each.requires_grad
    }
    return functional_call(module, weights, arguments) if weights else module(*arguments)
