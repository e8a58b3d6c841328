"""Recording a function's aten calls once, so that they can be replayed without its Python."""

import gc
import operator
import weakref
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from sequoia.capture.rules import (
    CaptureError,
    RefuseHostReads,
    is_draw,
    refuse_uncapturable,
    tensors_in,
)
from sequoia.capture.state import SavedState, generator_key, storage_key
from sequoia.core.seeding import default_generator

Account = Callable[[int], None]
_recording: ContextVar["Tape | None"] = ContextVar("recording", default=None)


def is_recording() -> bool:
    """Tell whether the calling code is being captured, and so may not read a tensor's value."""
    return _recording.get() is not None


def is_free_to_read(tensor: Tensor) -> bool:
    """Tell whether code may branch on a tensor's values, and need wait for no device to do so."""
    return tensor.is_cpu and _recording.get() is None


def charge(account: Account, amount: int) -> None:
    """Call `account(amount)` now or, in a captured function, before each of its replays."""
    tape = _recording.get()
    if tape is None:
        account(amount)
    else:
        tape.charges[account] += amount


def check_also_after(enter_rare_state: Callable[[], None]) -> None:
    """Have a first capture checked from a state that a first call would not be in.

    `enter_rare_state` may change only buffers that the captured function changes too.
    """
    if (tape := _recording.get()) is not None:
        tape.rare_states.append(enter_rare_state)


class _Name(str):
    """Stands for a tensor in a call's arguments."""

    __repr__ = str.__str__


class _Call(NamedTuple):
    name: _Name
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The shapes and dtype of its tensors, which the rewrites for the CPU go by.
    meta: dict[str, Any]


@dataclass
class Tape:
    """One call of a function. `graph` takes the `inputs`, then a tensor from each of the `draws`.

    Random draws are kept out of the graph so that every backend, compiled or not, takes the same
    numbers from the same generators.
    """

    calls: list[_Call] = field(default_factory=list)
    returned: tuple[_Name, ...] = ()
    inputs: list[Tensor] = field(default_factory=list)
    draws: list[partial[Tensor]] = field(default_factory=list)
    charges: Counter[Account] = field(default_factory=Counter)
    rare_states: list[Callable[[], None]] = field(default_factory=list)
    #: Everything that the call changed, as it was before.
    saved: SavedState = field(default_factory=SavedState)
    #: What the call left behind, as `saved.outcome` gives it.
    outcome: list[Tensor] = field(default_factory=list)
    #: What the call returned, in tensors that replays write to.
    result: Any = None
    outputs: list[Tensor] = field(default_factory=list)
    #: The function's own tensors that a replay changes, and the outputs.
    written: list[Tensor] = field(default_factory=list)
    #: The GPUs that it computes on.
    gpus: set[torch.device] = field(default_factory=set)

    @cached_property
    def graph(self) -> fx.Graph:
        """Made only when needed: most tapes are only compared, and fx would double their cost."""
        graph = fx.Graph()
        names = [f"in_{number}" for number in range(len(self.inputs))]
        names += [f"draw_{number}" for number in range(len(self.draws))]
        nodes = {name: graph.placeholder(name) for name in names}

        def with_nodes(tree: Any) -> Any:
            return fx.node.map_aggregate(tree, lambda x: nodes[x] if isinstance(x, _Name) else x)

        for call in self.calls:
            node = graph.call_function(call.target, with_nodes(call.args), with_nodes(call.kwargs))
            node.meta.update(call.meta)
            nodes[call.name] = node
        graph.output(with_nodes(self.returned))
        return graph

    def addresses(self) -> list[int]:
        return list(map(Tensor.data_ptr, self.inputs + self.outputs))

    def drop_copies(self) -> None:
        """Free the copies of buffers that only the first checks need."""
        self.outcome = []
        self.saved.drop_buffers()

    def work(self) -> list[str]:
        """Describe the calls and the draws, whatever tensors and generators they are on."""
        calls = [f"{each.target}{each.args}{each.kwargs or ''}" for each in self.calls]
        draws = [
            f"{draw.func}{[each for each in draw.args if not isinstance(each, Tensor)]}"
            for draw in self.draws
        ]
        return [*calls, f"returning {self.returned}", *draws]

    def fingerprint(self) -> list[object]:
        """Return what two tapes must share if either is to stand for the other."""
        memory = [(each.data_ptr(), each.shape, each.stride()) for each in self.inputs]
        generators = [generator_key(generator) for generator in self.saved.generators]
        return [*self.work(), memory, generators, dict(self.charges)]


def record(function: Callable[[], Any]) -> Tape:
    """Call `function` once, keep its aten calls, and undo what they did."""
    recorder = _Recorder()
    tape = recorder.tape
    token = _recording.set(tape)
    try:
        # A GPU's backward pass has a thread of its own, which may hold a gradient a moment longer.
        with torch.autograd.set_multithreading_enabled(False), RefuseHostReads(), recorder:
            result = function()
        recorder.finish(result)
        del result
        recorder.refuse_kept_tensors()
    finally:
        _recording.reset(token)
        tape.saved.restore()
    return tape


