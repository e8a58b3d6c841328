"""A worker process on this machine. Nothing here loads torch, so a Ray actor stays light."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing import Pipe
from pathlib import Path

from sequoia.core.errors import RunError
from sequoia.experiments.grid.outcome import Outcome

# A fresh interpreter: forking is unsafe beside torch's threads or CUDA, and multiprocessing's
# "spawn" would run the user's script again.
_PROGRAM = (
    "import sys; numbers, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from sequoia.experiments.grid.worker import serve; serve(*map(int, numbers.split()))"
)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_SECONDS_TO_CLOSE = 3.0


class LocalWorker:
    """Trains one run at a time in a process, which it replaces if that dies."""

    def __init__(self, variables: Mapping[str, str], import_paths: Sequence[str] = ()) -> None:
        self._variables = {**os.environ, **_ONE_THREAD, **variables}
        self._import_paths = [*import_paths, *map(str, sys.path)]
        self._process: subprocess.Popen[bytes] | None = None
        self._has_greeted = False

    def is_ready(self) -> bool:
        """Tell whether it can take a run. Start its process if it has none."""
        if self._process is not None and self._has_greeted and self._process.poll() is not None:
            self.close()
        if self._process is None:
            self._launch()
        if not self._has_greeted and self._connection.poll():
            try:
                self._connection.recv()
            except (EOFError, OSError):
                # A kill may be bad luck. An exit would only come again.
                if (code := self._end(_SECONDS_TO_CLOSE)) >= 0:
                    raise RunError(
                        f"A worker process could not start (exit code {code})."
                    ) from None
                return False
            self._has_greeted = True
        return self._has_greeted

    def start(self, packed_run: bytes, folder: Path) -> None:
        # If it has just died, `poll` says so.
        with contextlib.suppress(OSError):
            self._connection.send((packed_run, str(folder)))

    def poll(self) -> Outcome | None:
        """Return the outcome of its run, once there is one."""
        assert self._process is not None
        is_alive = self._process.poll() is None
        with contextlib.suppress(EOFError, OSError):
            if self._connection.poll():
                outcome = self._connection.recv()
                if "CUDA" in (outcome.error or ""):
                    # Some CUDA errors spoil every later call in the process.
                    self.close()
                return outcome
            if is_alive:
                return None
        code = self._end(_SECONDS_TO_CLOSE)
        how = f"exit code {code}" if code >= 0 else f"signal {-code}, {signal.strsignal(-code)}"
        hint = " It may have run out of memory." if code == -signal.SIGKILL else ""
        return Outcome(error=f"Its worker process died ({how}).{hint}")

    def interrupt(self) -> None:
        """Ask the run to save and stop."""
        if self._process is not None:
            self._process.terminate()

    def close(self) -> None:
        """End the process at once, with whatever it started."""
        if self._process is not None:
            self._end(0)

    def _launch(self) -> None:
        self._connection, theirs = Pipe()
        their_lifeline, self._lifeline = Pipe(duplex=False)
        self._has_greeted = False
        with theirs, their_lifeline:
            inherited = [theirs.fileno(), their_lifeline.fileno()]
            numbers = " ".join(map(str, [os.getpid(), *inherited]))
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, numbers, *self._import_paths],
                stdin=subprocess.DEVNULL,
                env=self._variables,
                pass_fds=inherited,
                # A group of its own: Ctrl-C is the driver's to pass on, once.
                start_new_session=True,
            )

    def _end(self, patience: float) -> int:
        process, self._process = self._process, None
        assert process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        self._connection.close()
        self._lifeline.close()
        return process.wait()
