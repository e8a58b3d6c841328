"""Rows of one native environment, stepped together on one device."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from sequoia.core.errors import RunError
from sequoia.core.objects import Observations, Rewards
from sequoia.core.seeding import RandomStream, derive_seed
from sequoia.envs.native.dynamics import Dynamics
from sequoia.envs.scores import Scores
from sequoia.envs.spaces import ObservationSpace, observation_space_of
from sequoia.envs.task_sources import TaskClock, TaskSource

Step = tuple[Observations, Rewards, Tensor, Tensor, dict[str, Any]]


class BatchedEnv(nn.Module):
    """Resets a finished row in the same step. All of its state is in buffers, updated in place.

    `clock` is the task clock that its steps advance, if they advance one.
    """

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
        super().__init__()
        self.dynamics, self.tasks, self.clock = dynamics, tasks, clock
        self.scores = scores or Scores()
        self.num_envs, self.device, self.shows_labels = num_envs, device, shows_labels
        self.random = RandomStream(seed, device)
        self._seed = seed

        self.single_observation_space = observation_space_of(
            dynamics.observation_space(), len(tasks.table) if shows_labels else None
        )
        self.single_action_space = dynamics.action_space()
        self.single_reward_space = spaces.Box(-np.inf, np.inf, shape=())
        # Seeded first, because a batched space inherits the single one's generator.
        self.single_action_space.seed(derive_seed(seed, "actions"))
        self.observation_space = ObservationSpace(
            [
                (name, batch_space(each, num_envs))
                for name, each in self.single_observation_space.items()
            ]
        )
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.reward_space = batch_space(self.single_reward_space, num_envs)

        self.state = nn.Buffer(torch.zeros(num_envs, dynamics.state_size, dtype=torch.float32))
        self.done = nn.Buffer(torch.zeros(num_envs, dtype=torch.bool))
        self.episode_returns = nn.Buffer(torch.zeros(num_envs, dtype=torch.float64))
        self.episode_lengths = nn.Buffer(torch.zeros(num_envs, dtype=torch.int64))
        self.overflowed = nn.Buffer(torch.zeros(num_envs, dtype=torch.bool))
        self.to(device)

    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        """Begin a new episode in every row. Unfinished episodes go unscored."""
        if seed is not None:
            # Derived, so that no seed can replay the test episodes.
            self.random.generator.manual_seed(derive_seed(self._seed, f"reset/{seed}"))
        self._start_episodes(torch.ones_like(self.done), self.state)
        self.done.zero_()
        return self.observe(), {}

    def observe(self) -> Observations:
        """Return the current observations, in memory of their own."""
        labels = self.tasks.labels().expand(self.num_envs).clone() if self.shows_labels else None
        return Observations(self.dynamics.observe(self.state), labels, self.done.clone())

    def step(self, actions: Tensor) -> Step:
        """Step every row with an action that is known to be valid."""
        labels = self.tasks.labels()
        task = dict(zip(self.tasks.names, self.tasks.values(labels).unbind(1), strict=True))
        state, reward, terminated = self.dynamics.step(self.state, actions, task)
        self.overflowed.logical_or_(~(state.sum(1) + reward).isfinite())

        self.episode_returns.add_(reward)
        self.episode_lengths.add_(1)
        # As in Gymnasium, a last step can be both terminated and truncated.
        truncated = self.episode_lengths >= self.dynamics.max_episode_steps
        self.done.copy_(terminated | truncated)
        self.scores.record(labels, self.episode_returns, self.episode_lengths, self.done)
        if self.clock is not None:
            self.clock.advance(self.num_envs)

        self._start_episodes(self.done, state)
        rewards = Rewards(reward, terminated, truncated, self.dynamics.observe(state))
        return self.observe(), rewards, terminated, truncated, {}

    def raise_if_faulty(self) -> None:
        """Refuse scores from a simulation that blew up: a pole at angle NaN never falls."""
        if self.overflowed.any():
            raise RunError(
                f"The simulation of {type(self.dynamics).__name__} reached a state that is not "
                "finite. A task's attributes are too extreme for its time step."
            )

    def _start_episodes(self, rows: Tensor, state: Tensor) -> None:
        fresh = self.dynamics.initial_state(self.random.uniform(*state.shape))
        self.state.copy_(torch.where(rows[:, None], fresh, state))
        self.episode_returns.masked_fill_(rows, 0)
        self.episode_lengths.masked_fill_(rows, 0)
        self.tasks.start_episodes(rows, self.random)
