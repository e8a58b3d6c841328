"""Choosing how many worker processes make a batch fastest. Results never depend on the choice."""

import math
import os
import statistics
import time
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium.utils.env_checker import data_equivalence

from sequoia.envs.vector.copies import Copies
from sequoia.envs.vector.factories import Recipe
from sequoia.envs.vector.faults import Fault, Unportable
from sequoia.envs.vector.global_streams import GlobalStreams
from sequoia.envs.vector.pool import Pool
from sequoia.envs.vector.worker import pack

# Seconds, on the high side: a wrong "no" costs less than a wrong "yes".
_ROUND_TRIP = 200e-6
_PER_BYTE = 2e-9
_STARTING_WORKERS = 1.0
# The batched steps over which workers must earn back their start.
_EXPECTED_STEPS = 2000
_WORTHWHILE_FRACTION = 0.8

_MOST_TIMED_STEPS = 7
_MOST_TIMED_SECONDS = 0.1
_REHEARSED_STEPS = 3


class Cost(NamedTuple):
    """One copy's step: how long it takes, and how much it returns."""

    seconds: float
    size_in_bytes: int


def choose_num_workers(recipe: Recipe, batch_size: int, timeout: float | None) -> int:
    """Return the fastest number of workers, judged from a throwaway copy."""
    cores = available_cores()
    if min(batch_size, cores) < 2:
        return 0
    # The throwaway copy must leave the caller's random streams as they were.
    cost = GlobalStreams(0).run(_measure, recipe, timeout)
    count = 0 if cost is None else fastest_num_workers(cost, batch_size, cores)
    return count if count and GlobalStreams(0).run(_travels_intact, recipe, timeout) else 0


def fastest_num_workers(cost: Cost, batch_size: int, cores: int) -> int:
    """Return the count with the shortest predicted step, or 0 unless it clearly pays."""

    def seconds_with(workers: int) -> float:
        stepping = math.ceil(batch_size / workers) * cost.seconds
        talking = workers * _ROUND_TRIP + batch_size * cost.size_in_bytes * _PER_BYTE
        return stepping + talking + _STARTING_WORKERS / _EXPECTED_STEPS

    best = min(range(1, min(batch_size, cores) + 1), key=seconds_with)
    return best if seconds_with(best) < _WORTHWHILE_FRACTION * batch_size * cost.seconds else 0


def available_cores() -> int:
    """Count the cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return max(min(cores or 1, quota // period), 1)


def _measure(recipe: Recipe, timeout: float | None) -> Cost | None:
    """Time a few steps. None means that the environment has to stay in this process."""
    throwaway = Copies(range(1), timeout)
    try:
        [description] = throwaway.request("make", [recipe])
        try:
            actions = deepcopy(description.action_space)
            actions.seed(0)
            pack(throwaway.request("reset", [(True, None)], None))
            seconds: list[float] = []
            while len(seconds) < _MOST_TIMED_STEPS and sum(seconds) < _MOST_TIMED_SECONDS:
                action, start = actions.sample(), time.perf_counter()
                outcome = throwaway.request("step", [action])
                seconds.append(time.perf_counter() - start)
            return Cost(statistics.median_low(seconds), len(pack(outcome)))
        except (Fault, Unportable):
            # A random action may be to blame. If not, the real copies report it at its true step.
            return None
    finally:
        throwaway.close()


def _travels_intact(recipe: Recipe, timeout: float | None) -> bool:
    """Tell whether a copy in a worker does what one does here.

    A worker imports modules afresh, so it misses whatever this process has changed in them.
    """
    try:
        here = _rehearse(Copies(range(1), timeout), recipe)
        there = _rehearse(Pool(recipe, 1, 1, timeout), recipe)
        if data_equivalence(here, there, exact=True):
            return True
        # An environment that ignores its seed differs anywhere, and loses nothing by the move.
        return not data_equivalence(here, _rehearse(Copies(range(1), timeout), recipe), exact=True)
    except (Fault, Unportable):
        return False


def _rehearse(throwaway: Copies | Pool, recipe: Recipe) -> tuple[Any, ...]:
    """Return what a seeded copy observes and earns in its first steps."""

    def request(*arguments: Any) -> Any:
        answer = throwaway.request(*arguments)
        return answer[0] if isinstance(throwaway, Pool) else answer

    try:
        actions = deepcopy(request("make", [recipe])[0].action_space)
        actions.seed(0)
        first = request("reset", [(True, 0)], None)[0]
        return first, *(request("step", [actions.sample()])[:4] for _ in range(_REHEARSED_STEPS))
    finally:
        throwaway.close()
