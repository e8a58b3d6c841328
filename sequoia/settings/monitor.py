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
    """Hears of a run's progress. Subclass it, and define the hooks that you need."""

    def on_start(self, train_steps: int) -> None:
        """The Method has accepted the Setting, and will get `train_steps` steps in all."""

    def on_config(self, config: dict[str, Any]) -> None:
        """`config` has the run's resolved options. It follows `on_start`."""

    def on_resume(self, history: History) -> None:
        """The run goes on from a checkpoint, with `history` behind it. It follows `on_config`."""

    def on_stage(self, description: str) -> None:
        """Training or testing has moved on to `description`, such as "Training task 1"."""

    def on_compile(self) -> None:
        """A captured function is about to be compiled."""

    def on_steps(self, env_steps: int, capture_seconds: float) -> None:
        """`env_steps` training steps have been spent, and `capture_seconds` on compiling."""

    def on_log(self, line: dict[str, Any]) -> None:
        """The Method has logged `line`, a dict of numbers."""

    def on_test(self, env_steps: int, scores: list[Any]) -> None:
        """After `env_steps`, `scores` has each task's mean test score; None if untested."""

    def on_held_out_test(self, env_steps: int, scores: list[float]) -> None:
        """After `env_steps`, `scores` has the held-out tasks'. It follows a full `on_test`."""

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
