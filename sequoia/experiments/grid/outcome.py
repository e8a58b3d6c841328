"""How one attempt at a run ended."""

from dataclasses import dataclass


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
