"""The ways to replay a tape: call by call, compiled, or as a CUDA graph."""

import gc
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import fx

from sequoia.capture.inductor.program import compile_for_cpu
from sequoia.capture.rules import CaptureError
from sequoia.capture.tape import Tape

Replay = Callable[[], None]


def interpreted(tape: Tape) -> Replay:
    """Replay each aten call as it was recorded."""
    run, inputs, draws, outputs = (
        fx.GraphModule({}, tape.graph).forward,
        tape.inputs,
        tape.draws,
        tape.outputs,
    )

    def replay() -> None:
        results = run(*inputs, *[draw() for draw in draws])
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)

    return replay


def compiled(tape: Tape, device: torch.device, on_build: Callable[[], None]) -> Replay:
    """Compile the whole tape, backward pass and optimiser included, with torch's Inductor."""
    try:
        if device.type == "cpu":
            return compile_for_cpu(tape, on_build)
        on_build()
        # Importing the compiler takes seconds.
        from sequoia.capture.inductor.gpu import compile_for_gpu

        return compile_for_gpu(tape)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CaptureError(f"compiling it failed ({type(error).__name__}: {reason})") from error
    finally:
        tape.saved.restore()


def graphed(replay: Replay, tape: Tape, device: torch.device) -> Replay:
    """Capture `replay` in a CUDA graph. `device` must be the current one."""
    check_placement(tape, device)
    try:
        with on_a_side_stream():
            # Libraries set up their workspaces on first use, which a capture cannot contain.
            replay()
            tape.saved.restore()
            return _GraphReplay(capture_graph(replay, tape.saved.generators), replay)
    except RuntimeError as error:
        # An invalid capture fails once more at its end, with no word of the cause.
        first = (error.__context__ or error) if "previous error" in str(error) else error
        cause = str(first).strip().partition("\n")[0]
        raise CaptureError(f"CUDA refused to capture it ({cause})") from error
    finally:
        tape.saved.restore()


def repeated(replay: Callable[[], Any], times: int) -> Callable[[], Any]:
    """Call `replay` several times, and return its last result."""

    def replay_all() -> Any:
        for _ in range(times - 1):
            replay()
        return replay()

    return replay_all


class _GraphReplay:
    def __init__(self, graph: torch.cuda.CUDAGraph, captured: Replay) -> None:
        self._graph = graph
        # The graph holds bare addresses, so the kernels and tensors behind them must stay alive.
        self._captured = captured

    def __call__(self) -> None:
        self._graph.replay()


def check_placement(tape: Tape, device: torch.device) -> None:
    for tensor in tape.inputs:
        if tensor.device != device:
            raise CaptureError(
                f"it uses a tensor of shape {tuple(tensor.shape)} on {tensor.device}, "
                f"which a graph on {device} would not read again"
            )
    if any(generator.device.type != "cuda" for generator in tape.saved.generators):
        raise CaptureError(f"it draws random numbers on the CPU; draw them on {device}")
    if others := sorted(map(str, tape.gpus - {device})):
        raise CaptureError(f"it computes on {others[0]}, which a graph on {device} would leave out")


# A refused capture does not tell its memory pool, so each is given one, far from torch's numbers.
_POOL_NUMBERS = itertools.count(2**40)


@contextmanager
def on_a_side_stream() -> Iterator[None]:
    """It also restores the stream where `torch.cuda.graph` fails to, after an invalid capture."""
    own, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(own)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        own.wait_stream(side)


def capture_graph(
    replay: Callable[[], None], generators: list[torch.Generator]
) -> torch.cuda.CUDAGraph:
    """Capture on the current stream, which must be a side stream."""
    graph, pool = torch.cuda.CUDAGraph(), (0, next(_POOL_NUMBERS))
    try:
        _capture(graph, replay, generators, pool)
    except BaseException:
        # torch may leave the allocator filling the pool, and has no public way to end that.
        with suppress(Exception):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
            torch._C._cuda_releasePool(torch.cuda.current_device(), pool)
        # It leaves the generators in capture mode too, until a capture with them ends well.
        _capture(torch.cuda.CUDAGraph(), torch.empty(1, device="cuda").zero_, generators, None)
        raise
    return graph


def _capture(
    graph: torch.cuda.CUDAGraph,
    work: Callable[[], object],
    generators: list[torch.Generator],
    pool: Any,
) -> None:
    for generator in generators:
        graph.register_generator_state(generator)
    # A collection could free another graph, which would make this capture invalid.
    with without_collections():
        # In the default mode, so would a logger's thread that touched CUDA.
        stream = torch.cuda.current_stream()
        with torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"):
            work()


@contextmanager
def without_collections() -> Iterator[None]:
    """Keep Python's garbage collector from starting by itself."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()
