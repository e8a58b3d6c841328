"""Rows of a native environment, stepped together on one device."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from sequoia.capture import check_also_after
from sequoia.core.batches import Observations, Rewards
from sequoia.core.devices import cpu_threads, full_precision
from sequoia.core.errors import RunError
from sequoia.core.seeding import RandomStream
from sequoia.envs.base import ScoredEnv, Scores, TaskClock, may_hold
from sequoia.envs.native.dynamics import Dynamics, Task, advance, on_device
from sequoia.envs.native.tasks import TaskSource
from sequoia.envs.spaces import observation_space_of

_ROWS_FOR_THREADS = 8192


class NativeEnv(ScoredEnv):
    """All of its state is in buffers, updated in place, so its steps can be captured.

    It keeps the episodes and their tasks. A subclass keeps the states, in any form.
    """

    is_native = True
    #: What errors call it, and the steps of its longest episode.
    name: str
    max_episode_steps: int
    _nb_draws: int
    #: Whether leaving out `initial_state` is sure to shift no generator.
    _starts_purely: bool

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        tasks: TaskSource,
        *,
        num_envs: int,
        seed: int,
        device: torch.device,
        shows_labels: bool = False,
        clock: TaskClock | None = None,
        scores: Scores | None = None,
        reset_every: int | None = None,
    ) -> None:
        super().__init__(
            observation_space_of(observation_space, len(tasks.table) if shows_labels else None),
            action_space,
            num_envs=num_envs,
            seed=seed,
            device=device,
            clock=clock,
            scores=scores,
        )
        self.tasks, self.shows_labels, self._reset_every = tasks, shows_labels, reset_every
        self.random = RandomStream(seed, device)
        self.done = nn.Buffer(torch.zeros(num_envs, dtype=torch.bool))
        self.overflowed = nn.Buffer(torch.zeros(num_envs, dtype=torch.bool))

    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        if seed is not None:
            self.random.generator.manual_seed(self._seed_for_reset(seed))
        every_row = torch.ones_like(self.done)
        self._forget_episodes(every_row)
        with full_precision(self.device):
            self._start_episodes(every_row, self._present())
        self.done.zero_()
        return self.observe(), {}

    def observe(self) -> Observations:
        labels = self.tasks.labels()
        shown = labels.expand(self.num_envs).clone() if self.shows_labels else None
        with self._useful_threads(), full_precision(self.device):
            task = self.tasks.task(labels)
            x = self._x(self._present(), task)
            return Observations(x, shown, self.done.clone(), self._mask(task))

    def send(self, actions: Tensor) -> Rewards:
        with self._useful_threads(), full_precision(self.device):
            check_also_after(self._approach_episode_limit)
            labels = self.tasks.labels()
            task = self.tasks.task(labels)
            state, reward, terminated = self._advance(actions, task)

            # As in Gymnasium, a last step can be both terminated and truncated.
            truncated = self.episode_lengths >= self._limits() - 1
            if self._reset_every and self.clock is not None:
                truncated = truncated | (
                    (self.clock.steps + self.num_envs) % self._reset_every == 0
                )
            done = self.done.copy_(terminated | truncated)
            self._count_step(labels, reward, done)
            final_x, truncated = self._x(state, task), self._cut_short(truncated)
            self._start_episodes(done, state)
            return Rewards(reward, terminated, truncated, final_x)

    def assign_tasks(self, labels: Tensor) -> None:
        self.tasks.get_buffer("row_labels").copy_(labels)

    def raise_if_faulty(self) -> None:
        """Refuse scores from a simulation that blew up: a pole at angle NaN never falls."""
        if self.overflowed.any():
            raise RunError(
                f"The simulation of {self.name} reached a state that is not "
                "finite. A task's attributes are too extreme for its time step."
            )

    @abstractmethod
    def row_states(self) -> list[tuple[Dynamics, Tensor]]:
        """Return the dynamics that each row plays, and a copy of its state on the host."""

    @abstractmethod
    def _present(self) -> Any:
        """Return the rows' states."""

    @abstractmethod
    def _advance(self, actions: Tensor, task: Task) -> tuple[Any, Tensor, Tensor]:
        """Return the next states, the rewards and the terminations, and keep none of them."""

    @abstractmethod
    def _keep(self, states: Any) -> None:
        """Make `states` the present ones."""

    @abstractmethod
    def _restarted(self, states: Any, starting: Tensor, uniform: Tensor, task: Task) -> Any:
        """Return `states` with first states in the rows that are `starting`."""

    @abstractmethod
    def _x(self, states: Any, task: Task) -> Tensor:
        """Return the observations of `states`, in memory of their own."""

    @abstractmethod
    def _mask(self, task: Task) -> Tensor | None:
        """Return the actions that the present states allow."""

    def _useful_threads(self) -> AbstractContextManager[None]:
        # MKL shares out even a hundred sines, and then waits milliseconds for a core that is busy.
        return cpu_threads(1 if self.num_envs < _ROWS_FOR_THREADS else torch.get_num_threads())

    def _limits(self) -> Tensor | int:
        return self.max_episode_steps

    def _cut_short(self, truncated: Tensor) -> Tensor:
        """End the episodes that cannot go on in the next task, and return `truncated` with them."""
        return truncated

    def _step_one(
        self, dynamics: Dynamics, state: Tensor, actions: Tensor, task: Task
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return what `step` does, and the rows that are no longer finite."""
        draws = dynamics.nb_step_draws
        uniform = self.random.uniform(self.num_envs, draws) if draws else None
        following, reward, terminated = advance(dynamics, state, actions, task, uniform)
        reward = apart_from(reward.float(), state, actions)
        total = following.sum(1) + reward if following.is_floating_point() else reward
        return following, reward, apart_from(terminated, state, actions), ~total.isfinite()

    def _approach_episode_limit(self) -> None:
        self.episode_lengths[::2] = self.max_episode_steps - 1
        if self.clock is not None:
            # Late in the phase, so that an episode this long is scored.
            self.clock.steps.copy_(self.clock.last_step)

    def _start_episodes(self, rows: Tensor, states: Any) -> None:
        # Both draw at every step, so that the streams are the same on every backend.
        uniform, tasks = self.random.uniform(self.num_envs, self._nb_draws), self.tasks
        tasks.start_episodes(rows, self.random)
        if not self._starts_purely or may_hold(rows):
            states = self._restarted(states, rows, uniform, tasks.task(tasks.labels()))
        self._keep(states)


class BatchedEnv(NativeEnv):
    """Every row plays the same dynamics."""

    def __init__(self, dynamics: Dynamics, tasks: TaskSource, **options: Any) -> None:
        super().__init__(dynamics.observation_space(), dynamics.action_space(), tasks, **options)
        self.dynamics, self.name = on_device(dynamics, self.device), type(dynamics).__name__
        self.max_episode_steps, self._nb_draws = dynamics.max_episode_steps, dynamics.nb_draws
        self._starts_purely = is_built_in(dynamics)
        self.state = nn.Buffer(zero_states(dynamics, self.num_envs))
        self.to(self.device)

    def row_states(self) -> list[tuple[Dynamics, Tensor]]:
        return [(self.dynamics, row) for row in self.state.to("cpu", copy=True)]

    def _present(self) -> Tensor:
        return self.state

    def _advance(self, actions: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        state, reward, terminated, faulty = self._step_one(self.dynamics, self.state, actions, task)
        self.overflowed.logical_or_(faulty)
        return state, reward, terminated

    def _keep(self, states: Tensor) -> None:
        self.state.copy_(apart_from(states, self.state))

    def _restarted(self, states: Tensor, starting: Tensor, uniform: Tensor, task: Task) -> Tensor:
        return torch.where(starting[:, None], self.dynamics.initial_state(uniform, task), states)

    def _x(self, states: Tensor, task: Task) -> Tensor:
        return apart_from(self.dynamics.observe(states, task), self.state)

    def _mask(self, task: Task) -> Tensor | None:
        mask = self.dynamics.action_mask(self.state, task)
        return None if mask is None else apart_from(mask, self.state)


def is_built_in(dynamics: Dynamics) -> bool:
    """A user's `initial_state` may draw from a global generator, as ours never do."""
    return type(dynamics).__module__.startswith("sequoia.")


def dtype_of(space: Any) -> torch.dtype:
    """Return the dtype of the tensors that lie in `space`."""
    return torch.from_numpy(np.zeros(0, space.dtype)).dtype


def zero_states(dynamics: Dynamics, rows: int) -> Tensor:
    return torch.zeros(rows, dynamics.state_size, dtype=dynamics.state_dtype)


def apart_from(values: Tensor, *buffers: Tensor) -> Tensor:
    """Copy `values` if it is a view of one of `buffers`, which the next step overwrites."""
    memory = values.untyped_storage()
    for each in buffers:
        if memory is each.untyped_storage():
            return values.clone()
    return values
