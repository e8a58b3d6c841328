"""Faster forms of a tape's calls, for the CPU compiler. They change nothing but rounding."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._inductor import inductor_prims

aten = torch.ops.aten
Call = Callable[..., fx.Node]

_THIN = 8
_MOST_TERMS_WRITTEN_OUT = 4
# From so many values on, a loop repays a stored scalar.
_LONG_LOOP = 2**15
# tanh(x) = x P(x^2) / Q(x^2), by a minimax fit up to where it is flat. Highest power first.
_TANH_FLAT_FROM = 8.2
_TANH_P = (1.49032433e-08, 2.16832176e-05, 0.0035595294, 0.134345395, 1.0)
_TANH_Q = (8.39642886e-07, 0.000339105095, 0.0261191819, 0.467678678, 1.0)


def call_in(graph: fx.Graph, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
    return graph.call_function(op, args, kwargs)


def rewrite(graph: fx.Graph) -> None:
    """Replace calls in place."""
    call = partial(call_in, graph)
    for node in list(graph.nodes):
        if node.target in _REWRITES and not node.kwargs:
            with graph.inserting_before(node):
                replacement = _REWRITES[node.target](call, node)
            if replacement is not None:
                node.replace_all_uses_with(replacement)
                graph.erase_node(node)


def _product(call: Call, node: fx.Node) -> fx.Node | None:
    if node.meta["dtype"] != torch.float32:
        return None
    *bias, left, right = node.args
    (rows, inner), (_, columns) = node.meta["shapes"][-2:]
    if 0 < inner <= _MOST_TERMS_WRITTEN_OUT and columns >= _THIN:
        # Written out, it joins the loop of the activation or gradient that follows.
        right = _stored(call, right, (columns, 1))
        factors = [
            (call(aten.slice.Tensor, left, 1, at, at + 1), call(aten.select.int, right, 0, at))
            for at in range(inner)
        ]
        result = call(aten.mul.Tensor, *factors[0])
        for pair in factors[1:]:
            result = _fma(call, *pair, result)
    elif columns <= _THIN < rows:
        # BLAS works out a thin result several times as fast this way round.
        swapped = call(aten.mm.default, call(aten.t.default, right), call(aten.t.default, left))
        result = call(aten.t.default, swapped)
        result = call(aten.clone.default, result, memory_format=torch.contiguous_format)
    else:
        result = call(aten.mm.default, left, right)
    # Added apart, the bias fuses with the activation, which saves a pass over the output.
    return call(aten.add.Tensor, result, *bias) if bias else result


def _tanh(call: Call, node: fx.Node) -> fx.Node | None:
    """The library's tanh would take a third of a PPO update. This one is within 4e-7 of it."""
    if node.meta["dtype"] != torch.float32:
        return None
    x = call(aten.clamp.default, node.args[0], -_TANH_FLAT_FROM, _TANH_FLAT_FROM)
    square = call(aten.mul.Tensor, x, x)

    def polynomial(coefficients: Sequence[float]) -> fx.Node:
        total: Any = coefficients[0]
        for coefficient in coefficients[1:]:
            total = _fma(call, square, total, coefficient)
        return total

    ratio = call(
        aten.div.Tensor, call(aten.mul.Tensor, x, polynomial(_TANH_P)), polynomial(_TANH_Q)
    )
    return call(aten.clamp.default, ratio, -1.0, 1.0)


def _costly_scalar(call: Call, node: fx.Node) -> fx.Node | None:
    """Inductor would work out Adam's bias corrections again for each weight."""
    if any(node.meta["shapes"]):
        return None
    return _stored_scalar(call, call(node.target, *node.args))


def _with_scalars(call: Call, node: fx.Node) -> fx.Node | None:
    """A long loop would repeat the roots and divisions behind a scalar, such as a step's size."""
    shapes = node.meta["shapes"]
    if () not in shapes or max(map(math.prod, shapes)) < _LONG_LOOP:
        return None
    tensors = (each for each in node.args if isinstance(each, fx.Node))
    scalars = [each for each, shape in zip(tensors, shapes, strict=True) if not shape]
    kept = {each: _stored_scalar(call, each) for each in scalars}
    return call(node.target, *fx.map_arg(node.args, lambda each: kept.get(each, each)))


def _gather(call: Call, node: fx.Node) -> fx.Node:
    """Each loop that read the result would work out and check its indices again, unvectorised."""
    strides = torch.empty(node.meta["shapes"][1], device="meta").stride()
    return _stored(call, call(node.target, *node.args), strides)


def _add_at_one_index(call: Call, node: fx.Node) -> fx.Node | None:
    """Inductor leaves a sum of integers at indices to a slow library call."""
    target, dimension, index, source = node.args
    if node.meta["dtype"] != torch.int64 or node.meta["shapes"][1] != (1,):
        return None
    total = call(aten.add.Tensor, call(aten.index_select.default, target, dimension, index), source)
    return call(aten.index_copy_.default, target, dimension, index, total)


def _fma(call: Call, *operands: Any) -> fx.Node:
    """Return a * b + c, in one instruction."""

    def as_tensor(number: float) -> fx.Node:
        return call(aten.full.default, [], number, dtype=torch.float32)

    return call(inductor_prims.fma, *(as_tensor(x) if type(x) is float else x for x in operands))


def _stored_scalar(call: Call, node: fx.Node) -> fx.Node:
    # Inductor stores no tensor of one element.
    twice = call(aten.clone.default, call(aten.expand.default, node, [2]))
    return call(aten.select.int, _stored(call, twice, [1]), 0, 0)


def _stored(call: Call, node: Any, strides: Sequence[int]) -> fx.Node:
    """Have a value worked out once and stored, and not again by each loop that reads it."""
    return call(inductor_prims.force_stride_order, node, list(strides))


_REWRITES: dict[Any, Callable[[Call, fx.Node], fx.Node | None]] = {
    aten.mm.default: _product,
    aten.addmm.default: _product,
    aten.tanh.default: _tanh,
    aten.pow.Scalar: _costly_scalar,
    aten.mul.Tensor: _with_scalars,
    aten.div.Tensor: _with_scalars,
    aten.where.self: _with_scalars,
    aten.gather.default: _gather,
    aten.index_add_.default: _add_at_one_index,
}


_DECAYS_APART = {aten._fused_adam_: False, aten._fused_adamw_: True}


def write_out_adam(graph: fx.Graph) -> None:
    """Replace each fused step in place, but for those of a gradient scaler.

    That is the one Adam of torch's that the CPU can capture, and Inductor cannot compile it.
    """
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
