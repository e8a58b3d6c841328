"""Each row's attribute values, looked up on the device so that tasks switch under capture."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sequoia.config.names import resolve_keys
from sequoia.config.values import check_range, means_unset, read_float
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import RandomStream
from sequoia.envs.base import TaskClock
from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, TaskValues
from sequoia.envs.tasks import TaskSchedule


class TaskSource(nn.Module):
    """Gives labels and attribute values for each row, or once where all rows share them."""

    def __init__(self, schedule: TaskSchedule) -> None:
        super().__init__()
        self._shapes = {name: np.shape(value) for name, value in schedule.tasks[0].items()}
        rows = np.array([np.hstack([[], *map(task.get, self._shapes)]) for task in schedule.tasks])
        self.table = nn.Buffer(torch.tensor(rows, dtype=torch.float32), persistent=False)

    def labels(self) -> Tensor:
        raise NotImplementedError

    def values(self, labels: Tensor) -> Tensor:
        """Return the attributes in force, side by side."""
        return self.table.index_select(0, labels)

    def task(self, labels: Tensor) -> Task:
        """Return the attributes in force, by name."""
        if not self._shapes:
            return {}
        if not any(self._shapes.values()):
            # One call in the place of one for each attribute, three times in an eager step.
            return dict(zip(self._shapes, self.values(labels).unbind(1), strict=True))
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


def read_task(given: object, dynamics: Dynamics, index: int) -> TaskValues:
    """Return every attribute's value in a task of the user's."""
    given = {} if means_unset(given) else given
    if not isinstance(given, Mapping):
        raise UsageError(f"Task {index} must map attributes to values, not be {shown(given)}.")
    task = dynamics.default_task()
    for name, value in resolve_keys(given, dynamics.attributes, "task attribute").items():
        task[name] = _read_value(f"{name} of task {index}", value, dynamics.attributes[name])
    dynamics.check_task(task, index)
    return task


def _read_value(label: str, given: Any, attribute: Attribute) -> float | list[float]:
    def read(value: object) -> float:
        number = read_float(label, value)
        bounds = {name: getattr(attribute, name) for name in ("at_least", "above", "at_most")}
        check_range(label, number, **bounds)
        if attribute.whole and number % 1:
            raise UsageError(f"{label} must be a whole number, not {shown(value)}.")
        return number

    if not isinstance(attribute.default, tuple):
        return read(given)
    items = _flattened(given)
    if len(items) != len(attribute.default):
        raise UsageError(
            f"{label} must be a list of {len(attribute.default)} numbers, not {shown(given)}."
        )
    return [read(item) for item in items]


def _flattened(given: Any) -> list[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple):
        return [given]
    return [item for part in given for item in _flattened(part)]
