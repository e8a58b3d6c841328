"""Turning Ctrl-C and SIGTERM into a stop that first saves."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Self

from sequoia.core.errors import PrintableMessage, RunError

# A supervisor may signal both a process and its group, which is one request.
SECONDS_OF_ONE_REQUEST = 0.1
_of_main_thread: ContextVar["Interrupts | None"] = ContextVar("interrupts", default=None)


class Interrupted(PrintableMessage, KeyboardInterrupt):
    """A signal has stopped a run. `exit_code` is the shell's for it: 130 or 143."""

    def __init__(self, message: str = "", exit_code: int = 130) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Interrupts:
    """While entered, holds a first signal back so that work can be saved. A second stops at once.

    In another thread it follows the main thread's, if that has given the thread its context.

    Args:
        is_worth_waiting: Whether there is anything to save. If not, the first signal stops too.
        outcome: Gives the message of the `Interrupted` that is raised in the end.
        notice: What the user is told while the signal is held.
    """

    def __init__(
        self,
        is_worth_waiting: Callable[[], bool],
        outcome: Callable[[], str],
        notice: str = "Saving at the next safe point",
    ) -> None:
        self._is_worth_waiting, self._outcome, self._notice = is_worth_waiting, outcome, notice
        self._replaced: dict[int, Any] = {}
        self._signal: int | None = None
        self._heard_at = 0.0
        self._listener = self

    @property
    def is_pending(self) -> bool:
        return self._listener._signal is not None

    def raise_if_pending(self) -> None:
        if (number := self._listener._signal) is not None:
            raise Interrupted(self._outcome(), 128 + number)

    def __enter__(self) -> Self:
        self._outer = _of_main_thread.get()
        if threading.current_thread() is not threading.main_thread():
            self._listener = self._outer or self
        else:
            _of_main_thread.set(self)
            for number in (signal.SIGINT, signal.SIGTERM):
                # An ignored signal stays so, and a handler that is not Python's cannot be put back.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._replaced[number] = signal.signal(number, self._hear)
        return self

    def __exit__(self, error_class: object, error: BaseException | None, trace: object) -> None:
        _of_main_thread.set(self._outer)
        for number, handler in self._replaced.items():
            signal.signal(number, handler)
        # A scheduler signals the environment's workers too, and their end is then no fault.
        if error is None or isinstance(error, RunError):
            self.raise_if_pending()

    def _hear(self, number: int, frame: object) -> None:
        if self._signal is None:
            self._signal, self._heard_at = number, time.monotonic()
            if self._is_worth_waiting():
                _announce(self._notice)
                return
        elif time.monotonic() - self._heard_at < SECONDS_OF_ONE_REQUEST:
            return
        self.raise_if_pending()


def _announce(notice: str) -> None:
    # In a process that began with no standard error, its number belongs to some file.
    if sys.__stderr__ is not None:
        # `print` could find its stream in the middle of another write.
        with suppress(OSError):
            os.write(2, f"\n{notice}. A second signal stops now.\n".encode())
