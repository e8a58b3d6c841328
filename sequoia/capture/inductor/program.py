"""The compile backend on the CPU: Inductor's kernels, replayed over fixed memory.

A small network's step is a few microseconds of arithmetic, and Inductor's own wrappers spend ten
times that on passing and allocating tensors. A tape's memory never moves, so here its plan runs
once, to give a list of calls whose arguments never change.
"""

import copy
import ctypes
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload

from sequoia.capture.inductor.cache import CONSTANTS, LIBRARY, PLAN, built
from sequoia.capture.inductor.own_kernels import KERNEL, empty_result
from sequoia.capture.inductor.runtime import NativeCall, Step, joined, product_calls
from sequoia.capture.rules import CaptureError, refuse_uncapturable, tensors_in
from sequoia.capture.state import storage_key, whole_of
from sequoia.capture.tape import Listener, Tape

aten = torch.ops.aten

# These take a third of the time of the aten calls that they stand for.
_DRAWS_IN_PLACE = {aten.rand: Tensor.uniform_, aten.randn: Tensor.normal_}
_PLAIN_CALLS: dict[OpOverload, Callable[..., Any]] = {
    aten.mm.out: torch.mm,
    aten.bmm.out: torch.bmm,
}


def compile_for_cpu(tape: Tape, on_build: Callable[[], None]) -> Callable[[], None]:
    """Return a replay of `tape`, having run it. `on_build` hears if the cache lacks it."""
    drawn = [draw() for draw in tape.draws]
    graph, arguments = closed(tape, drawn)

    def build(folder: Path) -> None:
        from sequoia.capture.inductor import generating

        generating.build(graph, arguments, folder)

    with built(_description(graph, arguments), build, on_build) as folder:
        program = _Program(folder)
    program.steps += map(_redraw, tape.draws, drawn)
    program.follow_plan(arguments)
    # A call that cannot be repeated is to fail here, where `auto` can still fall back.
    tape.saved.restore()
    program.replay()
    return program.replay


def _description(graph: fx.Graph, arguments: list[Tensor]) -> str:
    calls = [(node.name, str(node.target), node.args, node.kwargs) for node in graph.nodes]
    layouts = [(each.dtype, each.shape, each.stride(), each.storage_offset()) for each in arguments]
    return f"{calls}{layouts}"


def _redraw(draw: partial[Tensor], into: Tensor) -> Step:
    if fill := _DRAWS_IN_PLACE.get(draw.func.overloadpacket):  # type: ignore[attr-defined]
        return partial(fill, into, generator=draw.keywords.get("generator"))
    if draw.func is aten.randint.generator:
        return partial(into.random_, 0, draw.args[0], generator=draw.keywords["generator"])
    return lambda: into.copy_(draw())


class _Program(Listener):
    """Notes the plan's calls, of kernels and of torch's library, and keeps their memory alive."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.steps: list[Step | NativeCall] = []
        self._joined: list[Step] = []
        self._library = ctypes.PyDLL(str(folder / LIBRARY))
        self._plan = compile((folder / PLAN).read_bytes(), folder / PLAN, "exec")
        self._constants = torch.load(folder / CONSTANTS, weights_only=True)

    def replay(self) -> None:
        for step in self._joined:
            step()

    def follow_plan(self, arguments: list[Tensor]) -> None:
        names: dict[str, Any] = {"extern_kernels": torch}
        exec(self._plan, names)
        names |= self._constants
        for name in names["call"].__code__.co_names:
            if name.startswith("cpp_"):
                names[name] = partial(self._call_kernel, self._library[name])
        with torch.no_grad(), self:
            if names["call"](list(arguments)):
                raise CaptureError("the compiler left some of its writes to the caller")
        # The plan and its names refer to each other, and would keep all buffers past their use.
        names.clear()
        self._joined = joined(self.steps)

    def _call_kernel(self, kernel: Any, *tensors: Tensor) -> None:
        self._call_natively([NativeCall(kernel, [each.data_ptr() for each in tensors], tensors)])

    def _call_natively(self, calls: list[NativeCall]) -> None:
        self.steps += calls
        joined(calls)[0]()

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if op is KERNEL:
            name, inputs, _ = args
            self._call_kernel(self._library[name], *inputs, result := empty_result(*args))
            return result
        kwargs = kwargs or {}
        if op in (aten.mm.out, aten.bmm.out) and (calls := product_calls(*args, **kwargs)):
            self._call_natively(calls)
            return kwargs["out"]
        given = tensors_in((args, kwargs))
        refuse_uncapturable(op, args, kwargs)
        call = partial(_function_for(op), *args, **kwargs)
        result = call()
        old = {storage_key(each) for each in given}
        is_new = [storage_key(each) not in old for each in tensors_in(result)]
        if any(is_new):
            self.steps.append(partial(_call_into, call, tensors_in(result), is_new))
        elif not op.is_view:
            self.steps.append(call)
        return result


def _function_for(op: OpOverload) -> Callable[..., Any]:
    # A recurrent layer returns more with autograd on, even where nothing needs a gradient.
    return _PLAIN_CALLS.get(op) or torch.no_grad()(op)


def _call_into(call: Step, targets: list[Tensor], is_new: list[bool]) -> None:
    """Move a call's new results to where the kernels after it look."""
    for target, result, moves in zip(targets, tensors_in(call()), is_new, strict=True):
        if moves:
            target.copy_(result)


def closed(tape: Tape, drawn: list[Tensor]) -> tuple[fx.Graph, list[Tensor]]:
    """Return the tape's graph in its plainest form, and its arguments.

    It takes tensors that share no changing memory, and copies its results into the tape's outputs.
    """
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
    arguments[whole] = whole_of(example)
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
