"""What the two task wrappers share: a schedule, and a count of steps."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from sequoia.core.errors import UsageError, shown
from sequoia.core.values import check_range, read_float, read_int
from sequoia.envs.wrappers.attributes import CartPoleCache, CopiesAttributes, OwnAttributes
from sequoia.envs.wrappers.base import EnvWrapper

Task = Mapping[str, Any] | Callable[[Any], object]


class ScheduledWrapper(EnvWrapper):
    """Counts one copy's steps, across resets, and sets attributes according to the count."""

    def __init__(self, env: Any, task_schedule: Mapping[int, Task]) -> None:
        super().__init__(env)
        self._attributes = CopiesAttributes(self) if self.is_vector else OwnAttributes(env)
        self._cache = CartPoleCache(self._attributes)
        #: The value in each row, before any task, of every attribute that a task changes.
        self._defaults: dict[str, list[Any]] = {}
        by_step = _read_steps(task_schedule)
        self._starts = sorted(by_step)
        self._tasks = [self._read_task(by_step[start], start) for start in self._starts]
        self._steps, self._stride, self._last_step = 0, 1, math.inf

    def set_clock(self, steps: int, *, stride: int = 1, last_step: int | None = None) -> None:
        """Set the count, and put its task in force. Each step adds `stride`, up to `last_step`."""
        steps, stride = _read_count("steps", steps), _read_count("stride", stride)
        self._last_step = math.inf if last_step is None else _read_count("last_step", last_step)
        self._steps, self._stride = int(min(steps, self._last_step)), stride
        self._follow_clock()

    def _count_step(self) -> None:
        steps = int(min(self._steps + self._stride, self._last_step))
        if steps != self._steps:
            self._steps = steps
            self._follow_clock()

    def _follow_clock(self) -> None:
        """Put in force what the schedule gives for the count."""
        raise NotImplementedError

    @property
    def _rank(self) -> int:
        """The rank of the last key that the count has reached."""
        return bisect_right(self._starts, self._steps) - 1

    def _read_task(self, given: object, start: int) -> Any:
        if callable(given):
            return given
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise UsageError(
                f"The task at step {start} must map attributes to values, or be a callable, "
                f"not {shown(given)}."
            )
        task = {}
        for spelling, value in given.items():
            name = self._attributes.resolve(spelling)
            if name in task:
                raise UsageError(f"The task attribute {name!r} is given twice at step {start}.")
            if name not in self._defaults:
                self._defaults[name] = self._attributes.read(name)
            task[name] = _read_value(f"{name} at step {start}", value, self._defaults[name][0])
        return task


def _read_steps(schedule: object) -> dict[int, object]:
    if not isinstance(schedule, Mapping) or not schedule:
        raise UsageError(f"task_schedule must map steps to tasks, not be {shown(schedule)}.")
    by_step = {_read_count("A step of task_schedule", key): task for key, task in schedule.items()}
    if len(by_step) < len(schedule):
        raise UsageError(f"task_schedule gives one step twice, among {shown(list(schedule))}.")
    if 0 not in by_step:
        raise UsageError(
            f"task_schedule must start at step 0, not at {min(by_step)}. "
            "Add `0: {}` to start with the unchanged environment."
        )
    return by_step


def _read_count(name: str, given: object) -> int:
    count = read_int(name, given)
    check_range(name, count, at_least=0)
    return count


def _read_value(name: str, value: Any, default: Any) -> Any:
    if isinstance(value, Real) and math.isnan(value):
        raise UsageError(f"{name} must be a number, not {value}.")
    if isinstance(value, str) and isinstance(default, Real) and not isinstance(default, bool):
        return read_float(name, value)
    return value
