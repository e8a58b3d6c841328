"""Noticing that a copy hangs, at almost no cost to a step that does not."""

import signal
import threading
import time
import weakref
from types import FrameType
from typing import Any

ACTIVITIES = ("its constructor", "reset", "step", "a call", "close")
MAKING, RESETTING, STEPPING, CALLING, CLOSING = range(len(ACTIVITIES))

# Where a group of copies is: integers that it writes and a watcher reads, even across processes.
REQUEST, COPY, ACTIVITY = range(3)
PROGRESS_BYTES = 3 * 8


def progress_in(memory: Any) -> memoryview:
    return memoryview(memory).cast("q")


class Stall:
    """Tells when progress has stood still for `timeout`, if asked every `interval` seconds.

    It counts the askings, not the clock, so that a suspended job does not time out on waking.
    """

    def __init__(self, progress: memoryview, timeout: float | None) -> None:
        self.progress, self.timeout = progress, timeout
        self.interval = 0.5 if timeout is None else min(timeout / 4, 0.5)
        self._seen: list[int] = []
        self._waited = 0.0

    def has_timed_out(self) -> bool:
        now = self.progress.tolist()
        self._waited = self._waited + self.interval if now == self._seen else 0.0
        self._seen = now
        return self.timeout is not None and self._waited >= self.timeout


class Hang(BaseException):
    """Raised inside a copy that hangs. No `except Exception` of the environment's stops it."""


class Watchdog:
    """Interrupts the main thread when it stalls while `armed`.

    A signal does it, since nothing else ends a blocking call. SIGURG is ignored by default and
    otherwise unused, whereas SIGALRM belongs to users and test runners. Python handles signals
    on the main thread alone, and between bytecodes: only a worker process can stop a copy on
    another thread, or one that loops in compiled code.
    """

    _overdue: "Watchdog | None" = None

    def __init__(self, progress: memoryview, timeout: float | None) -> None:
        self.armed = False
        self._stall = Stall(progress, timeout)
        self._is_started = timeout is None
        self._stalled_at: list[int] = []
        self._main_thread = threading.main_thread().ident or 0

    def arm(self) -> None:
        if threading.get_ident() != self._main_thread:
            return
        if not self._is_started:
            self._is_started = True
            signal.signal(signal.SIGURG, Watchdog._interrupt)
            arguments = (weakref.ref(self), self._stall.interval)
            threading.Thread(target=Watchdog._watch, args=arguments, daemon=True).start()
        self.armed = True

    @staticmethod
    def _watch(reference: "weakref.ref[Watchdog]", interval: float) -> None:
        while (watchdog := reference()) is not None:
            watchdog._signal_if_overdue()
            del watchdog  # The thread ends with the environment, so it must not keep it alive.
            time.sleep(interval)

    def _signal_if_overdue(self) -> None:
        at = self._stall.progress.tolist()
        if self._stall.has_timed_out() and self.armed:
            self._stalled_at, Watchdog._overdue = at, self
            signal.pthread_kill(self._main_thread, signal.SIGURG)

    @staticmethod
    def _interrupt(signum: int, frame: FrameType | None) -> None:
        watchdog, Watchdog._overdue = Watchdog._overdue, None
        # The copy may have returned while the signal was on its way.
        if (
            watchdog
            and watchdog.armed
            and watchdog._stall.progress.tolist() == watchdog._stalled_at
        ):
            raise Hang
