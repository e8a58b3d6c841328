"""torch's fused Adam as plain calls. It is the one Adam that the CPU can capture, and Inductor
cannot compile it.
"""

from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten
_DECAYS_APART = {aten._fused_adam_: False, aten._fused_adamw_: True}


def write_out_adam(graph: fx.Graph) -> None:
    """Replace each fused step in place, but for those of a gradient scaler."""
    for node in list(graph.nodes):
        family = getattr(node.target, "overloadpacket", None)
        if family in _DECAYS_APART and node.kwargs.get("found_inf") is None:
            with graph.inserting_before(node):
                graph.call_function(
                    _steps, node.args, {**node.kwargs, "apart": _DECAYS_APART[family]}
                )
            graph.erase_node(node)


def _steps(
    weights: list[Tensor],
    gradients: list[Tensor],
    first_moments: list[Tensor],
    second_moments: list[Tensor],
    largest_moments: list[Tensor],
    counts: list[Tensor],
    **options: Any,
) -> None:
    lr, beta1, beta2, decay = (options[name] for name in ("lr", "beta1", "beta2", "weight_decay"))
    for at, (weight, count) in enumerate(zip(weights, counts, strict=True)):
        gradient = -gradients[at] if options["maximize"] else gradients[at]
        if options["apart"]:
            weight.mul_(1 - lr * decay)
        elif decay:
            gradient = gradient + decay * weight
        first = first_moments[at].lerp_(gradient, 1 - beta1)
        second = second_moments[at].lerp_(gradient.square(), 1 - beta2)
        if options["amsgrad"]:
            second = largest_moments[at].copy_(torch.maximum(largest_moments[at], second))
        first_bias, second_bias = (1 - beta ** count.double() for beta in (beta1, beta2))
        weight.sub_(lr / first_bias * first / ((second / second_bias).sqrt() + options["eps"]))
