"""The ways to replay a tape: call by call, compiled, or as a CUDA graph."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from sequoia.core.capture.cpu import compile_for_cpu
from sequoia.core.capture.rules import CaptureError
from sequoia.core.capture.tape import Tape

Replay = Callable[[], None]

# Tuning at compile time runs kernels on made-up integers, which may index out of bounds.
_GPU_OPTIONS: dict[str, Any] = {"triton.autotune_at_compile_time": False}


def interpreted(tape: Tape) -> Replay:
    """Replay each aten call as it was recorded."""
    return _bound(fx.GraphModule({}, tape.graph).forward, tape)


def compiled(tape: Tape, device: torch.device, on_build: Callable[[], None]) -> Replay:
    """Compile the whole tape, backward pass and optimiser included, with torch's Inductor."""
    try:
        if device.type == "cpu":
            return compile_for_cpu(tape, on_build)
        on_build()
        return _compile_for_gpu(tape)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CaptureError(f"compiling it failed ({type(error).__name__}: {reason})") from error
    finally:
        tape.saved.restore()


def graphed(replay: Replay, tape: Tape, device: torch.device) -> Replay:
    """Capture `replay` in a CUDA graph."""
    for tensor in tape.inputs:
        if tensor.device != device:
            raise CaptureError(
                f"it uses a tensor of shape {tuple(tensor.shape)} on {tensor.device}, "
                f"which a graph on {device} would not read again"
            )
    if any(generator.device.type != "cuda" for generator in tape.saved.generators):
        raise CaptureError(f"it draws random numbers on the CPU; draw them on {device}")
    try:
        with torch.cuda.device(device):
            # Libraries set up their workspaces on first use, which a capture cannot contain.
            side_stream = torch.cuda.Stream()
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream):
                replay()
            torch.cuda.current_stream().wait_stream(side_stream)
            tape.saved.restore()

            graph = torch.cuda.CUDAGraph()
            for generator in tape.saved.generators:
                graph.register_generator_state(generator)
            with torch.cuda.graph(graph, stream=side_stream):
                replay()
    except RuntimeError as error:
        raise CaptureError(f"CUDA refused to capture it ({error})") from error
    finally:
        tape.saved.restore()
    return _GraphReplay(graph, replay)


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


def _compile_for_gpu(tape: Tape) -> Replay:
    from torch import _inductor

    from sequoia.core.capture.inductor import OPTIONS

    examples: list[Any] = [*tape.inputs, *(draw() for draw in tape.draws)]
    with torch.no_grad():
        # torch.compile without its Python front end, which a tape has no use for. Unlike
        # _inductor.compile, this entry keeps its work in the on-disk cache.
        kernels = _inductor.standalone_compile(
            fx.GraphModule({}, copy.deepcopy(tape.graph)),
            examples,
            dynamic_shapes="from_example_inputs",
            options={"config_patches": OPTIONS | _GPU_OPTIONS},
        )
    return _bound(kernels, tape)


def _bound(run: Callable[..., Sequence[Tensor]], tape: Tape) -> Replay:
    inputs, draws, outputs = tape.inputs, tape.draws, tape.outputs

    def replay() -> None:
        results = run(*inputs, *[draw() for draw in draws])
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)

    return replay
