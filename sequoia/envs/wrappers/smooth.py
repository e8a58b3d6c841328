"""An environment whose attributes drift."""

import math
from collections.abc import Mapping
from typing import Any

from sequoia.envs.wrappers.same_step import Step
from sequoia.envs.wrappers.scheduled import ScheduledWrapper
from sequoia.envs.wrappers.task_setters import Blender


class SmoothTransitions(ScheduledWrapper):
    """Attributes move linearly from each key of `task_schedule` to the next, then hold the last.

    An attribute that a key leaves out has its default there.
    """

    def __init__(self, env: Any, task_schedule: Mapping[int, Mapping[str, Any]]) -> None:
        super().__init__(env, task_schedule, Blender)
        self._blend = self._setters.bound("blend")
        #: The rank of the last key that was reached, that key, and the next.
        self._stretch: tuple[int, int, float] = (0, 0, 0)
        self._follow_clock()

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        self._count_step()
        return step

    def _follow_clock(self) -> None:
        rank, start, end = self._stretch
        if not start <= self._steps < end:
            rank = self._rank
            start, *following = self._starts[rank : rank + 2]
            end = following[0] if following else math.inf
            self._stretch = rank, start, end
        self._blend(rank, (self._steps - start) / (end - start))
