"""Faster forms of a tape's calls, for the CPU compiler. They change nothing but rounding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

aten = torch.ops.aten
Call = Callable[..., fx.Node]

_THIN = 8
# tanh(x) = x P(x^2) / Q(x^2), by a minimax fit up to where it is flat. Highest power first.
_TANH_FLAT_FROM = 8.2
_TANH_P = (1.49032433e-08, 2.16832176e-05, 0.0035595294, 0.134345395, 1.0)
_TANH_Q = (8.39642886e-07, 0.000339105095, 0.0261191819, 0.467678678, 1.0)


def rewrite_for_cpu(graph: fx.Graph) -> None:
    """Replace matrix products and tanh, in place."""

    def call(op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        return graph.call_function(op, args, kwargs)

    rewrites: dict[Any, Callable[[Call, fx.Node], fx.Node]] = {
        aten.mm.default: _product,
        aten.addmm.default: _product,
        aten.tanh.default: _tanh,
    }
    for node in list(graph.nodes):
        if node.target in rewrites and not node.kwargs and node.meta["dtype"] == torch.float32:
            with graph.inserting_before(node):
                node.replace_all_uses_with(rewrites[node.target](call, node))
            graph.erase_node(node)


def _product(call: Call, node: fx.Node) -> fx.Node:
    *bias, left, right = node.args
    (rows, inner), (_, columns) = node.meta["shapes"][-2:]
    if columns <= _THIN < rows < inner:
        # A first layer's weight gradient, which BLAS works out five times as fast transposed.
        swapped = call(aten.mm.default, call(aten.t.default, right), call(aten.t.default, left))
        result = call(aten.t.default, swapped)
        result = call(aten.clone.default, result, memory_format=torch.contiguous_format)
    else:
        result = call(aten.mm.default, left, right)
    # Added apart, the bias fuses with the activation, which saves a pass over the output.
    return call(aten.add.Tensor, result, *bias) if bias else result


def _tanh(call: Call, node: fx.Node) -> fx.Node:
    """The library's tanh would take a third of a PPO update. This one is within 4e-7 of it."""
    x = call(aten.clamp.default, node.args[0], -_TANH_FLAT_FROM, _TANH_FLAT_FROM)
    square = call(aten.mul.Tensor, x, x)

    def polynomial(coefficients: Sequence[float]) -> fx.Node:
        total: Any = coefficients[0]
        for coefficient in coefficients[1:]:
            total = call(aten.add.Tensor, call(aten.mul.Tensor, square, total), coefficient)
        return total

    ratio = call(
        aten.div.Tensor, call(aten.mul.Tensor, x, polynomial(_TANH_P)), polynomial(_TANH_Q)
    )
    return call(aten.clamp.default, ratio, -1.0, 1.0)
