"""The tasks of a Setting's Gymnasium environments, row by row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sequoia.envs.base import EnvRequest
from sequoia.envs.tasks import ScheduledTask, task_stream


class RowTasks:
    """Which task each row is in. The host alone knows, and sends it with resets and actions."""

    def __init__(self, request: EnvRequest) -> None:
        self._schedule, self._rows = request.schedule, request.num_envs
        self._follows_clock = request.task_change in ("smooth", "stepwise")
        self._is_drawn = request.task_change == "drawn"
        self._drifts = request.task_change == "smooth"
        #: The steps of the stage that the rows were last sent, and its labels.
        self._stage, self._stage_labels = range(0), np.zeros(0, np.int64)
        self._stride = request.num_envs if request.advances_clock else 0
        # Views of the clock's buffers, which are only ever changed in place.
        self._steps, self._last_step = request.clock.steps.numpy(), request.clock.last_step.numpy()
        starts = self._schedule.starts[: len(self._schedule.tasks)]
        self._by_label = [self._schedule.at(start) for start in starts]
        #: Unless they follow the clock: each row's label, and that of its next episode.
        self._labels, self._upcoming = [0] * self._rows, [0] * self._rows
        self._streams: dict[int, np.random.Generator] = {}

    def labels(self) -> np.ndarray:
        """Return the label of each row's task, in memory of its own."""
        if self._follows_clock:
            if (steps := self._steps.item()) in self._stage:
                return self._stage_labels.copy()
            return np.full(self._rows, self._schedule.task_at(steps), np.int64)
        return np.array(self._labels, np.int64)

    def assign(self, labels: list[int]) -> None:
        self._upcoming = labels

    def for_reset(self, seeds: list[int | None]) -> list[ScheduledTask]:
        """Return the task that each row begins in, given the seeds of that reset."""
        if self._follows_clock:
            return [self._sent(self._steps.item())] * self._rows
        for row, seed in enumerate(seeds):
            if self._is_drawn and seed is not None:
                self._streams[row] = task_stream(seed)
                self._draw(row)
        self._labels = list(self._upcoming)
        self.begin_episodes(range(self._rows))
        return [self._by_label[label] for label in self._labels]

    def for_step(self) -> list[tuple[Any, ...]] | None:
        """Return each row's task for this step and its task after it, or None if they stay."""
        if self._follows_clock:
            now, then = self._steps.item(), self._after_step()
            if not self._drifts and now in self._stage and then in self._stage:
                return None
            return [(self._schedule.at(now), self._sent(then))] * self._rows
        if self._is_drawn:
            return [(None, self._by_label[label]) for label in self._upcoming]
        return None

    def begin_episodes(self, rows: Iterable[int]) -> None:
        # One episode ahead, since a worker begins the next without asking.
        for row in rows if self._is_drawn else ():
            self._labels[row] = self._upcoming[row]
            self._draw(row)

    def advance(self) -> None:
        self._steps[0] = self._after_step()

    def _sent(self, step: int) -> ScheduledTask:
        schedule = self._schedule
        task = schedule.at(step)
        if step not in self._stage:
            start = schedule.starts[task.stage]
            self._stage = range(start, start + schedule.spans[task.stage])
            self._stage_labels = np.full(self._rows, schedule.task_at(step), np.int64)
        return task

    def _after_step(self) -> int:
        steps = self._steps.item()
        return min(steps + self._stride, self._last_step.item()) if self._stride else steps

    def _draw(self, row: int) -> None:
        self._upcoming[row] = int(self._streams[row].integers(len(self._by_label)))