class Listener(TorchDispatchMode):
    """Hears of aten calls."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Or the first recording would import Dynamo, which takes longer than a short run.
        return False


class _Recorder(Listener):
    def __init__(self) -> None:
        super().__init__()
        self.tape = Tape()
        #: By `id`, without keeping the tensors alive.
        self._names: dict[int, tuple[weakref.ref[Tensor], _Name]] = {}
        self._input_names: dict[tuple[object, ...], _Name] = {}
        self._originals: list[Tensor] = []
        self._outside_storages: set[int] = set()
        self._made_storages: dict[int, tuple[StorageWeakRef, OpOverload]] = {}

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "profiler":
            return op(*args, **kwargs)
        if op is torch.ops.aten.native_dropout.default and args[2] is not False:
            # What dropout becomes on a GPU. Its draw has to stand alone, like any other.
            with self:
                kept = torch.rand_like(args[0]) >= args[1]
                return args[0] * kept * (1 / (1 - args[1]) if args[1] < 1 else 0), kept
        refuse_uncapturable(op, args, kwargs)
        named_args = tuple(map(self._with_names, args))
        named_kwargs = {name: self._with_names(each) for name, each in kwargs.items()}
        for position, keyword in _written_arguments(op):
            for tensor in tensors_in(
                args[position] if position < len(args) else kwargs.get(keyword)
            ):
                if storage_key(tensor) in self._outside_storages:
                    self.tape.saved.save_buffer(tensor)

        if is_draw(op):
            name = self._add_draw(op, args, kwargs)
            if op._schema.is_mutable:
                name = self._add_call(torch.ops.aten.copy_.default, (named_args[0], name), {})
        else:
            name = self._add_call(op, named_args, named_kwargs)
            if operands := [each for each in args if isinstance(each, Tensor)]:
                self.tape.calls[-1].meta.update(
                    shapes=[tuple(each.shape) for each in operands], dtype=operands[0].dtype
                )
        result = op(*args, **kwargs)
        self._bind(result, name, op)
        return result

    def _add_call(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Name:
        name = _Name(f"result_{len(self.tape.calls)}")
        self.tape.calls.append(_Call(name, target, args, kwargs, {}))
        return name

    def _add_draw(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> _Name:
        args = pytree.tree_map_only(Tensor, torch.empty_like, args)
        device = args[0].device if isinstance(args[0], Tensor) else torch.device("cpu")
        generator = kwargs.get("generator") or default_generator(kwargs.get("device") or device)
        self.tape.saved.save_generator(generator)
        self.tape.draws.append(partial(op, *args, **kwargs))
        return _Name(f"draw_{len(self.tape.draws) - 1}")

    def _with_names(self, argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return self._name_of(argument)
        if isinstance(argument, (list, tuple)):
            return [self._with_names(each) for each in argument]
        return argument

    def _name_of(self, tensor: Tensor) -> _Name:
        if (known := self._names.get(id(tensor))) and known[0]() is tensor:
            return known[1]
        storage = storage_key(tensor)
        if storage in self._made_storages:
            raise CaptureError("it makes a view of a tensor by other means than an aten call")
        view = (storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
        if view not in self._input_names:
            self._input_names[view] = _Name(f"in_{len(self._input_names)}")
            self._outside_storages.add(storage)
            self.tape.inputs.append(tensor.detach())
            self._originals.append(tensor)
        return self._input_names[view]

    def _bind(self, result: Any, name: _Name, op: OpOverload) -> None:
        if isinstance(result, Tensor):
            self._names[id(result)] = weakref.ref(result), name
            if result.is_cuda:
                self.tape.gpus.add(result.device)
            key = storage_key(result)
            if key not in self._outside_storages and key not in self._made_storages:
                self._made_storages[key] = StorageWeakRef(result.untyped_storage()), op
        elif isinstance(result, (list, tuple)):
            for index, item in enumerate(result):
                self._bind(item, self._add_call(operator.getitem, (name, index), {}), op)

    def finish(self, result: Any) -> None:
        """Close the tape with the function's result."""
        tape = self.tape
        if not all(isinstance(leaf, Tensor | None) for leaf in pytree.tree_leaves(result)):
            raise CaptureError("it must return None, or tensors in tuples, lists and dicts")
        tape.returned = tuple(map(self._name_of, _tensors_returned(result)))
        tape.result = pytree.tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), result)
        tape.outputs = _tensors_returned(tape.result)
        changed = [each for each in self._originals if tape.saved.has_buffer(storage_key(each))]
        tape.written = changed + tape.outputs
        tape.outcome = tape.saved.outcome(tape.outputs)

    def refuse_kept_tensors(self) -> None:
        """Refuse a function that rebinds its state: replays would go on using the old tensor."""

        def makers_of_kept() -> list[OpOverload]:
            return [op for weak, op in self._made_storages.values() if not weak.expired()]

        # A tensor may wait in a reference cycle. A full collection is slow, so it comes last.
        for generation in (1, 2):
            if makers_of_kept():
                gc.collect(generation)
        if makers := makers_of_kept():
            raise CaptureError(
                f"it keeps a tensor that it made (with {makers[0]}), which no replay would "
                "update. Write into an existing buffer with copy_, create an optimiser's state "
                "beforehand, and call zero_grad() after the optimiser's step"
            )


def _tensors_returned(result: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Tensor)]


@cache
def _written_arguments(op: OpOverload) -> list[tuple[int, str]]:
    return [
        (position, each.name)
        for position, each in enumerate(op._schema.arguments)
        # Batch normalisation updates its statistics without saying so in its schema.
        if each.name in ("running_mean", "running_var")
        or (each.alias_info is not None and each.alias_info.is_write)
    ]
