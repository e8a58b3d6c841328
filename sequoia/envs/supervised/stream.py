"""The stream of training examples, as a native environment."""

from typing import Any

import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor

from sequoia.core.batches import Observations, Rewards
from sequoia.envs.actions import ActionGuard
from sequoia.envs.base import ScoredEnv, Step, TaskClock
from sequoia.envs.dataset import SettingDataset
from sequoia.envs.supervised.tasks import OrderedExamples


class ExampleStream(ScoredEnv):
    """Serves the examples at its clock. A prediction scores 1 or 0, and is told the true class."""

    is_native = True
    clock: TaskClock

    def __init__(self, examples: OrderedExamples, *given: Any, **options: Any) -> None:
        super().__init__(*given, **options)
        self.examples = examples
        self.single_reward_space = spaces.Discrete(self.single_action_space.n)  # type: ignore[attr-defined, assignment]
        self.reward_space = batch_space(self.single_reward_space, self.num_envs)
        self.to(self.device)

    def reset(self, *, seed: int | None = None) -> tuple[Observations, dict[str, Any]]:
        """Rewind nothing: an example is served once an epoch."""
        return self.observe(), {}

    def observe(self, rows: int | None = None) -> Observations:
        return self.examples.observations(self._steps(rows or self.num_envs))

    def send(self, actions: Tensor) -> Rewards:
        steps = self._steps(len(actions))
        classes, tasks = self.examples.answers(steps)
        ended = torch.ones_like(steps, dtype=torch.bool)
        self.scores.record(tasks, (actions == classes).double(), ended.long(), ended)
        self.clock.advance(len(actions))
        return Rewards(classes, ended, ~ended, self.examples.observations(steps).x)

    def assign_tasks(self, labels: Tensor) -> None:
        raise NotImplementedError("An example has its own task.")

    def _steps(self, rows: int) -> Tensor:
        # Or the next task would show before its `fit`.
        steps = self.clock.steps + torch.arange(rows, device=self.device)
        return torch.minimum(steps, self.clock.last_step)


class StreamDataset(SettingDataset):
    """Its last batch in a `fit` may be short, so that no example is left out."""

    _env: ExampleStream

    def observe(self) -> Observations:
        return self._env.observe(self._next_rows)

    def _batches_in(self, steps: int) -> int:
        return -(-steps // self.num_envs)

    @property
    def _next_rows(self) -> int:
        return min(self._budget.left or self.num_envs, self.num_envs)

    def _checked(self, actions: Any) -> Tensor:
        rows, given = self._next_rows, getattr(actions, "y_pred", actions)
        # `action_space` has a whole batch, so a sample of it must do for a short one too.
        if rows == self.num_envs or getattr(given, "shape", None) == (self.num_envs,):
            return self._guard.admit(actions)[:rows]
        return ActionGuard(self._env.single_action_space, rows, self.device).admit(actions)

    def _reset(self, seed: Any, options: Any) -> tuple[Observations, dict[str, Any]]:
        return self.observe(), super()._reset(seed, options)[1]

    def _after_step(self, step: Step) -> Step:
        rows = self._next_rows
        return step if rows == self.num_envs else (step[0][:rows], *step[1:])
