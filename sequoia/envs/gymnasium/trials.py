"""Playing a throwaway copy of an environment, with actions that no Method chooses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sequoia.envs.common_spaces import branches_of
from sequoia.envs.gymnasium.factories import Recipe
from sequoia.envs.gymnasium.faults import Fault
from sequoia.envs.gymnasium.group import EnvGroup, Infos, Reset
from sequoia.envs.gymnasium.seeding import generators_in, state_of
from sequoia.envs.gymnasium.state import State, digest, names_read
from sequoia.envs.gymnasium.task_env import TaskEnv, TaskEnvRecipe, TaskRecipe
from sequoia.envs.gymnasium.workers import WorkerPool
from sequoia.envs.tasks import TaskSchedule

# Counted in steps and not in seconds, so that what is found depends on no machine.
_PLAYED_STEPS, _FEWEST_PLAYED_EPISODES = 36, 3
_STEPS_IN_A_TASK, _STEPS_COMPARED = 3, 8
#: A task's length on the clock of a trial. It is prime, so no drift is whole on the way.
SPAN = 1009
_UNSET = b"unset"


class Snapshot(NamedTuple):
    """A task's environment as it was made, and after its first reset."""

    made: State
    started: State
    #: The attributes that its dynamics can depend on.
    reads: set[str]


