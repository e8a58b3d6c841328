"""A tape's graph as a function of tensors with a leading axis of runs, by `torch.vmap`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from sequoia.capture.rules import is_written

aten = torch.ops.aten


def mapped(graph: fx.Graph) -> Callable[..., Sequence[Tensor]]:
    """Return the function. No run's slice of a result depends on another's."""
    graph = copy.deepcopy(graph)
    _give_each_run_its_own(graph)
    for node in graph.nodes:
        node.target = _BATCHABLE.get(node.target, node.target)
    forward = fx.GraphModule({}, graph).forward
    # vmap refuses a function with no result.
    with_one_more = torch.vmap(lambda *inputs: (*forward(*inputs), inputs[0]))
    return lambda *inputs: with_one_more(*inputs)[:-1]


def _give_each_run_its_own(graph: fx.Graph) -> None:
    """vmap would make one tensor of zeros for all runs, and then refuse to write theirs into it."""
    inputs = graph.find_nodes(op="placeholder")
    of_each_run = set(inputs)
    for node in list(graph.nodes):
        if of_each_run.intersection(node.all_input_nodes):
            of_each_run.add(node)
        elif node.op == "call_function" and is_written(node):
            with graph.inserting_after(node):
                own = graph.call_function(_own_copy, (node, inputs[0]))
            node.replace_all_uses_with(own, lambda user, own=own: user is not own)
            of_each_run.add(own)


def _own_copy(shared: Tensor, batched: Tensor) -> Tensor:
    return batched.new_empty(shared.shape, dtype=shared.dtype).copy_(shared)


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def write(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return target.copy_(function(target, *args, **kwargs))

    return write


def _index_copy_(target: Tensor, dimension: int, index: Tensor, source: Tensor) -> Tensor:
    return aten.index_put_(target, [None] * (dimension % target.ndim) + [index], source)


def _index_add_(
    target: Tensor, dimension: int, index: Tensor, source: Tensor, alpha: float = 1
) -> Tensor:
    along = [-1 if each == dimension % source.ndim else 1 for each in range(source.ndim)]
    places = index.long().view(along).expand_as(source)
    return target.scatter_add_(dimension, places, source if alpha == 1 else alpha * source)


#: vmap would call each of these once for every run.
_BATCHABLE: dict[Any, Callable[..., Tensor]] = {
    aten.index_copy_.default: _index_copy_,
    aten.index_add_.default: _index_add_,
    aten.clamp_.default: _in_place(torch.clamp),
    aten.lerp_.Scalar: _in_place(torch.lerp),
}
