"""A grid's worker on this machine. Nothing here loads torch, so a Ray actor stays light."""

import contextlib
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sequoia.core.errors import RunError
from sequoia.parallel.process import SECONDS_TO_CLOSE, WorkerProcess, describe_exit

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Outcome:
    """With no `error`, the run finished."""

    error: str | None = None
    traceback: str = ""
    #: The warnings that it gave.
    notes: tuple[str, ...] = ()
    #: A signal stopped it, and it saved what it could.
    was_interrupted: bool = False
    #: Its machine went away, through no fault of the run's, so it is worth another attempt.
    was_lost: bool = False
    #: Its error is that of work which it shared with other runs.
    is_shared: bool = False
    #: For a group that ran to its end: the outcomes of its runs.
    of_each_run: tuple["Outcome", ...] = ()


class LocalWorker:
    """Trains one run or group at a time in a process, which it replaces if that dies."""

    def __init__(self, variables: Mapping[str, str], import_paths: Sequence[str] = ()) -> None:
        self._variables, self._import_paths = {**_ONE_THREAD, **variables}, import_paths
        self._process: WorkerProcess | None = None
        self._has_greeted = False

    def is_ready(self) -> bool:
        """Tell whether it can take a run. Start its process if it has none."""
        if self._process is not None and self._has_greeted and not self._process.is_alive():
            self.close()
        if self._process is None:
            self._has_greeted = False
            self._process = WorkerProcess(
                "sequoia.experiments.grid.pool:serve",
                variables=self._variables,
                import_paths=self._import_paths,
            )
        if not self._has_greeted and self._process.has_message():
            try:
                self._process.connection.recv()
            except (EOFError, OSError):
                # A kill may be bad luck. An exit would only come again.
                if (code := self._end(SECONDS_TO_CLOSE)) >= 0:
                    raise RunError(
                        f"A worker process could not start (exit code {code})."
                    ) from None
                return False
            self._has_greeted = True
        return self._has_greeted

    def start(self, packed_run: bytes, folder: Path) -> None:
        """Begin a pickled job. `folder` is its one run's, or for a group the grid's."""
        assert self._process is not None
        # If it has just died, `poll` says so.
        with contextlib.suppress(OSError):
            self._process.connection.send((packed_run, str(folder)))

    def poll(self) -> Outcome | None:
        """Return the outcome of its run, once there is one."""
        assert self._process is not None
        is_alive = self._process.is_alive()
        with contextlib.suppress(EOFError, OSError):
            if self._process.has_message():
                outcome = self._process.connection.recv()
                if any("CUDA" in (each.error or "") for each in (outcome, *outcome.of_each_run)):
                    # Some CUDA errors spoil every later call in the process.
                    self.close()
                return outcome
            if is_alive:
                return None
        code = self._end(SECONDS_TO_CLOSE)
        hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
        return Outcome(error=f"Its worker process died ({describe_exit(code)}).{hint}")

    def interrupt(self) -> None:
        """Ask the run to save and stop."""
        if self._process is not None:
            self._process.terminate()

    def close(self) -> None:
        """End the process at once, with whatever it started."""
        if self._process is not None:
            self._end(0)

    def _end(self, patience: float) -> int:
        process, self._process = self._process, None
        assert process is not None
        return process.end(patience)
