"""The captured functions of a run in a group. One run compiles and checks for all."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from torch.utils._python_dispatch import _disable_current_modes

from sequoia.capture import backends
from sequoia.capture.captured import Captured, Capturer
from sequoia.capture.checks import record_again
from sequoia.capture.python_state import Watch
from sequoia.capture.rules import CaptureError
from sequoia.capture.state import generator_key
from sequoia.capture.tape import Tape, record
from sequoia.capture.together.batch import Batch, Part
from sequoia.capture.together.lockstep import Member
from sequoia.core.seeding import default_generator


class SharedCaptured(Captured):
    """Replays as a row of a `Batch`, or where that cannot be, as it would alone."""

    def __init__(
        self, function: Callable[[], Any], repeat: int, capturer: Capturer, member: Member
    ) -> None:
        super().__init__(function, repeat, capturer)
        self._member = member
        self._batch: Batch | None = None
        #: How many of the batch's harmless variables it has stopped watching.
        self._harmless_count = 0
        self._part: Part
        self._joint_tape: Tape
        self._joint_kernels: backends.Replay

    def free_graph(self) -> None:
        if self._batch is not None:
            self._batch.free_graphs_of(self._part)
        super().free_graph()

    def _is_due_a_check(self) -> bool:
        # Between two tests a Method may replace tensors, which only its own recording shows.
        is_symmetric = self._member.group.is_built_in and not self._capturer.is_for_tests
        if (batch := self._batch) is None or self._tape is None or not is_symmetric:
            return super()._is_due_a_check()
        if self._another_has_checked():
            self._checked_in_phase = self._capturer.phase
            return False
        if self._harmless_count < len(names := batch.harmless):
            self._harmless_count, variables = len(names), self._watch.variables
            self._harmless |= {each.key for each in variables if each.name in names}
            self._watch = Watch([each for each in variables if each.name not in names])
        if not (is_due := super()._is_due_a_check()):
            self._vouch()
        return is_due

    def _prepare(self) -> None:
        changed = [each.name for each in self._watch.variables if each.has_changed()]
        # The compiler traces under no mode of ours, and a check must not be broken off.
        with _disable_current_modes():
            super()._prepare()
        if self._batch is not None:
            self._batch.harmless.update(changed)

    def _build(self) -> None:
        # Only a recording tells which tensors are this run's, and that its calls are the same.
        tape, self._batch = record(self._function), None
        if refusal := self._join(tape):
            self._batch = None
            warnings.warn(f"{self._name} runs apart for each run: {refusal}.", stacklevel=2)
            super()._build()

    def _join(self, tape: Tape) -> str | None:
        """Take a row in a batch, and build that if no one has. Return any reason not to."""
        device, self._part = self._capturer.device, Part(tape)
        if generator_key(default_generator(device)) in map(generator_key, tape.saved.generators):
            return "it draws from torch's global generator"
        description = self._part.description(), self._repeat, self.backend, self._capturer.compiles
        self._batch = batch = self._member.meet(
            _enrol, (description, self._part, self._repeat), self._name
        )
        if batch is None:
            return "its calls differ from those of the others"
        if batch.kernels is None and batch.refusal is None:
            reference = record_again(self._function, tape)
            try:
                self._joint_tape = batch.joint_tape(self._part)
                self._checked_replays(tape, reference)
                batch.kernels, batch.is_graphed = self._joint_kernels, self.backend == "graph"
                self._joint_tape.drop_copies()
            except CaptureError as error:
                batch.refusal = f"it cannot be batched ({error})"
        batch.founders.clear()
        if batch.kernels is not None:
            self._single_replay = partial(batch.step_one, self._member, self._part, batch.kernels)
            self._adopt(tape, partial(self._member.meet, batch.serve, self._part))
        return batch.refusal

    def _kernels(self, tape: Tape, make: Callable[[Tape], backends.Replay]) -> backends.Replay:
        if self._batch is None:
            return make(tape)
        self._joint_kernels = make(self._joint_tape)
        return partial(self._batch.step_one, self._member, self._part, self._joint_kernels)

    def _recheck(self, tape: Tape) -> None:
        if self._another_has_checked():
            record_again(self._function, tape)
            return
        super()._recheck(tape)
        self._vouch()

    def _vouch(self) -> None:
        if (batch := self._batch) and not self._mismatches:
            batch.checker, batch.checked_at = self._member, self._moment

    @property
    def _moment(self) -> tuple[int, ...]:
        """The first two start again in a resumed run, which may be at any step."""
        return self._calls, self._capturer.phase, self._member.steps

    def _another_has_checked(self) -> bool:
        """After a failed check, none has, and so every run makes its own."""
        batch = self._batch
        return (
            batch is not None
            and self._tape is not None
            and batch.checked_at == self._moment
            and batch.checker is not self._member
            and not self._mismatches
        )


def _enrol(brought: dict[Member, tuple[Hashable, Part, int]]) -> list[Batch | None]:
    """Return each run's batch, or None for one that is like no other."""
    batches: list[Batch | None] = []
    for member, (description, part, repeat) in brought.items():
        shared = member.group.shared
        alike = [other for other, (each, *_) in brought.items() if each == description]
        # A run that was resumed from another step may come later.
        members = member.group.members if len(alike) == len(brought) else alike
        if description not in shared and len(members) > 1:
            shared[description] = Batch(members, repeat)
        if has_a_row := description in shared and member in shared[description].members:
            shared[description].founders[member] = part
        batches.append(shared[description] if has_a_row else None)
    return batches
