"""Captured functions: built on their first call, and checked against the function itself."""

import time
import warnings
from collections.abc import Callable
from itertools import zip_longest
from typing import Any

import torch

from sequoia.core.capture import backends
from sequoia.core.capture.choice import check_backend, choose_backend, compiling_pays
from sequoia.core.capture.rules import CaptureError
from sequoia.core.capture.tape import Tape, is_recording, record
from sequoia.core.devices import resolve_device
from sequoia.core.values import check_range

# A Python number that the host changes between calls shows only in a later recording. These
# calls are spaced so that the checks cost a vanishing share of a long run.
_RECHECKED_CALLS = frozenset({2, 16, 256, 4096, 65536})


class Capturer:
    """Captures the functions of one run, and keeps account of how they really ran."""

    def __init__(self, backend: str, device: torch.device, batches: int | None = None) -> None:
        backend = check_backend(backend, device)
        self.device = device
        self.backend = choose_backend(backend, device, batches)
        self.may_fall_back = backend == "auto"
        self.compiles = self.backend == "compile" or (
            self.backend == "graph" and compiling_pays(device, batches)
        )
        #: Time spent recording, compiling and checking.
        self.seconds = 0.0
        self.backends_used: set[str] = set()
        self.compile_listeners: list[Callable[[], None]] = []

    def __call__(self, function: Callable[[], Any], *, repeat: int = 1) -> "Captured":
        """Return a callable that does what `repeat` calls of `function` do."""
        check_range("repeat", repeat, at_least=1)
        return Captured(function, repeat, self)

    @property
    def used(self) -> str:
        """The backend that ran; after a fallback, each that ran, joined by `+`."""
        return "+".join(sorted(self.backends_used)) or "eager"


def capture(
    function: Callable[[], Any],
    *,
    backend: str = "auto",
    device: str | torch.device = "auto",
    repeat: int = 1,
) -> "Captured":
    """Capture a function outside a Setting. In a Method, use `setting.capture`."""
    return Capturer(backend, resolve_device(str(device)))(function, repeat=repeat)


class Captured:
    """A function of no arguments, run by a backend. Each call may overwrite the last result."""

    def __init__(self, function: Callable[[], Any], repeat: int, capturer: Capturer) -> None:
        self.backend = capturer.backend
        self._function = function
        self._repeat = repeat
        self._capturer = capturer
        self._uncaptured = backends.repeated(function, repeat)
        self._calls = 0
        self._tape: Tape | None = None
        self._replay: backends.Replay

    def __call__(self) -> Any:
        if is_recording():
            return self._uncaptured()
        self._calls += 1
        if self.backend != "eager" and (self._tape is None or self._calls in _RECHECKED_CALLS):
            self._prepare()
        self._capturer.backends_used.add(self.backend)
        if self._tape is None:
            return self._uncaptured()
        for account, amount in self._tape.charges.items():
            account(amount * self._repeat)
        self._replay()
        return self._tape.result

    def _prepare(self) -> None:
        started = time.perf_counter()
        try:
            if self._tape is None:
                self._build()
            else:
                _check_unchanged(self._tape, record(self._function))
        except CaptureError as error:
            name = getattr(self._function, "__qualname__", repr(self._function))
            message = f"The {self.backend} backend cannot run {name}: {error}."
            # Past the second call, a stale replay may have trained already.
            if not self._capturer.may_fall_back or self._calls > 2:
                raise CaptureError(message) from error
            warnings.warn(f"{message} It runs eagerly instead.", stacklevel=3)
            self.backend, self._tape = "eager", None
        finally:
            self._capturer.seconds += time.perf_counter() - started

    def _build(self) -> None:
        tape, reference = record(self._function), record(self._function)
        _check_unchanged(tape, reference)
        replay = backends.repeated(self._single_replay(tape, reference.outcome), self._repeat)
        if self.backend == "graph":
            # Rounding grows over repeats, so the graph is compared with the very kernels that
            # it holds, and one round of those has been compared with the function.
            expected = _outcome_of(replay, tape)
            replay = backends.graphed(replay, tape, self._capturer.device)
            tape.saved.check_same(expected, _outcome_of(replay, tape))
        self._tape, self._replay = tape, replay

    def _single_replay(self, tape: Tape, expected: list[torch.Tensor]) -> backends.Replay:
        def checked(replay: backends.Replay) -> backends.Replay:
            tape.saved.check_same(expected, _outcome_of(replay, tape))
            return replay

        if self._capturer.compiles:
            for listener in self._capturer.compile_listeners:
                listener()
            try:
                return checked(backends.compiled(tape, self._capturer.device))
            except CaptureError as error:
                if self.backend == "compile":
                    raise
                warnings.warn(f"A CUDA graph holds uncompiled kernels: {error}.", stacklevel=2)
        return checked(backends.interpreted(tape))


def _outcome_of(replay: backends.Replay, tape: Tape) -> list[torch.Tensor]:
    try:
        # The outputs still hold the recording's values, which would pass for a replay's.
        for output in tape.outputs:
            output.zero_()
        replay()
        return tape.saved.outcome(tape.outputs)
    finally:
        tape.saved.restore()


def _check_unchanged(tape: Tape, later: Tape) -> None:
    for first, second in zip_longest(tape.fingerprint(), later.fingerprint()):
        if first == second:
            continue
        if isinstance(first, str) and isinstance(second, str):
            raise CaptureError(
                f"it depends on a Python value that changes ({first} became {second}). "
                "Keep that value in a tensor, and update it in place"
            )
        raise CaptureError(
            "it no longer uses the tensors, generators and environments that were captured. "
            "Update them in place, with copy_, instead of replacing them"
        )
