"""How a caller follows a run. Methods never see it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sequoia.core.batches import Observations
from sequoia.core.method import Method
from sequoia.results import Results


@dataclass(frozen=True)
class History:
    """What a resumed run had done when its checkpoint was saved."""

    env_steps: int
    capture_seconds: float
    log: list[dict[str, Any]]
    #: The arguments of each `on_test`.
    tests: list[tuple[int, list[float | None]]]
    #: The same for `on_held_out_test`.
    held_out_tests: list[tuple[int, list[float]]] = field(default_factory=list)


class Monitor:
    """Hears of a run's progress, and does nothing with it."""

    def on_start(self, train_steps: int) -> None:
        """The Method has accepted the Setting, and nothing has been trained yet."""

    def on_config(self, config: dict[str, Any]) -> None:
        """These are the run's resolved options. It follows `on_start`."""

    def on_resume(self, history: History) -> None:
        """The run goes on from a checkpoint. It follows `on_config`."""

    def on_stage(self, description: str) -> None:
        """Training or testing has moved on."""

    def on_compile(self) -> None:
        """A captured function is about to be compiled."""

    def on_steps(self, env_steps: int, capture_seconds: float) -> None:
        """So many training steps have been spent, and so long on compiling and capturing."""

    def on_log(self, line: dict[str, Any]) -> None:
        """The Method has logged a line."""

    def on_test(self, env_steps: int, scores: list[Any]) -> None:
        """After so many training steps, each task's mean test return was this; None if untested."""

    def on_held_out_test(self, env_steps: int, scores: list[float]) -> None:
        """The same for the held-out tasks. It follows the `on_test` of a test of all tasks."""

    def on_end(self, results: Results | None) -> None:
        """The run is over. `results` is None if it failed or was stopped."""


class Probe(Monitor):
    """A Monitor that measures the Method for each line of the log."""

    def check(self, method: Method) -> None:
        """Raise `UsageError` if the Method, which has been configured, cannot be measured."""

    def measure(self, method: Method, observations: Observations) -> dict[str, Any]:
        """Return named numbers to add to the line."""
        raise NotImplementedError


@dataclass(frozen=True)
class SafePoint:
    """A moment from which a run could go on."""

    env_steps: int
    #: Whether a `fit` call has just returned, and whether it was the last.
    ends_fit: bool
    ends_training: bool
    #: Returns the run's state. Its tensors are not copies, so save it at once.
    state: Callable[[], dict[str, Any]]


class Keeper(Monitor):
    """A Monitor that keeps a run's state, and gives it back."""

    #: The state to go on from, if any, and the lines that had been logged by then.
    saved: dict[str, Any] | None = None
    saved_log: tuple[dict[str, Any], ...] = ()

    def on_safe_point(self, point: SafePoint) -> None:
        """The state may be saved now."""
