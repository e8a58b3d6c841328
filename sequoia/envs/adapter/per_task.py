"""An environment for each task, behind one. Workers import this, so it loads no torch."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium

from sequoia.envs.adapter.limits import make_limited
from sequoia.envs.wrappers.multi_task import MultiTaskEnvironment


class Outline(NamedTuple):
    """What the tasks' environments share, so that none is made only to be asked."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    render_fps: float | None


class EnvPerTask(gymnasium.Env):
    """Runs each episode in the environment of the task that was `selected` when it began.

    A simulator can be large, so one whose task has ended is closed, unless `keeps_all`.
    """

    def __init__(
        self,
        entries: Sequence[Any],
        tasks: Sequence[Any],
        limit: int | None,
        outline: Outline,
        *,
        keeps_all: bool,
    ) -> None:
        self._entries, self._tasks, self._limit, self._keeps_all = entries, tasks, limit, keeps_all
        self._envs: dict[int, gymnasium.Env] = {}
        self._seeded: set[int] = set()
        self.selected = self._running = 0
        self.observation_space, self.action_space, fps = copy.deepcopy(outline)
        self.metadata = {"render_fps": fps}

    def running_env(self) -> gymnasium.Env:
        return self._envs[self._running]

    def is_outdated(self) -> bool:
        return self.selected != self._running

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._seeded.clear()
        if self.is_outdated() and not self._keeps_all:
            self.close()
        self._running = self.selected
        own_seed = None if self._running in self._seeded else int(self.np_random.integers(2**31))
        self._seeded.add(self._running)
        return self._env(self._running).reset(seed=own_seed, options=options)

    def step(self, action: Any) -> Any:
        return self._envs[self._running].step(action)

    def close(self) -> None:
        self._seeded.clear()
        while self._envs:
            self._envs.popitem()[1].close()

    def _env(self, task: int) -> gymnasium.Env:
        if task not in self._envs:
            env, given = make_limited(self._entries[task], self._limit), self._tasks[task]
            self._envs[task] = env if given == {} else MultiTaskEnvironment(env, {0: given})
        return self._envs[task]


def select(task: int, env: Any) -> None:
    """The task that switches to another of the environments."""
    env.unwrapped.selected = task
