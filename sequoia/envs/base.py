"""What a Setting needs of any environment, native or Gymnasium's."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from sequoia.capture import is_free_to_read
from sequoia.config.setting_options import Score
from sequoia.core.batches import Observations, Rewards
from sequoia.core.seeding import derive_seed
from sequoia.envs.spaces import ObservationSpace
from sequoia.envs.tasks import TaskSchedule

Step = tuple[Observations, Rewards, Tensor, Tensor, dict[str, Any]]
#: How one task follows another: by drift, within an episode, or only between episodes.
TaskChange = Literal["smooth", "hidden", "announced"]


def may_hold(flags: Tensor) -> bool:
    """Tell whether any flag may be set. Most steps end no episode, and eager ones can skip that."""
    return not is_free_to_read(flags) or bool(flags.any())


class TaskClock(nn.Module):
    """The position in the task schedule, in transitions over all rows. Only training moves it."""

    def __init__(self) -> None:
        super().__init__()
        self.steps = nn.Buffer(torch.zeros(1, dtype=torch.int64))
        self.last_step = nn.Buffer(torch.zeros(1, dtype=torch.int64))

    def enter(self, start: int, end: int) -> None:
        """Begin a phase. The clock stops short of `end`, where the next task would show."""
        self.steps.fill_(start)
        self.last_step.fill_(end - 1)

    def advance(self, steps: int) -> None:
        self.steps.copy_(torch.minimum(self.steps + steps, self.last_step))

    def stage(self, starts: Tensor) -> Tensor:
        """Return the place of the last of `starts` that has been reached."""
        return (starts <= self.steps).sum(0, keepdim=True) - 1


class Scores(nn.Module):
    """Hears of episodes' totals, and keeps none of them.

    Where the score is the success rate, an episode's return here is 1 or 0.
    """

    def record(self, labels: Tensor, returns: Tensor, lengths: Tensor, ended: Tensor) -> None:
        """Take each row's totals so far. They are final in the rows that have `ended`."""


class ScoredEnv(nn.Module, ABC):
    """A batch of environments that resets a finished row in the same step.

    `clock` is the task clock that its steps advance, if they advance one.
    """

    #: Whether the steps are tensor operations, which a captured function may take.
    is_native: ClassVar[bool]

    def __init__(
        self,
        observation_space: ObservationSpace,
        action_space: spaces.Space,
        *,
        num_envs: int,
        seed: int,
        device: torch.device,
        clock: TaskClock | None,
        scores: Scores | None,
    ) -> None:
        super().__init__()
        self.num_envs, self.device, self._seed = num_envs, device, seed
        self.clock, self.scores = clock, scores or Scores()
        self.episode_returns = nn.Buffer(torch.zeros(num_envs, dtype=torch.float64))
        self.episode_lengths = nn.Buffer(torch.zeros(num_envs, dtype=torch.int64))

        self.single_observation_space = observation_space
        self.single_action_space = action_space
        self.single_reward_space = spaces.Box(-np.inf, np.inf, shape=())
        self.observation_space = ObservationSpace(
            [(name, batch_space(each, num_envs)) for name, each in observation_space.items()]
        )
        self.action_space = batch_space(action_space, num_envs)
        self.reward_space = batch_space(self.single_reward_space, num_envs)
        self.single_action_space.seed(derive_seed(seed, "action"))
        self.action_space.seed(derive_seed(seed, "actions"))

    @abstractmethod
    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        """Begin a new episode in every row. Unfinished episodes go unscored."""

    @abstractmethod
    def observe(self) -> Observations:
        """Return the current observations, in memory of their own."""

    @abstractmethod
    def send(self, actions: Tensor) -> Rewards:
        """Step every row with an action that is known to be valid."""

    def step(self, actions: Tensor) -> Step:
        """Do `send`, and return what came of it as Gymnasium would."""
        rewards: Any = self.send(actions)
        return self.observe(), rewards, rewards.terminated, rewards.truncated, {}

    @abstractmethod
    def assign_tasks(self, labels: Tensor) -> None:
        """Give each row its task, from the next reset on. Only for tasks that are `fixed`."""

    def restart(self, steps: int) -> None:
        """Go on after `steps` steps from a `state_dict` that, unless native, has no episodes."""

    def raise_if_faulty(self) -> None:
        """Raise an error that a step could not raise without waiting for the device."""

    def close(self) -> None:
        """Release whatever the environments hold."""

    def _seed_for_reset(self, seed: int) -> int:
        # Derived, so that no seed of a Method's can replay the test episodes.
        return derive_seed(self._seed, f"reset/{seed}")

    def _count_step(self, labels: Tensor, rewards: Tensor, ended: Tensor) -> None:
        self.episode_returns.add_(rewards)
        self.episode_lengths.add_(1)
        if may_hold(ended):
            self.scores.record(labels, self.episode_returns, self.episode_lengths, ended)
            self._forget_episodes(ended)
        if self.clock is not None:
            self.clock.advance(self.num_envs)

    def _forget_episodes(self, rows: Tensor) -> None:
        self.episode_returns.masked_fill_(rows, 0)
        self.episode_lengths.masked_fill_(rows, 0)


