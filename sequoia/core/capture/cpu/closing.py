"""A tape's graph in the plainest form: it takes tensors that share no memory, and returns none."""

import copy
from collections import defaultdict

import torch
from torch import Tensor, fx

from sequoia.core.capture.state import storage_key
from sequoia.core.capture.tape import Tape

aten = torch.ops.aten


def closed(tape: Tape, drawn: list[Tensor]) -> tuple[fx.Graph, list[Tensor]]:
    """Return a graph that copies its results into the tape's outputs, and its arguments."""
    graph = copy.deepcopy(tape.graph)
    arguments = dict(zip(graph.find_nodes(op="placeholder"), tape.inputs + drawn, strict=True))
    (end,) = graph.find_nodes(op="output")
    for number, (output, result) in enumerate(zip(tape.outputs, end.args[0], strict=True)):
        with graph.inserting_before(end):
            target = graph.placeholder(f"out_{number}")
            graph.call_function(aten.copy_.default, (target, result))
        arguments[target] = output
    end.args = ((),)

    views_of = defaultdict(list)
    for node, tensor in arguments.items():
        views_of[storage_key(tensor)].append(node)
    for key, views in views_of.items():
        if len(views) > 1 and tape.saved.has_buffer(key):
            _merge(graph, views, arguments)

    for node in reversed(arguments):
        if node is not (first := next(iter(graph.nodes))):
            first.prepend(node)
    return graph, list(arguments.values())


def _merge(graph: fx.Graph, views: list[fx.Node], arguments: dict[fx.Node, Tensor]) -> None:
    """Pass changing memory once and whole, or a write to one view would not show in the others."""
    example = arguments[views[0]]
    with graph.inserting_before(views[0]):
        whole = graph.placeholder(f"whole_{views[0].name}")
    arguments[whole] = example.new_empty(0).set_(example.untyped_storage())
    for view in views:
        tensor, source = arguments.pop(view), whole
        with graph.inserting_before(view):
            if tensor.dtype != example.dtype:
                source = graph.call_function(aten.view.dtype, (whole, tensor.dtype))
            layout = list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
            view.replace_all_uses_with(
                graph.call_function(aten.as_strided.default, (source, *layout))
            )
        graph.erase_node(view)
