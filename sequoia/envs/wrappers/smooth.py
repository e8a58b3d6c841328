"""An environment whose attributes drift."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from sequoia.core.errors import UsageError, shown
from sequoia.envs.wrappers.same_step import Step
from sequoia.envs.wrappers.scheduled import ScheduledWrapper


class SmoothTransitions(ScheduledWrapper):
    """Attributes move linearly from each key of `task_schedule` to the next, then hold the last.

    An attribute that a key leaves out has its default there.
    """

    def __init__(self, env: Any, task_schedule: Mapping[int, Mapping[str, Any]]) -> None:
        super().__init__(env, task_schedule)
        for start, task in zip(self._starts, self._tasks, strict=True):
            if callable(task):
                raise UsageError(
                    f"The task at step {start} is a callable, and only attribute values can drift."
                )
        #: For each attribute, its values at each key, in each row.
        self._points = {
            name: [[task.get(name, each) for each in defaults] for task in self._tasks]
            for name, defaults in self._defaults.items()
        }
        for name, points in self._points.items():
            _require_numbers(name, [value for rows in points for value in rows])
        self._follow_clock()

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        self._count_step()
        return step

    def _follow_clock(self) -> None:
        rank = self._rank
        following = min(rank + 1, len(self._starts) - 1)
        span = self._starts[following] - self._starts[rank]
        share = (self._steps - self._starts[rank]) / span if span else 0.0
        for name, points in self._points.items():
            pairs = zip(points[rank], points[following], strict=True)
            self._attributes.write(name, [_between(start, end, share) for start, end in pairs])
        self._cache.refresh([self._points] * self._attributes.rows)


def _between(start: Any, end: Any, share: float) -> Any:
    if isinstance(start, list | tuple) or isinstance(end, list | tuple):
        start, end = np.asarray(start), np.asarray(end)
    # A whole number that does not move stays whole.
    if share == 0 or (isinstance(start, Integral) and start == end):
        return start
    return start + share * (end - start)


def _require_numbers(name: str, values: list[Any]) -> None:
    for value in values:
        try:
            array = np.asarray(value)
            is_valid = array.dtype.kind in "iuf" and np.isfinite(array).all()
        except ValueError:
            is_valid = False
        if not is_valid or np.shape(value) != np.shape(values[0]):
            raise UsageError(
                f"{name} can drift only between finite numbers, or arrays of one shape, and one "
                f"of its values is {shown(value)}."
            )
