"""What a Method may know of its Setting."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from gymnasium import Space

from sequoia.envs.spaces import ObservationSpace
from sequoia.settings.assumptions import Assumptions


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
