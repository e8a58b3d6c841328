"""Captured functions: built on their first call, and checked against the function itself."""

import copy
import time
import warnings
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from sequoia.capture import backends
from sequoia.capture.checks import check_rare_states, check_replay, outcome_of, record_again
from sequoia.capture.choice import check_backend, choose_backend, compiling_pays
from sequoia.capture.python_state import Watch, variables_of
from sequoia.capture.rules import CaptureError
from sequoia.capture.tape import Tape, is_recording, record
from sequoia.capture.together.lockstep import present_member
from sequoia.config.values import check_range
from sequoia.core.devices import current_device, resolve_device

# Spaced so that the checks cost a vanishing share of a long run.
_RECHECKED_CALLS = frozenset({2, 16, 256, 4096, 65536})
# Rounding can tip a sampled action the other way once, but not at several calls in a row.
_MISMATCHES_THAT_MEAN_A_FAULT = 3
# A policy's likeliest action is a near tie in some rows of a large batch, above all untrained.
_SHARE_OF_ROWS_THAT_ROUNDING_TIPS = 0.01
_runs_eagerly = ContextVar("runs_eagerly", default=False)


def is_in_capture() -> bool:
    """Tell whether a captured function is running its Python, on any backend."""
    return _runs_eagerly.get() or is_recording()


