"""The root of the Setting tree, what a Setting lets a Method assume, and what it shows it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import torch
from gymnasium import Space

from sequoia.core.method import Method
from sequoia.envs.spaces import ObservationSpace
from sequoia.results import Results


@dataclass(frozen=True, kw_only=True)
class Assumptions:
    """How tasks change, and what a Method is told about it."""

    #: Tasks drift into each other, follow each other, or are drawn anew for each episode.
    task_change: Literal["smooth", "stepwise", "drawn"]
    #: Whether `on_task_switch` precedes each `fit`.
    known_boundaries: bool = False
    labels_in_training: bool = False
    labels_in_testing: bool = False
    #: Whether an action is a class, which the true one answers in place of a reward.
    supervised: bool = False

    @property
    def fits_each_task(self) -> bool:
        """Whether there is a `fit` call for each task, and not one for all."""
        return self.known_boundaries and self.task_change == "stepwise"


@dataclass(frozen=True, kw_only=True)
class SettingView:
    """The argument of `Method.configure`. It holds no task attribute, and nothing hidden."""

    name: str
    assumptions: Assumptions
    #: The spaces of one environment. The observations' has `x`, and `task_labels` if training does.
    observation_space: ObservationSpace
    action_space: Space
    reward_space: Space
    batch_size: int
    #: None where the environment has no limit.
    max_episode_steps: int | None
    #: None where neither boundaries nor labels are shown.
    nb_tasks: int | None
    #: The training steps granted to each `fit` call.
    fit_steps: tuple[int, ...]
    device: torch.device
    #: The backend that `capture` uses.
    backend: str
    #: A seed for the Method's own generators.
    seed: int
    #: `capture(function, repeat=1)` returns a callable that runs `function` on the backend.
    capture: Callable[..., Callable[[], Any]] = field(repr=False)
    #: `log(**terms)` adds a line to the training log, and stops the run if a term is not finite.
    log: Callable[..., None] = field(repr=False)
    #: `checkpoint()` says that `state_dict` is complete, and `fit` can be entered again from here.
    checkpoint: Callable[[], None] = field(repr=False)
    #: `at_end(function)` has `function` called when the run ends, however it does. It is None
    #: where a trained Method is only being loaded, and so will get no `fit`.
    at_end: Callable[[Callable[[], Any]], Any] | None = field(default=None, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # A Method that copies itself must go on sharing the run's log and captures.
        return self

    @property
    def train_steps(self) -> int:
        """The training steps granted in all."""
        return sum(self.fit_steps)


class Setting:
    """A research question. Each child adds an assumption, so it can run its parents' Methods."""

    assumptions: ClassVar[Assumptions]
    #: The name on the command line. A subclass that sets none goes by its class name.
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @abstractmethod
    def apply(self, method: Method) -> Results:
        """Train and test `method`, and return what was measured."""
        raise NotImplementedError

    def _plan(self, method: Method) -> Any:
        """Do the work of `plan_run`."""
        raise NotImplementedError
