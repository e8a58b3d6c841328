"""An environment that switches from task to task."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sequoia.core.errors import UsageError
from sequoia.envs.spaces import NamedParts, ObservationSpace
from sequoia.envs.wrappers.base import Seed, map_final
from sequoia.envs.wrappers.same_step import Info, Step, reset_rows
from sequoia.envs.wrappers.scheduled import ScheduledWrapper, Task

# Sets the draws apart from the environment's own stream, which starts from the same seed.
_TASK_STREAM = int.from_bytes(b"task", "big")


class MultiTaskEnvironment(ScheduledWrapper):
    """The task at key k of `task_schedule` takes effect once k steps have been taken.

    A task maps attributes to values, or is a callable that is given `env`. Attributes that it
    leaves out return to their defaults. Its label is the rank of its key.
    """

    def __init__(
        self,
        env: Any,
        task_schedule: Mapping[int, Task],
        add_task_id_to_obs: bool = False,
        new_random_task_on_reset: bool = False,
    ) -> None:
        super().__init__(env, task_schedule)
        self._given_env = env
        self._shows_labels, self._draws_tasks = add_task_id_to_obs, new_random_task_on_reset
        if self._draws_tasks and self.is_vector and any(map(callable, self._tasks)):
            raise UsageError(
                "Each row draws its own task, and a callable task would change all rows. Wrap "
                "each copy instead, with `make_batched_env(..., wrappers=[...])`."
            )
        if self._shows_labels:
            labels = spaces.Discrete(len(self._tasks))
            self._set_row_space(
                ObservationSpace([("x", self._inner_row_space), ("task_labels", labels)])
            )
        self._labels = [-1] * self._attributes.rows
        self._streams = [np.random.default_rng() for _ in self._labels]
        self._follow_clock()

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._count_step()
        if self.is_vector and self._shows_labels:
            info = map_final(info, lambda x, row: _labelled(x, np.int64(self._labels[row])))
        if self.is_vector and self._draws_tasks and (ended := terminated | truncated).any():
            # These rows began their episodes in the old task, which may decide how one begins.
            self._draw(ended)
            ends = {key: info[key] for key in info if key.lstrip("_") in _END_KEYS}
            observation, info = reset_rows(self.env, ended, info)
            info |= ends
        return self._observe(observation), reward, terminated, truncated, info

    def _reset(self, seed: Seed, options: Info | None) -> tuple[Any, Info]:
        if self._draws_tasks:
            every_row = np.ones(len(self._labels), dtype=bool)
            rows = (options or {}).get("reset_mask", every_row) if self.is_vector else every_row
            self._seed_streams(seed, rows)
            self._draw(rows)
        observation, info = super()._reset(seed, options)
        return self._observe(observation), info

    def _observe(self, x: Any) -> Any:
        if not self._shows_labels:
            return x
        return _labelled(x, np.int64(self._labels if self.is_vector else self._labels[0]))  # type: ignore[arg-type]

    def _follow_clock(self) -> None:
        if not self._draws_tasks and self._rank != self._labels[0]:
            self._enter([self._rank] * len(self._labels))

    def _seed_streams(self, seed: Seed, rows: np.ndarray) -> None:
        seeds = range(seed, seed + len(rows)) if isinstance(seed, int) else seed
        for row, each in enumerate(seeds or ()):
            if each is not None and rows[row]:
                sequence = np.random.SeedSequence(each, spawn_key=(_TASK_STREAM,))
                self._streams[row] = np.random.default_rng(sequence)

    def _draw(self, rows: np.ndarray) -> None:
        labels = list(self._labels)
        for row in np.flatnonzero(rows):
            labels[row] = int(self._streams[row].integers(len(self._tasks)))
        self._enter(labels)

    def _enter(self, labels: list[int]) -> None:
        self._labels = labels
        tasks = [self._tasks[label] for label in labels]
        given = [{} if callable(task) else task for task in tasks]
        for name, defaults in self._defaults.items():
            values = [task.get(name, each) for task, each in zip(given, defaults, strict=True)]
            self._attributes.write(name, values)
        self._cache.refresh(given)
        if callable(tasks[0]):
            self._cache.refresh([self._call(tasks[0])] * len(labels))

    def _call(self, task: Callable[[Any], object]) -> set[str]:
        """Run a callable task. Return the numbers and text that it set, for the next to undo."""
        before = self._attributes.read_scalars()
        task(self._given_env)
        changed = {name for name in before if _differ(self._attributes.read(name), before[name])}
        self._defaults = {name: before[name] for name in sorted(changed)} | self._defaults
        return changed


_END_KEYS = ("final_obs", "final_info")


def _labelled(x: Any, labels: Any) -> NamedParts:
    return NamedParts(x=x, task_labels=labels)


def _differ(these: list[Any], those: list[Any]) -> bool:
    return not all(map(np.array_equal, these, those))
