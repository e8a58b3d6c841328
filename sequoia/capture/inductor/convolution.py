"""Finding a linear layer on an image's patches, with its norm and ReLU, and giving it our kernels.

Results are replaced, and no call is removed. So whatever else reads a value on the way still gets
it, and Inductor drops the rest.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx

from sequoia.capture.inductor.convolution_kernels import ENTRIES, TEMPLATE
from sequoia.capture.inductor.own_kernels import KERNEL
from sequoia.capture.inductor.rewrites import call_in
from sequoia.capture.rules import is_written

aten = torch.ops.aten

# Whole vectors on any CPU, and few enough of them for its registers.
_FILTERS = (16, 32, 48, 64)
_MAKING_PATCHES = (aten.div, aten._unsafe_view, aten.clone, aten.permute, aten.unfold, aten.unfold)


@dataclass(frozen=True)
class _Layer:
    """The calls of one pass, in their order."""

    unfolding: Any
    copy: Any
    patches: Any
    product: Any
    norm: Any
    relu: Any


def fuse_convolutions(graph: fx.Graph) -> str:
    """Replace each such layer in place, and return the C++ that the graph then needs."""
    layers = filter(None, map(_layer_ending_in, list(graph.nodes)))
    entries = [_fuse(graph, layer, f"convolution_{at}") for at, layer in enumerate(layers)]
    return TEMPLATE + "".join(entries) if entries else ""


def _layer_ending_in(relu: Any) -> _Layer | None:
    if relu.target is not aten.relu.default:
        return None
    norm, product = None, relu.args[0]
    on_the_way = [product]
    if product.target is operator.getitem and product.args[1] == 0:
        norm = product.args[0]
        if norm.target is not aten.native_layer_norm.default or None in norm.args:
            return None
        on_the_way.append(product := norm.args[0])
    if product.target is not aten.addmm.default or product.kwargs:
        return None
    node = product.args[1]
    for op in _MAKING_PATCHES:
        if getattr(node.target, "overloadpacket", None) is not op:
            return None
        on_the_way.append(node)
        node = node.args[0]
    patches, view, copy, permute, across, down = on_the_way[-len(_MAKING_PATCHES) :]
    shape, window, filters = down.meta["shapes"][0], down.args[2], relu.meta["shapes"][0][1]
    is_match = (
        (down.meta["dtype"], relu.meta["dtype"], len(shape)) == (torch.uint8, torch.float32, 4)
        and (down.args[1:], across.args[1:]) == ((1, window, 1), (2, window, 1))
        and list(permute.args[1]) == [0, 1, 2, 4, 5, 3]
        and list(view.args[1])[1:] == [window**2 * shape[3]]
        and isinstance(patches.args[1], float)
        and not patches.kwargs
        and filters in _FILTERS
        and product.meta["shapes"][0] == (filters,)
        and (norm is None or len(norm.args[1]) == 1)
        and not any(map(is_written, [*on_the_way, relu]))
    )
    return _Layer(down, copy, patches, product, norm, relu) if is_match else None


def _fuse(graph: fx.Graph, layer: _Layer, name: str) -> str:
    call = partial(call_in, graph)
    pixels, _, window, _ = layer.unfolding.args
    rows, height, width, channels = layer.unfolding.meta["shapes"][0]
    places, filters = layer.relu.meta["shapes"][0]
    bias, _, table = layer.product.args
    *gain_and_shift, eps = layer.norm.args[2:] if layer.norm else [0.0]
    taps, vectors = window**2 * channels, [bias, *gain_and_shift]

    # Copied where the patches were, since what follows may overwrite the images.
    with graph.inserting_before(layer.copy):
        images = call(aten.permute.default, pixels, [0, 3, 1, 2])
        images = call(aten.clone.default, images, memory_format=torch.contiguous_format)
    with graph.inserting_before(layer.relu):
        vectors = [call(aten.unsqueeze.default, each, 0) for each in vectors]
        inputs = [images, call(aten.cat.default, [table, *vectors])]
        result = call(KERNEL, f"{name}_forward", inputs, [places, filters])

    for masking in list(_maskings_by(layer.relu)):
        with graph.inserting_before(masking):
            shape = [taps + len(vectors), filters]
            gradients = call(KERNEL, f"{name}_backward", [*inputs, masking.args[0]], shape)
        for node, part in list(_weight_gradients(layer, masking)):
            with graph.inserting_before(node):
                if part == "taps":
                    new = call(aten.t.default, call(aten.slice.Tensor, gradients, 0, 0, taps))
                elif part == "bias":
                    new = call(aten.slice.Tensor, gradients, 0, taps, taps + 1)
                else:
                    new = call(aten.select.int, gradients, 0, taps + (1 if part == "gain" else 2))
                new = call(aten.clone.default, new, memory_format=torch.contiguous_format)
            node.replace_all_uses_with(new)
    layer.relu.replace_all_uses_with(result)

    sizes = rows, channels, height, width, window, filters, int(layer.norm is not None)
    return ENTRIES.format(name=name, sizes=str(sizes)[1:-1], scale=layer.patches.args[1], eps=eps)


def _maskings_by(activations: fx.Node) -> Iterator[Any]:
    """Yield the first call of each backward pass through a ReLU."""
    for user in activations.users:
        if user.target is aten.detach.default:
            yield from _maskings_by(user)
        elif user.target is aten.threshold_backward.default and user.args[1:] == (activations, 0):
            yield user


def _weight_gradients(layer: _Layer, masking: fx.Node) -> Iterator[tuple[fx.Node, str]]:
    """Yield the calls that give the gradients of the weights in one backward pass."""
    of_product = [] if layer.norm else [masking]
    for backward in _users(masking, aten.native_layer_norm_backward.default) if layer.norm else ():
        if backward.args[:2] == (masking, layer.product):
            for each in backward.users:
                if each.args[1] == 0:
                    of_product.append(each)
                else:
                    yield each, "gain" if each.args[1] == 1 else "shift"
    for gradient in of_product:
        for total in _users(gradient, aten.sum.dim_IntList):
            if total.args[1:] == ([0], True):
                yield total, "bias"
        for transposed in _users(gradient, aten.t.default):
            for product in _users(transposed, aten.mm.default):
                if product.args == (transposed, layer.patches):
                    yield product, "taps"


def _users(node: fx.Node, op: Any) -> list[Any]:
    return [each for each in node.users if each.target is op]
