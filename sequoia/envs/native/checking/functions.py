"""The faults of one call: what breaks capture, stays on the CPU, or is not pure."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch

from sequoia.capture import CaptureError, check_capturable
from sequoia.capture.python_state import global_generators
from sequoia.capture.rules import tensors_in
from sequoia.capture.tape import Listener
from sequoia.core.nested import map_leaves
from sequoia.core.seeding import seeded_globals
from sequoia.envs.native.checking.play import ROWS, Checked, Fault, are_close, play, task_tensors
from sequoia.envs.native.dynamics import (
    Dynamics,
    Task,
    TaskValues,
    on_device,
)

_CPU = torch.device("cpu")
_MIXES = (
    "mixes its rows: what it returns for one depends on the others. Look for a sum, a mean, an "
    "`any` or an index that has no `dim`."
)
#: A function's name, the function, and its arguments.
_Call = tuple[str, Callable[..., Any], tuple[Any, ...]]


def _calls(checked: Checked, task: Task, after: int = 3) -> list[_Call]:
    """Return a call of each function, from states some steps into an episode."""
    *_, last = play(checked.dynamics, task, after)
    uniform = torch.rand(
        ROWS, checked.dynamics.nb_draws, generator=torch.Generator().manual_seed(0)
    )
    return [
        ("initial_state", checked.initial_state, (uniform, task)),
        ("step", checked.step, (last.state, last.action, task, last.uniform)),
        ("observe", checked.observe, (last.state, task)),
        ("action_mask", checked.action_mask, (last.state, task)),
    ]


def capture_faults(dynamics: Dynamics, tasks: Sequence[TaskValues]) -> Iterator[str]:
    for name, function, args in _calls(Checked(dynamics), task_tensors(tasks, 1)):
        try:
            check_capturable(partial(function, *args), _CPU)
        except Fault as fault:
            yield str(fault)
        except CaptureError as error:
            yield f"{name} cannot be captured: {error}."


def impurities(dynamics: Dynamics, tasks: Sequence[TaskValues]) -> Iterator[str]:
    """Find the functions whose result for a row depends on more than that row's arguments."""
    draws = global_draws(dynamics, tasks)
    shared, copied = task_tensors(tasks[-1:], 1), task_tensors(tasks[-1:])
    for name, function, args in _calls(Checked(dynamics), task_tensors(tasks), after=12):

        def result(args: Any, function: Any = function) -> Any:
            with seeded_globals(0, _CPU):
                return function(*map_leaves(torch.clone, args))

        def with_task(task: Task, args: Any = args) -> Any:
            return tuple(task if isinstance(each, dict) else each for each in args)

        given, first = map_leaves(torch.clone, args), result(args)
        function(*given)
        if not are_close(given, args):
            yield f"{name} changes its arguments in place. Build new tensors instead."
        elif not are_close(first, result(args)):
            yield (
                f"{name} returns something else when it is called again. Training and tests "
                "share the instance, so keep all that changes in the state."
            )
        elif not are_close(result(with_task(shared)), result(with_task(copied))):
            yield f"{name} returns something else where all rows share one task, of one row."
        elif not draws:
            for part in (slice(0, 2), slice(-2, None)):
                rows = partial(map_leaves, lambda values, part=part: values[part])
                if not are_close(rows(first), result(rows(args))):
                    yield f"{name} {_MIXES}"


def mixed_rows(dynamics: Dynamics, tasks: Sequence[TaskValues], steps: int) -> Iterator[str]:
    """Take each step again with one row in the place of all. A goal may show a slip only late."""
    checked, task = Checked(dynamics), task_tensors(tasks)
    # With as many rows and the same seed, a row gets the same global draws.
    draws = global_draws(dynamics, tasks)
    seeded = partial(seeded_globals, 0, _CPU) if draws else nullcontext
    for time, each in enumerate(play(dynamics, task, steps)):
        row = time % ROWS
        stepped = each.following, each.reward, each.terminated
        calls = {
            "step": ((each.state, each.action, task, each.uniform), stepped),
            "observe": ((each.state, task), each.x),
            "action_mask": ((each.state, task), each.mask),
        }
        for name, (args, together) in calls.items():
            if draws:
                with seeded():
                    together = getattr(checked, name)(*map_leaves(torch.clone, args))
            with seeded():
                alone = getattr(checked, name)(*_rows(args, [row] * ROWS))
            if not are_close(_rows(together, [row]), _rows(alone, [row])):
                yield f"{name} {_MIXES}"
                return


def _rows(values: Any, rows: list[int]) -> Any:
    index = torch.tensor(rows)
    return map_leaves(lambda each: each.index_select(0, index), values)


def global_draws(dynamics: Dynamics, tasks: Sequence[TaskValues]) -> str | None:
    for name, function, args in _calls(Checked(dynamics), task_tensors(tasks, 1)):
        torchs, others = torch.get_rng_state(), global_generators()
        function(*args)
        if not torch.equal(torchs, torch.get_rng_state()) or others != global_generators():
            return (
                f"{name} draws from a global generator, which the Method shares. Take the draws "
                "as `uniform`, by nb_draws and nb_step_draws."
            )
    return None


def device_faults(dynamics: Dynamics, tasks: Sequence[TaskValues]) -> Iterator[str]:
    meta = torch.device("meta")
    moved = Checked(on_device(dynamics, meta))
    for name, _, args in _calls(Checked(dynamics), task_tensors(tasks)):
        elsewhere = map_leaves(lambda values: values.to(meta), args)
        try:
            with _RefuseHostTensors():
                getattr(moved, name)(*elsewhere)
        except Fault as fault:
            # Any other error is of the meta device, which lacks some operations.
            if isinstance(fault.__cause__, CaptureError):
                yield str(fault).replace("cannot be captured", "cannot run on a GPU", 1)


class _RefuseHostTensors(Listener):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._refuse(op(*self._refuse(args), **self._refuse(kwargs or {})))

    def _refuse(self, values: Any) -> Any:
        if any(each.is_cpu and each.ndim for each in tensors_in(values)):
            raise CaptureError(
                "it uses a tensor that stays on the CPU. Make it with device=state.device, or "
                "keep it as an attribute of the class, which is moved"
            )
        return values