class Capturer:
    """Captures the functions of one run, and keeps account of how they really ran."""

    def __init__(self, backend: str, device: torch.device, batches: int | None = None) -> None:
        backend = check_backend(backend, device)
        self.device = device
        self.backend = choose_backend(backend, device, batches)
        self.may_fall_back = backend == "auto"
        self._member = present_member()
        if self._member and self.may_fall_back and self.backend == "eager":
            # The same numbers, from a tape that can be batched.
            self.backend = "recorded"
        self.compiles = self.backend == "compile" or (
            self.backend == "graph" and compiling_pays(device, batches)
        )
        #: Time spent recording, compiling and checking.
        self.seconds = 0.0
        #: Counts the `fit` calls. Each function is checked again in each, since much may change.
        self.phase = 0
        self.backends_used: set[str] = set()
        self.compile_listeners: list[Callable[[], None]] = []
        #: The share of a buffer's values in which a replay may differ from its function.
        self.leeway = 0.0
        self.is_for_tests = False
        self._captured: weakref.WeakSet[Captured] = weakref.WeakSet()

    def __call__(self, function: Callable[[], Any], *, repeat: int = 1) -> "Captured":
        """Return a callable that does what `repeat` calls of `function` do."""
        check_range("repeat", repeat, at_least=1)
        if self._member is None:
            captured = Captured(function, repeat, self)
        else:
            # It is built on this module.
            from sequoia.capture.together.captured import SharedCaptured

            captured = SharedCaptured(function, repeat, self, self._member)
        self._captured.add(captured)
        return captured

    def for_tests(self) -> "Capturer":
        """Return a Capturer of the same backend, with its own accounts, that may fall back."""
        other = copy.copy(self)
        other.may_fall_back, other.leeway = True, _SHARE_OF_ROWS_THAT_ROUNDING_TIPS
        other.seconds, other.backends_used, other.is_for_tests = 0.0, set(), True
        return other

    def eagerly(self) -> "Capturer":
        """Return a Capturer for what cannot be captured. This one reports that it has run."""
        other = copy.copy(self)
        other.backend = "eager"
        return other

    def close(self) -> None:
        """Free the CUDA graphs, which reference cycles would keep. A later call captures anew."""
        for captured in self._captured:
            captured.free_graph()

    @property
    def used(self) -> str:
        """The backend that ran; after a fallback, each that ran, joined by `+`."""
        return "+".join(sorted(self.backends_used)) or "eager"

    def tell_of_compiling(self) -> None:
        for listener in self.compile_listeners:
            listener()

    def state_dict(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "compiles": self.compiles,
            "used": sorted(self.backends_used),
            "seconds": self.seconds,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Keep the choice that was made then: backends round differently."""
        self.backend, self.compiles = state["backend"], state["compiles"]
        self.backends_used, self.seconds = set(state["used"]), state["seconds"]


def capture(
    function: Callable[[], Any],
    *,
    backend: str = "auto",
    device: str | torch.device = "auto",
    repeat: int = 1,
) -> "Captured":
    """Capture a function outside a Setting. In a Method, use `setting.capture`.

    Return a callable that does what `repeat` calls of `function` do, on `backend` and `device`.
    """
    return Capturer(backend, resolve_device(str(device)))(function, repeat=repeat)


class Captured:
    """A function of no arguments, run by a backend. Each call may overwrite the last result."""

    def __init__(self, function: Callable[[], Any], repeat: int, capturer: Capturer) -> None:
        self.backend = capturer.backend
        self._function = function
        self._repeat = repeat
        self._capturer = capturer
        self._calls = self._mismatches = 0
        self._checked_in_phase = capturer.phase
        self._watch = Watch([])
        self._harmless: set[tuple[int, object]] = set()
        self._tape: Tape | None = None
        self._addresses: list[int] = []
        self._single_replay: backends.Replay
        self._replay: backends.Replay

    def __call__(self, repeat: int | None = None) -> Any:
        """Run it. `repeat` is another count for this call alone, and gets no graph of its own."""
        if (repeat := self._repeat if repeat is None else repeat) != self._repeat:
            check_range("repeat", repeat, at_least=1)
        if is_recording():
            return backends.repeated(self._function, repeat)()
        self._calls += 1
        if self._tape is not None and self._tape.addresses() != self._addresses:
            # Kernels and CUDA graphs hold bare addresses, and would write to freed memory.
            moved = "one of its tensors has moved in memory, as resize_ and share_memory_ make it"
            raise CaptureError(self._cannot_run(CaptureError(moved)))
        if self.backend != "eager" and self._is_due_a_check():
            self._prepare()
        self._capturer.backends_used.add(self.backend)
        if self._tape is None:
            token = _runs_eagerly.set(True)
            try:
                return backends.repeated(self._function, repeat)()
            finally:
                _runs_eagerly.reset(token)
        for account, amount in self._tape.charges.items():
            account(amount * repeat)
        if repeat == self._repeat:
            self._replay()
        else:
            with current_device(self._capturer.device):
                backends.repeated(self._single_replay, repeat)()
        # So that autograd refuses a backward pass through values that have changed since.
        torch.autograd.graph.increment_version(self._tape.written)
        return self._tape.result

    def free_graph(self) -> None:
        if self.backend == "graph" and self._tape is not None:
            del self._replay, self._single_replay
            self._tape = None

    def _is_due_a_check(self) -> bool:
        return (
            self._tape is None
            or self._calls in _RECHECKED_CALLS
            or self._mismatches > 0
            or self._checked_in_phase != self._capturer.phase
            or self._watch.sees_change()
        )

    # Its many short-lived objects would set off collections that take a third of its time.
    @backends.without_collections()
    def _prepare(self) -> None:
        started = time.perf_counter()
        try:
            with current_device(self._capturer.device):
                if self._tape is None:
                    self._build()
                else:
                    self._recheck(self._tape)
        except CaptureError as error:
            raise CaptureError(f"{self._cannot_run(error)} The eager backend can.") from error
        finally:
            self._capturer.seconds += time.perf_counter() - started
        # A variable that changed and left the tape the same is a counter or the like. Watching it
        # would mean a recording at every call.
        self._harmless |= {each.key for each in self._watch.variables if each.has_changed()}
        variables = variables_of(self._function, opaque=(Captured, Capturer))
        self._watch = Watch([each for each in variables if each.key not in self._harmless])
        self._checked_in_phase = self._capturer.phase

    def _build(self) -> None:
        # A fault of the function's own is always an error: its Python has run by now, and that
        # cannot be undone for a clean fallback.
        tape = record(self._function)
        reference = record_again(self._function, tape)
        try:
            self._single_replay, replay = self._checked_replays(tape, reference)
        except CaptureError as error:
            if not self._capturer.may_fall_back:
                raise
            warnings.warn(f"{self._cannot_run(error)} It runs eagerly instead.", stacklevel=4)
            self.backend = "eager"
        else:
            self._adopt(tape, replay)

    def _adopt(self, tape: Tape, replay: backends.Replay) -> None:
        tape.drop_copies()
        self._tape, self._replay, self._addresses = tape, replay, tape.addresses()

    def _checked_replays(self, tape: Tape, reference: Tape) -> list[backends.Replay]:
        """Return the replay of one call, and that of all repeats."""
        single = self._checked_kernels(tape, reference)
        replay = backends.repeated(single, self._repeat)
        if self.backend == "graph":
            # Rounding grows over repeats, so the graph is compared with the very kernels that
            # it holds, and one round of those has been compared with the function.
            expected = outcome_of(replay, tape, tape.saved)
            replay = backends.graphed(replay, tape, self._capturer.device)
            tape.saved.check_same(expected, outcome_of(replay, tape, tape.saved))
        return [single, replay]

    def _checked_kernels(self, tape: Tape, reference: Tape) -> backends.Replay:
        def checked(make: Callable[[Tape], backends.Replay]) -> backends.Replay:
            replay = self._kernels(tape, make)
            check_replay(replay, tape, reference, self._capturer.leeway)
            check_rare_states(replay, tape, self._function, self._capturer.leeway)
            return replay

        if (capturer := self._capturer).compiles:
            try:
                device, on_build = capturer.device, capturer.tell_of_compiling
                return checked(lambda each: backends.compiled(each, device, on_build))
            except CaptureError as error:
                if self.backend == "compile":
                    raise
                warnings.warn(f"A CUDA graph holds uncompiled kernels: {error}.", stacklevel=2)
        return checked(backends.interpreted)

    def _kernels(self, tape: Tape, make: Callable[[Tape], backends.Replay]) -> backends.Replay:
        return make(tape)

    def _recheck(self, tape: Tape) -> None:
        reference = record_again(self._function, tape)
        try:
            check_replay(self._single_replay, tape, reference, self._capturer.leeway)
            self._mismatches = 0
        except CaptureError:
            self._mismatches += 1
            if self._mismatches == _MISMATCHES_THAT_MEAN_A_FAULT:
                raise

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", repr(self._function))

    def _cannot_run(self, error: CaptureError) -> str:
        return f"The {self.backend} backend cannot run {self._name}: {error}."
