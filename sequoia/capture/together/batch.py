"""The like tapes of several runs, replayed as one on stacked copies of their memory.

A replay copies each run's buffers in, and those that it changed back out. So between replays a
run owns all of its state, and can save it, change it or leave the group as it would alone.
"""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sequoia.capture import backends
from sequoia.capture.checks import outcome_of
from sequoia.capture.rules import CaptureError
from sequoia.capture.state import storage_key, whole_of
from sequoia.capture.tape import Tape, record
from sequoia.capture.together.lockstep import Member
from sequoia.capture.together.mapping import mapped

# A graph holds the addresses of the runs that were present, and those change seldom.
_MOST_GRAPHS = 4


class Part:
    """One run's tape, and its memory: a flat tensor for each storage that the tape uses."""

    def __init__(self, tape: Tape) -> None:
        """Call this before the tape drops its copies, which tell what it writes."""
        self.tape, self.tensors = tape, tape.inputs + tape.outputs
        by_storage = {storage_key(each): each for each in self.tensors}
        self.memory = list(map(whole_of, by_storage.values()))
        #: For each of `tensors`, the place of its storage in `memory`.
        self.places = [list(by_storage).index(storage_key(each)) for each in self.tensors]
        written = set(map(storage_key, tape.written))
        self.written = [place for place, key in enumerate(by_storage) if key in written]

    def description(self) -> Hashable:
        """Return what parts must share if one graph is to stand for them all."""
        views = [(x.dtype, x.shape, x.stride(), x.storage_offset()) for x in self.tensors]
        memory = [(each.dtype, each.device, len(each)) for each in self.memory]
        draws = [{**each.keywords, "generator": None} for each in self.tape.draws]
        return str([self.tape.work(), draws, views, memory, self.places, self.written])


class Batch:
    """It has a row for each of `members`. One that is absent is computed, and thrown away.

    So the size of every kernel stays the same, and no run's rounding depends on who is present.
    """

    def __init__(self, members: Sequence[Member], repeat: int) -> None:
        self.members, self._repeat = members, repeat
        #: Those that wait for the first check, which reads their data too. In a later one, the
        #: others may be at another stage, with indices that would be out of bounds here.
        self.founders: dict[Member, Part] = {}
        #: Replays the joint tape. It is None until a member has built and checked it.
        self.kernels: backends.Replay | None = None
        self.is_graphed = False
        #: Why the members must replay their tapes apart, if they must.
        self.refusal: str | None = None
        #: Who has last passed whatever check was due, and when.
        self.checker: Member | None = None
        self.checked_at: tuple[int, ...] = ()
        #: The names of the Python variables whose change has left some member's tape the same.
        self.harmless: set[str] = set()
        self._graphs: dict[tuple[Part, ...], backends.Replay] = {}

    def joint_tape(self, part: Part) -> Tape:
        """Make the stacked memory, and record `part`'s graph mapped over it."""
        size, tape = len(self.members), part.tape
        self._stacks = [torch.stack([each] * size) for each in part.memory]
        self._drawn = [torch.stack([draw()] * size) for draw in tape.draws]
        tape.saved.restore()

        def rows_of(tensor: Tensor, place: int) -> Tensor:
            if (stack := self._stacks[place]).dtype != tensor.dtype:
                raise CaptureError("it views one tensor as two types")
            layout = (size, *tensor.shape), (stack.stride(0), *tensor.stride())
            return stack.as_strided(*layout, tensor.storage_offset())

        tensors, count = list(map(rows_of, part.tensors, part.places)), len(tape.inputs)
        function = mapped(tape.graph)

        @torch.no_grad()
        def of_all_runs() -> None:
            results = function(*tensors[:count], *self._drawn)
            for output, result in zip(tensors[count:], results, strict=True):
                output.copy_(result)

        try:
            return record(of_all_runs)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            raise CaptureError(str(error).strip().partition("\n")[0].rstrip(".")) from error

    def step_one(self, member: Member, part: Part, kernels: backends.Replay) -> None:
        """Take one step of one run, for a check or a count of its own."""
        self._step(self.founders | {member: part}, {member: part}, kernels, 1)

    def serve(self, present: Mapping[Member, Part]) -> list[None]:
        """Do what a call of each present run's captured function does."""
        assert self.kernels is not None
        replay: Any = partial(self._step, present, present, self.kernels, self._repeat)
        if self.is_graphed:
            key = tuple(present.values())
            replay = self._graphs.pop(key, None) or self._graph_of(replay, present)
            self._graphs = dict([*self._graphs.items(), (key, replay)][-_MOST_GRAPHS:])
        replay()
        return [None] * len(present)

    def free_graphs_of(self, part: Part) -> None:
        self._graphs = {key: graph for key, graph in self._graphs.items() if part not in key}

    def _graph_of(self, replay: backends.Replay, present: Mapping[Member, Part]) -> backends.Replay:
        """Capture `replay`, and compare the graph with it."""
        everyones = Tape(inputs=[each for part in present.values() for each in part.memory])
        saved = everyones.saved
        for part in present.values():
            for place in part.written:
                saved.save_buffer(part.memory[place])
            for generator in part.tape.saved.generators:
                saved.save_generator(generator)
        expected = outcome_of(replay, everyones, saved)
        graph = backends.graphed(replay, everyones, next(iter(present)).group.device)
        saved.check_same(expected, outcome_of(graph, everyones, saved))
        return graph

    @torch.no_grad()
    def _step(
        self,
        read: Mapping[Member, Part],
        moving: Mapping[Member, Part],
        kernels: backends.Replay,
        repeat: int,
    ) -> None:
        self._copy_in(read)
        for _ in range(repeat):
            for number, stack in enumerate(self._drawn):
                drawn = {member: part.tape.draws[number]() for member, part in moving.items()}
                torch.stack(self._in_rows(drawn), out=stack)
            kernels()
        rows = list(map(self.members.index, moving))
        for place in next(iter(moving.values())).written:
            of_rows = self._stacks[place].unbind()
            targets = [part.memory[place] for part in moving.values()]
            torch._foreach_copy_(targets, [of_rows[row] for row in rows])

    def _copy_in(self, parts: Mapping[Member, Part]) -> None:
        rows = self._in_rows(parts)
        for place, stack in enumerate(self._stacks):
            torch.stack([part.memory[place] for part in rows], out=stack)

    def _in_rows(self, of_some: Mapping[Member, Any]) -> list[Any]:
        """An absent run's row gets another's values, which make no index out of bounds."""
        stand_in = next(iter(of_some.values()))
        return [of_some.get(member, stand_in) for member in self.members]