@dataclass(frozen=True, kw_only=True)
class EnvRequest:
    """One batch of environments, and how its tasks change. `fixed` tasks are assigned by row."""

    schedule: TaskSchedule
    task_change: Literal["smooth", "stepwise", "drawn", "fixed"]
    num_envs: int
    seed: int
    device: torch.device
    shows_labels: bool
    clock: TaskClock
    advances_clock: bool = False
    scores: Scores | None = None
    #: Truncate every episode whenever the clock reaches a multiple of this.
    reset_every: int | None = None
    num_workers: int | None = None
    timeout: float | None = None
    #: For Gymnasium's: the seed of each row's first reset. Unset: they are spread from `seed`.
    row_seeds: list[int] | None = None


class EnvFamily(ABC):
    """An environment and all of its tasks, which share its spaces."""

    #: What Results call it.
    name: str
    observation_space: Space
    action_space: Space
    max_episode_steps: int | None
    #: What its environments give their `Scores` for an episode.
    score: Score = "return"
    #: The number of tasks of a Setting that gives neither that nor a schedule.
    default_nb_tasks: int
    #: How many test episodes may run side by side.
    most_test_rows: int
    #: The arguments of its constructor, converted from any text.
    kwargs: dict[str, Any] | None = None

    @property
    def shared_episode_limit(self) -> int | None:
        """The limit of every task; None if there is none, or each environment keeps another."""
        return self.max_episode_steps

    @abstractmethod
    def sample_tasks(self, count: int, seed: int) -> list[Any]:
        """Return the unchanged environment, then sampled tasks."""

    @abstractmethod
    def read_task(self, given: Any, index: int) -> Any:
        """Check and convert a task of the user's."""

    def with_defaults(self, tasks: list[Any]) -> list[Any]:
        """Fill in what tasks that have been read leave out, so that equal ones compare equal."""
        return tasks

    def check_tasks(self, tasks: list[Mapping[str, Any]], *, smooth: bool) -> None:  # noqa: B027
        """Raise a `UsageError` if the tasks cannot make a sequence."""

    def with_tasks(self, tasks: list[Any], change: TaskChange) -> "EnvFamily":
        """Check the tasks, and return the family that serves them. They may widen its spaces."""
        self.check_tasks(tasks, smooth=change == "smooth")
        return self

    def inspect(self, request: EnvRequest) -> list[str]:
        """Try the tasks before training, and return what a reader of the scores should know.

        Raise a `UsageError` for a task that cannot work.
        """
        return []

    @abstractmethod
    def make(self, request: EnvRequest) -> ScoredEnv:
        """Build a batch of environments."""
