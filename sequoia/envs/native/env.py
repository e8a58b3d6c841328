"""Rows of one native environment, stepped together on one device."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.capture import check_also_after
from sequoia.config.setting_options import DEFAULT_NB_TASKS, MOST_ROWS
from sequoia.core.batches import Observations, Rewards
from sequoia.core.devices import cpu_threads
from sequoia.core.errors import NotApplicable, RunError
from sequoia.core.seeding import RandomStream
from sequoia.envs.base import EnvFamily, EnvRequest, ScoredEnv, Scores, Step, TaskClock
from sequoia.envs.native import NATIVE_ENVS
from sequoia.envs.native.dynamics import Dynamics, Task, advance
from sequoia.envs.native.tasks import (
    DrawnTasks,
    FixedTasks,
    SmoothTasks,
    StepwiseTasks,
    TaskSource,
    read_task,
)
from sequoia.envs.spaces import observation_space_of

_ROWS_FOR_THREADS = 8192


class BatchedEnv(ScoredEnv):
    """All of its state is in buffers, updated in place, so its steps can be captured."""

    is_native = True

    def __init__(
        self,
        dynamics: Dynamics,
        tasks: TaskSource,
        *,
        num_envs: int,
        seed: int,
        device: torch.device,
        shows_labels: bool = False,
        clock: TaskClock | None = None,
        scores: Scores | None = None,
    ) -> None:
        nb_labels = len(tasks.table) if shows_labels else None
        super().__init__(
            observation_space_of(dynamics.observation_space(), nb_labels),
            dynamics.action_space(),
            num_envs=num_envs,
            seed=seed,
            device=device,
            clock=clock,
            scores=scores,
        )
        self.dynamics, self.tasks, self.shows_labels = dynamics, tasks, shows_labels
        self.random = RandomStream(seed, device)
        self.state = nn.Buffer(
            torch.zeros(num_envs, dynamics.state_size, dtype=dynamics.state_dtype)
        )
        self.done = nn.Buffer(torch.zeros(num_envs, dtype=torch.bool))
        self.overflowed = nn.Buffer(torch.zeros(num_envs, dtype=torch.bool))
        self.to(device)

    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        if seed is not None:
            self.random.generator.manual_seed(self._seed_for_reset(seed))
        every_row = torch.ones_like(self.done)
        self._forget_episodes(every_row)
        self._start_episodes(every_row, self.state)
        self.done.zero_()
        return self.observe(), {}

    def observe(self) -> Observations:
        labels = self.tasks.labels()
        return self._observations(labels, self.tasks.task(labels))

    def step(self, actions: Tensor) -> Step:
        # MKL shares out even a hundred sines, and then waits milliseconds for a core that is busy.
        is_small = self.num_envs < _ROWS_FOR_THREADS
        with cpu_threads(1 if is_small else torch.get_num_threads()):
            check_also_after(self._approach_episode_limit)
            labels = self.tasks.labels()
            task = self.tasks.task(labels)
            draws = self.dynamics.nb_step_draws
            uniform = self.random.uniform(self.num_envs, draws) if draws else None
            state, reward, terminated = advance(self.dynamics, self.state, actions, task, uniform)
            self.overflowed.logical_or_(~(state.sum(1) + reward).isfinite())

            # As in Gymnasium, a last step can be both terminated and truncated.
            truncated = self.episode_lengths >= self.dynamics.max_episode_steps - 1
            self.done.copy_(terminated | truncated)
            self._count_step(labels, reward, self.done)
            observations = self._observations(*self._start_episodes(self.done, state))
            rewards = Rewards(reward, terminated, truncated, self.dynamics.observe(state, task))
            return observations, rewards, terminated, truncated, {}

    def assign_tasks(self, labels: Tensor) -> None:
        self.tasks.get_buffer("row_labels").copy_(labels)

    def raise_if_faulty(self) -> None:
        """Refuse scores from a simulation that blew up: a pole at angle NaN never falls."""
        if self.overflowed.any():
            raise RunError(
                f"The simulation of {type(self.dynamics).__name__} reached a state that is not "
                "finite. A task's attributes are too extreme for its time step."
            )

    def _approach_episode_limit(self) -> None:
        self.episode_lengths[::2] = self.dynamics.max_episode_steps - 1
        if self.clock is not None:
            # Late in the phase, so that an episode this long is scored.
            self.clock.steps.copy_(self.clock.last_step)

    def _observations(self, labels: Tensor, task: Task) -> Observations:
        shown = labels.expand(self.num_envs).clone() if self.shows_labels else None
        return Observations(self.dynamics.observe(self.state, task), shown, self.done.clone())

    def _start_episodes(self, rows: Tensor, state: Tensor) -> tuple[Tensor, Task]:
        """Return the labels and tasks that hold from now on."""
        uniform = self.random.uniform(self.num_envs, self.dynamics.nb_draws)
        self.tasks.start_episodes(rows, self.random)
        labels = self.tasks.labels()
        task = self.tasks.task(labels)
        fresh = self.dynamics.initial_state(uniform, task)
        self.state.copy_(torch.where(rows[:, None], fresh, state))
        return labels, task


class NativeFamily(EnvFamily):
    """Its tasks are values of the attributes that its dynamics declare."""

    default_nb_tasks = DEFAULT_NB_TASKS
    most_test_rows = MOST_ROWS

    def __init__(self, name: str, max_episode_steps: int | None) -> None:
        self.name = name
        self.max_episode_steps = max_episode_steps or NATIVE_ENVS[name].max_episode_steps
        self._dynamics = replace(NATIVE_ENVS[name], max_episode_steps=self.max_episode_steps)
        self.observation_space = self._dynamics.observation_space()
        self.action_space = self._dynamics.action_space()

    def sample_tasks(self, count: int, seed: int) -> list[Any]:
        return self._dynamics.sample_tasks(count, seed)

    def read_task(self, given: Any, index: int) -> Any:
        return read_task(given, self._dynamics, index)

    def check_tasks(self, tasks: list[Mapping[str, Any]], *, smooth: bool) -> None:
        if smooth and not self._dynamics.interpolates:
            raise NotApplicable(
                f"The tasks of {self.name} cannot be interpolated, so they cannot drift. "
                "discrete_task_agnostic_rl switches between them unannounced."
            )

    def make(self, request: EnvRequest) -> BatchedEnv:
        return BatchedEnv(
            self._dynamics,
            _task_source(request),
            num_envs=request.num_envs,
            seed=request.seed,
            device=request.device,
            shows_labels=request.shows_labels,
            clock=request.clock if request.advances_clock else None,
            scores=request.scores,
        )


def _task_source(request: EnvRequest) -> TaskSource:
    if request.task_change == "smooth":
        return SmoothTasks(request.schedule, request.clock)
    if request.task_change == "stepwise":
        return StepwiseTasks(request.schedule, request.clock)
    by_row = DrawnTasks if request.task_change == "drawn" else FixedTasks
    return by_row(request.schedule, request.num_envs)