class Trial:
    """Holds one copy at a time. A copy that raises or hangs gives a `Fault`.

    With `in_worker`, steps are taken in a process of their own, which a crash can take with it.
    """

    def __init__(self, timeout: float | None, *, in_worker: bool = False) -> None:
        self._timeout, self._in_worker = timeout, in_worker
        self._here = EnvGroup(range(1), timeout)
        self._pool: WorkerPool | None = None
        self._mask: np.ndarray | None = None

    def close(self) -> None:
        self._here.close()
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def look_at(
        self, task: TaskRecipe, seed: int = 0, before_reset: Callable[[Any], None] | None = None
    ) -> TaskEnv:
        """Return a new copy in this process, just after a seeded reset."""
        self._here.make([Recipe(TaskEnvRecipe(tasks=[task]), ())])
        (copy,) = self._here.envs
        assert isinstance(copy, TaskEnv)
        if before_reset is not None:
            before_reset(copy.env)
        self._here.reset([Reset(seed)])
        return copy

    def snapshot(self, task: TaskRecipe) -> Snapshot:
        made: list[State] = []
        env = self.look_at(task, 0, lambda env: made.append(State(env))).env
        return Snapshot(made[0], State(env), names_read(env))

    def generator_states(self, task: TaskRecipe, seed: int) -> list[Any]:
        """Return the state of each generator that a copy can draw from, after a seeded reset."""
        own = [slot.generator for slot in generators_in(self.look_at(task, seed).env)]
        return [*filter(None, self._here.streams[0].state), *map(state_of, own)]

    def later_generator_states(self, task: TaskRecipe) -> list[bytes]:
        """Return the states of the generators that a copy reads, after a second, unseeded reset."""
        env = self.look_at(task).env
        self._here.reset([Reset()])
        reads = names_read(env)
        # A key that is no name is a place in a list, which the code may well read.
        slots = [each for each in generators_in(env) if each.key in reads or type(each.key) is int]
        return [state_of(slot.generator) for slot in slots]

    def play(
        self, task: TaskRecipe, seed: int, *, same_actions: bool = False, steps: int = _PLAYED_STEPS
    ) -> list[list[Any]]:
        """Return digests of the beginnings of some episodes. Only the first reset is seeded."""
        self.open(TaskEnvRecipe(tasks=[task]))
        episodes: list[list[Any]] = []
        first, taken = self.reset(seed), 0
        while True:
            self.seed_actions(0 if same_actions else len(episodes))
            episodes.append([digest(first)])
            for _ in range(steps // _FEWEST_PLAYED_EPISODES):
                last, first, *outcome = self.step(self.draw())
                episodes[-1].append(digest([last, *outcome]))
                if first is not None:
                    break
            taken += len(episodes[-1]) - 1
            # Short episodes show all that they can in a few steps.
            if taken >= steps or (
                taken >= _PLAYED_STEPS and len(episodes) >= _FEWEST_PLAYED_EPISODES
            ):
                return episodes
            first = self.reset() if first is None else first

    def open(self, recipe: TaskEnvRecipe, stages: int = 1) -> None:
        """Make a new copy, to be played with the methods below. Each stage lasts `SPAN` steps."""
        made = Recipe(recipe, ())
        if self._in_worker and self._pool is None:
            self._pool = WorkerPool(made, 1, 1, self._timeout)
        with self._player() as player:
            self._actions: Any = deepcopy(player.make([made])[0].action_space)
        starts = tuple(range(0, stages * SPAN, SPAN))
        self._schedule = TaskSchedule(tuple(recipe.tasks), starts, stages * SPAN)
        self.set_clock(0)
        self._starts, self._sizes = branches_of(self._actions)
        self.seed_actions(0)

    def seed_actions(self, seed: int) -> None:
        self._actions.seed(seed)

    def set_clock(self, steps: int, *, then: int | None = None) -> None:
        """Put the copy at a step of its schedule. Its next step takes it on to `then`."""
        self._task = self._schedule.at(steps)
        self._next_task = self._task if then is None else self._schedule.at(then)

    def reset(self, seed: int | None = None) -> Any:
        with self._player() as player:
            observations, infos = player.reset([Reset(seed, self._task)])
        self._read(infos)
        return observations

    def draw(self) -> np.ndarray:
        """Return a random action in a Box, or else a random preference for each choice."""
        if isinstance(self._actions, spaces.Box):
            return self._actions.sample()
        return self._actions.np_random.random(self._sizes.sum())

    def habits(self) -> list[np.ndarray]:
        """Return some draws to hold on to, as a policy that has learned nothing may."""
        if isinstance(self._actions, spaces.Box):
            still = np.zeros_like(self._actions.low).clip(self._actions.low, self._actions.high)
            return [still, self.draw()]
        ranks = np.arange(self._sizes.sum())
        return [-ranks, ranks, self.draw(), self.draw()]

    def step(self, draw: np.ndarray) -> tuple[Any, Any, float, bool, bool]:
        """Return the observation, the next episode's first or None, the reward and both ends."""
        tasks, self._task = (self._task, self._next_task), self._next_task
        with self._player() as player:
            step = player.step([self._action_for(draw)], [tasks])
        observations, rewards, terminated, truncated, infos = step
        outcome = float(rewards[0]), bool(terminated[0]), bool(truncated[0])
        if (final := self._read(infos).get("final_obs")) is not None:
            return final, observations, *outcome
        return observations, None, *outcome

    def _action_for(self, draw: np.ndarray) -> Any:
        if isinstance(self._actions, spaces.Box):
            return draw.copy()
        legal = draw if self._mask is None else np.where(self._mask, draw, -np.inf)
        choices = [branch.argmax() for branch in np.split(legal, np.cumsum(self._sizes)[:-1])]
        return (self._starts + choices).astype(self._actions.dtype).reshape(self._actions.shape)[()]

    def _read(self, infos: Infos) -> dict[str, Any]:
        info = {key: value for _, each in infos for key, value in each.items()}
        self._mask = info.get("action_mask")
        return info

    @contextmanager
    def _player(self) -> Iterator[EnvGroup | WorkerPool]:
        try:
            yield self._pool or self._here
        except Fault:
            # A worker may be lost, or may still hang.
            if self._pool is not None:
                self.close()
            raise


class Breakage(NamedTuple):
    """A fault on entering a task, or on the way from it to the next."""

    task: int
    fault: Fault


def find_breakage(
    trial: Trial, recipe: TaskEnvRecipe, stages: int, *, mid_episode: bool
) -> Breakage | None:
    """Go through the tasks as training would. A fault counts if the tasks are surely to blame."""
    if (found := _walk(trial, recipe, stages, mid_episode, seed=0)) is None:
        return None
    # Otherwise it may be the random actions' doing, and the run will report one that is not.
    unchanged = replace(recipe, tasks=[replace(task, changes={}) for task in recipe.tasks])
    if any(_walk(trial, unchanged, stages, mid_episode, seed) for seed in range(3)):
        return None
    return found if _walk(trial, recipe, stages, mid_episode, seed=1) else None


def _walk(
    trial: Trial, recipe: TaskEnvRecipe, stages: int, mid_episode: bool, seed: int
) -> Breakage | None:
    is_smooth = recipe.task_change == "smooth"
    # A second cycle adds only the way from the last task back to the first.
    stages = min(stages, len(recipe.tasks) + 1)
    starts = range(0, stages * SPAN, SPAN)
    clocks = [*starts, *(start + SPAN // 3 for start in starts[:-1] if is_smooth)]
    clock = 0
    try:
        trial.open(replace(recipe, task_change="smooth" if is_smooth else "fixed"), stages)
        trial.seed_actions(seed)
        trial.reset(seed)
        for before, clock in pairwise([0, *sorted(clocks)]):
            if mid_episode:
                # Within a step, as in training, so that the next mask is the new task's.
                trial.set_clock(before, then=clock)
                for _ in range(1 + _STEPS_IN_A_TASK):
                    trial.step(trial.draw())
            else:
                trial.set_clock(clock)
            trial.reset()
            for _ in range(_STEPS_IN_A_TASK):
                trial.step(trial.draw())
    except Fault as fault:
        return Breakage(clock // SPAN % len(recipe.tasks), fault)
    return None


def stuck_keys(trial: Trial, recipe: TaskEnvRecipe) -> list[str]:
    """Name the attributes that count in a new environment, and no longer once it has run."""
    first = recipe.tasks[0]
    others: dict[str, dict[str, Any]] = {}
    for task in recipe.tasks[1:]:
        for key in task.changes.keys() | first.changes.keys():
            if digest(task.changes.get(key, _UNSET)) != digest(first.changes.get(key, _UNSET)):
                rest = {name: each for name, each in first.changes.items() if name != key}
                own = {key: task.changes[key]} if key in task.changes else {}
                others.setdefault(key, rest | own)

    def play(before: dict[str, Any], after: dict[str, Any]) -> list[Any]:
        tasks = [replace(first, changes=each) for each in (before, after)]
        trial.open(TaskEnvRecipe(tasks=tasks), stages=2)
        trial.reset(0)
        trial.step(trial.draw())
        trial.set_clock(SPAN)
        seen = [trial.reset(1), *(trial.step(trial.draw()) for _ in range(_STEPS_COMPARED))]
        return digest(seen)

    usual = play(first.changes, first.changes) if others else None
    return [
        key
        for key, other in sorted(others.items())
        if play(first.changes, other) == usual and play(other, other) != usual
    ]
