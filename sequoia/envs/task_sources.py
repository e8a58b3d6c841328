"""Which task each row is in, worked out on the device so that tasks switch under capture."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sequoia.core.seeding import RandomStream
from sequoia.envs.native.dynamics import Task
from sequoia.envs.tasks import TaskSchedule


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


class TaskSource(nn.Module):
    """Gives labels and attribute values for each row, or once where all rows share them."""

    def __init__(self, schedule: TaskSchedule) -> None:
        super().__init__()
        self._shapes = {name: np.shape(value) for name, value in schedule.tasks[0].items()}
        rows = np.array([np.hstack([task[n] for n in self._shapes]) for task in schedule.tasks])
        self.table = nn.Buffer(torch.tensor(rows, dtype=torch.float32), persistent=False)

    def labels(self) -> Tensor:
        raise NotImplementedError

    def values(self, labels: Tensor) -> Tensor:
        """Return the attributes in force, side by side."""
        return self.table.index_select(0, labels)

    def task(self, labels: Tensor) -> Task:
        """Return the attributes in force, by name."""
        parts = self.values(labels).split([math.prod(each) for each in self._shapes.values()], 1)
        return {
            name: part if shape else part.squeeze(1)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }

    def start_episodes(self, rows: Tensor, random: RandomStream) -> None:
        """Hear that new episodes begin in the rows that are marked."""


class StepwiseTasks(TaskSource):
    """The task that starts at step k takes effect, in every row, once k steps have been taken."""

    def __init__(self, schedule: TaskSchedule, clock: TaskClock) -> None:
        super().__init__(schedule)
        self.clock, self._repeats = clock, schedule.cycles > 1
        self.starts = nn.Buffer(torch.tensor(schedule.starts), persistent=False)

    def labels(self) -> Tensor:
        stage = self.clock.stage(self.starts)
        return stage % len(self.table) if self._repeats else stage


class SmoothTasks(StepwiseTasks):
    """Attributes move linearly from each task to the next, then hold the last task's values."""

    def __init__(self, schedule: TaskSchedule, clock: TaskClock) -> None:
        super().__init__(schedule, clock)
        rises = self.table.repeat(schedule.cycles, 1).diff(dim=0, append=self.table[-1:])
        self.slopes = nn.Buffer(rises / torch.tensor(schedule.spans)[:, None], persistent=False)

    def values(self, labels: Tensor) -> Tensor:
        stage = self.clock.stage(self.starts) if self._repeats else labels
        elapsed = self.clock.steps - self.starts.index_select(0, stage)
        return super().values(labels) + elapsed[:, None] * self.slopes.index_select(0, stage)


class FixedTasks(TaskSource):
    """Each row stays in the task that it is given."""

    def __init__(self, schedule: TaskSchedule, rows: int) -> None:
        super().__init__(schedule)
        self.row_labels = nn.Buffer(torch.zeros(rows, dtype=torch.int64))

    def labels(self) -> Tensor:
        return self.row_labels.clone()


class DrawnTasks(FixedTasks):
    """Each episode draws its task, uniformly."""

    def start_episodes(self, rows: Tensor, random: RandomStream) -> None:
        drawn = random.integers(len(self.table), len(rows))
        self.row_labels.copy_(torch.where(rows, drawn, self.row_labels))
