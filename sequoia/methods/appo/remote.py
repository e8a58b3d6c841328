"""The learner's hold on one Ray actor: a call at a time, a time limit, and a replacement."""

import time
import warnings
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from sequoia.core.errors import RunError, UsageError
from sequoia.methods.appo import state_server

#: For finding a CPU, starting a process, importing torch and building environments.
SECONDS_TO_START = 300.0
_SECONDS_TO_PUSH = 20.0
_FAILURES_IN_A_ROW = 3
# A longer gap between two looks means that the learner was busy or suspended, and tells nothing.
_LONGEST_GAP = 2.0


class Lost(Exception):
    """An actor has died or stalled. The message says which."""


class Remote:
    """`name` is what messages call it, and `advice` what they add when it keeps failing."""

    def __init__(self, actor_class: Any, name: str, advice: str = "") -> None:
        self._class, self.name, self._advice = actor_class, name, advice
        self.actor: Any = actor_class.remote()
        #: The call under way, if any.
        self.pending: Any = None
        self.restarts = self.failures_in_a_row = 0

    def call(self, method: str, *arguments: Any) -> None:
        self.pending = getattr(self.actor, method).remote(*arguments)
        self._waited, self._looked = 0.0, time.monotonic()

    def answer(self) -> Any:
        """Return what the call gave, once `ray.wait` has found it ready. Raise what it raised."""
        pending, self.pending = self.pending, None
        try:
            return ray.get(pending)
        except RayTaskError as error:
            # An error in an environment would only come again in another actor.
            if isinstance(error.cause, UsageError | RunError):
                raise type(error.cause)(f"{self.name}: {error.cause}") from error
            raise
        except RayError as error:
            lines = str(error).strip().splitlines()
            if getattr(error, "actor_init_failed", False):
                raise RunError(
                    f"{self.name} cannot start. Each Ray node needs the same Sequoia installed. "
                    f"{lines[-1].strip()[:300]}"
                ) from error
            raise Lost("died") from error

    def check_time(self, limit: float) -> None:
        """Raise `Lost` if the call has been under way for more than `limit` seconds."""
        now = time.monotonic()
        self._waited, self._looked = self._waited + min(now - self._looked, _LONGEST_GAP), now
        if self._waited > limit:
            raise Lost(f"stalled, with no answer in {limit:.3g} s")

    def replace(self, cause: Lost) -> None:
        self.failures_in_a_row += 1
        if self.failures_in_a_row == _FAILURES_IN_A_ROW:
            raise RunError(
                f"{self.name} failed {_FAILURES_IN_A_ROW} times in a row. The last one {cause}. "
                f"{self._advice}".strip()
            ) from cause
        warnings.warn(f"{self.name} {cause}, and is being replaced.", stacklevel=2)
        self.kill()
        self.actor, self.pending = self._class.remote(), None
        self.restarts += 1

    def kill(self) -> None:
        ray.kill(self.actor)


class ServerLink(Remote):
    """Keeps a state server alive, and pushes to it until it holds the newest version."""

    def __init__(self) -> None:
        # By value, or its process would import all of sequoia.methods, and torch with it.
        ray.cloudpickle.register_pickle_by_value(state_server)
        server_class = ray.remote(num_cpus=0)(state_server.StateServer)
        super().__init__(server_class, "The state server")
        #: The version that this very actor has said that it holds; -1 while it holds none.
        self.version = -1
        #: The newest version that any has held.
        self.confirmed_version = -1

    @property
    def serving(self) -> Any:
        """The actor, once it has something to serve."""
        return self.actor if self.version >= 0 else None

    def tend(self, version: int, state: bytes, patience: float = 0) -> None:
        """Read the answer to the last push, and push again if the server is behind."""
        try:
            if self.pending is not None and ray.wait([self.pending], timeout=patience)[0]:
                self.version = self.confirmed_version = self.answer()
                self.failures_in_a_row = 0
            elif self.pending is not None:
                self.check_time(_SECONDS_TO_PUSH if self.serving else SECONDS_TO_START)
        except Lost as cause:
            self.replace(cause)
            self.version = -1
        if self.pending is None and self.version < version:
            self.call("push", version, state)
