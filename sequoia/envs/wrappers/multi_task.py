"""An environment that switches from task to task."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sequoia.envs.spaces import NamedParts, ObservationSpace
from sequoia.envs.wrappers.base import Seed, map_final
from sequoia.envs.wrappers.same_step import Info, Step, require_row_resets, reset_rows
from sequoia.envs.wrappers.scheduled import ScheduledWrapper
from sequoia.envs.wrappers.task_setters import Switcher, Task

# Sets the draws apart from the environment's own stream, which starts from the same seed.
_TASK_STREAM = int.from_bytes(b"task", "big")
_END_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")


class MultiTaskEnvironment(ScheduledWrapper):
    """The task at key k of `task_schedule` takes effect once k steps have been taken.

    A task maps attributes to values, or is a callable that is given `env`, or each copy in it.
    Attributes that it leaves out return to their defaults. Its label is the rank of its key.
    """

    def __init__(
        self,
        env: Any,
        task_schedule: Mapping[int, Task],
        *,
        add_task_id_to_obs: bool = False,
        new_random_task_on_reset: bool = False,
    ) -> None:
        super().__init__(env, task_schedule, Switcher)
        self._shows_labels, self._draws_tasks = add_task_id_to_obs, new_random_task_on_reset
        if self.is_vector:
            require_row_resets(env)
        if self._shows_labels:
            labels = spaces.Discrete(len(self._starts))
            self._set_row_space(
                ObservationSpace([("x", self._inner_row_space), ("task_labels", labels)])
            )
        self._labels = np.full(self.batch_size or 1, -1, dtype=np.int64)
        self._rank_in_force = -1
        self._streams = [np.random.default_rng() for _ in self._labels]
        self._follow_clock()

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        rank_before = self._rank_in_force
        self._count_step()
        if not self.is_vector:
            return self._labelled(observation), reward, terminated, truncated, info
        if self._shows_labels:
            info = map_final(info, lambda x, row: NamedParts(x=x, task_labels=self._labels[row]))
        task_changes = self._draws_tasks or self._rank_in_force != rank_before
        if task_changes and (ended := terminated | truncated).any():
            # These rows began their episodes in the old task, which may decide how one begins.
            if self._draws_tasks:
                self._draw(ended)
            ends = {key: info[key] for key in _END_KEYS if key in info}
            observation, info = reset_rows(self.env, ended, info)
            info |= ends
        return self._labelled(observation), reward, terminated, truncated, info

    def _reset(self, seed: Seed, options: Info | None) -> tuple[Any, Info]:
        if self._draws_tasks:
            every_row = np.ones(len(self._labels), dtype=bool)
            rows = (options or {}).get("reset_mask", every_row) if self.is_vector else every_row
            self._seed_streams(seed, rows)
            self._draw(rows)
        observation, info = super()._reset(seed, options)
        return self._labelled(observation), info

    def _labelled(self, x: Any) -> Any:
        if not self._shows_labels:
            return x
        labels = self._labels.copy() if self.is_vector else self._labels[0]
        return NamedParts(x=x, task_labels=labels)

    def _follow_clock(self) -> None:
        if not self._draws_tasks and (rank := self._rank) != self._rank_in_force:
            self._rank_in_force = rank
            self._labels.fill(rank)
            self._setters.call("enter", self._labels.tolist())

    def _seed_streams(self, seed: Seed, rows: np.ndarray) -> None:
        seeds = range(seed, seed + len(rows)) if isinstance(seed, int) else seed
        for row, each in enumerate(seeds or ()):
            if each is not None and rows[row]:
                sequence = np.random.SeedSequence(each, spawn_key=(_TASK_STREAM,))
                self._streams[row] = np.random.default_rng(sequence)

    def _draw(self, rows: np.ndarray) -> None:
        drawn: list[int | None] = [None] * len(rows)
        for row in np.flatnonzero(rows):
            drawn[row] = self._labels[row] = int(self._streams[row].integers(len(self._starts)))
        self._setters.call("enter", drawn)
