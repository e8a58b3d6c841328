"""Runs that take turns, each in a thread, and meet wherever they can share work.

Only one thread runs at a time, with the process's generators and warning filters as it left them.
So each run's Python is what it would be alone.
"""

import contextvars
import itertools
import threading
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sequoia.core.devices import current_device
from sequoia.core.errors import RunError
from sequoia.core.seeding import seeded_globals
from sequoia.core.streams import Streams

#: Takes what each member has brought to a meeting, and returns an answer for each.
Serve = Callable[[dict["Member", Any]], Sequence[Any]]
_WARNINGS_STATE = ("filters", "showwarning", "_showwarnmsg_impl")
_member: contextvars.ContextVar["Member | None"] = contextvars.ContextVar("member", default=None)


class GroupError(RunError):
    """Work that several runs shared has failed, and nothing tells which of them is at fault."""


def present_member() -> "Member | None":
    """Return the calling run, if it is one of a group."""
    return _member.get()


def in_any_run(flags: Tensor) -> Any:
    """Return `flags.tolist()`, with each flag set if it is for any run of the group.

    Runs that choose their captured calls by these make the same calls. A call that a run does not
    need must then change none of its results.
    """
    if (member := _member.get()) is None:
        return flags.tolist()
    return member.meet(_unite, flags, kind=flags.shape)


def _unite(flags: dict["Member", Tensor]) -> list[Any]:
    return [torch.stack(list(flags.values())).any(0).tolist()] * len(flags)


@dataclass(frozen=True, slots=True)
class _Request:
    meeting: tuple[Serve, Hashable]
    brought: Any
    is_brief: bool


class Member:
    """One run of a group."""

    def __init__(self, group: "Group", work: Callable[[], None]) -> None:
        self.group = group
        #: The training steps that it has taken, by which a run that lags gets to catch up.
        self.steps = 0
        self.request: _Request | None = None
        self.answer: Any = None
        self._work, self._turn = work, threading.Lock()
        self._turn.acquire()
        self._restore_globals = group.saved_globals()
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[self._live], daemon=True).start()

    def meet(
        self, serve: Serve, brought: Any, kind: Hashable = None, is_brief: bool = False
    ) -> Any:
        """Wait for the others, and return this run's answer from one call of `serve`.

        Those meet that give the same `serve` and `kind`. A brief meeting is one that only some
        runs may need, and comes before any other.
        """
        self.request = _Request((serve, kind), brought, is_brief)
        self._restore_globals = self.group.saved_globals()
        self.group.pass_turn()
        self._wait_for_turn()
        answer, self.answer = self.answer, None
        if isinstance(answer, Exception):
            raise GroupError(f"Its group failed ({type(answer).__name__}: {answer}).") from answer
        return answer

    def wake(self) -> None:
        self.request = None
        self._turn.release()

    def _wait_for_turn(self) -> None:
        self._turn.acquire()
        self._restore_globals()

    def _live(self) -> None:
        self._wait_for_turn()
        _member.set(self)
        try:
            self._work()
        except BaseException as error:
            self.group.errors.append(error)
        finally:
            self.group.pass_turn()


class Group:
    """`run` does each of `works` to its end, and then raises the first error of any.

    Code that `is_built_in` draws from no generator but torch's, and changes no Python variable in
    one run alone. Guarding against those takes most of the host's time.
    """

    def __init__(
        self, works: Sequence[Callable[[], None]], device: torch.device, is_built_in: bool = False
    ) -> None:
        self.is_built_in = is_built_in
        self.device, self._works, self._streams = device, works, Streams(device)
        self.members: list[Member] = []
        self.errors: list[BaseException] = []
        #: What the members have built together, for as long as any of them runs.
        self.shared: dict[Hashable, Any] = {}
        self._ready: deque[Member] = deque()
        self._all_wait = threading.Lock()
        self._all_wait.acquire()

    def run(self) -> None:
        # Or the first run to end would put cuDNN's options back for all.
        with seeded_globals(0, self.device), current_device(self.device):
            restore_globals = self.saved_globals()
            served = self.members = [Member(self, each) for each in self._works]
            rounds = itertools.count()
            try:
                while served:
                    self._ready.extend(served)
                    # The first to reach a check makes it for all, and so each is checked at times.
                    self._ready.rotate(next(rounds))
                    self.pass_turn()
                    self._all_wait.acquire()
                    restore_globals()
                    served = self._serve([each for each in self.members if each.request])
            finally:
                self.shared.clear()
        if self.errors:
            raise self.errors[0]

    def pass_turn(self) -> None:
        if self._ready:
            self._ready.popleft().wake()
        else:
            self._all_wait.release()

    def saved_globals(self) -> Callable[[], None]:
        """Return a function that puts the generators and the warning filters back."""
        restore_streams = self._streams.saved(only_torchs=self.is_built_in)
        filters = {name: getattr(warnings, name) for name in _WARNINGS_STATE}

        def restore() -> None:
            restore_streams()
            vars(warnings).update(filters)

        return restore

    def _serve(self, waiting: list[Any]) -> list[Member]:
        """Hold one meeting, and return its members."""
        if not waiting:
            return []
        first = min(waiting, key=lambda each: (not each.request.is_brief, each.steps))
        serve, _ = meeting = first.request.meeting
        brought = {
            each: each.request.brought for each in waiting if each.request.meeting == meeting
        }
        try:
            with torch.no_grad():
                answers = serve(brought)
        except Exception as error:
            answers = [error] * len(brought)
        for member, answer in zip(brought, answers, strict=True):
            member.answer = answer
        return list(brought)
