"""`task_order` and `class_order`: what comes in each place of the sequence."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from sequoia.config.converter import convert
from sequoia.config.names import fold
from sequoia.config.values import means_unset
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import derive_seed
from sequoia.envs.tasks import TaskSchedule

SHUFFLED = "shuffled"


def read_order(option: str, given: Any) -> tuple[int, ...] | str | None:
    """Return numbers, `shuffled` or None."""
    if isinstance(given, range) or hasattr(given, "tolist"):
        given = list(given) if isinstance(given, range) else given.tolist()
    if means_unset(given):
        return None
    if isinstance(given, str) and fold(given) == SHUFFLED:
        return SHUFFLED
    try:
        return convert(option, given, tuple[int, ...])
    except UsageError:
        raise UsageError(
            f"{option} is a list of {option.removesuffix('_order')} numbers, such as [2, 0, 1], or "
            f"{SHUFFLED}, not {shown(given)}."
        ) from None


def order_of(task_order: Sequence[int] | str | None, count: int, seed: int) -> list[int]:
    """Return the number of the task in each place."""
    if task_order is None:
        return list(range(count))
    if isinstance(task_order, str):
        # Python promises to keep the stream of `random()`, and not that of `shuffle`.
        stream = random.Random(derive_seed(seed, "shuffle"))
        return sorted(range(count), key=lambda _: stream.random())
    if sorted(task_order) != list(range(count)):
        raise UsageError(
            f"task_order must name each of the {count} tasks once, from 0 to {count - 1}, and is "
            f"{shown(list(task_order))}. nb_tasks sets their number, and cycles repeats them."
        )
    return list(task_order)


def reordered(schedule: TaskSchedule, order: Sequence[int]) -> TaskSchedule:
    """Return the schedule with its tasks in `order`, each with the steps that it had."""
    spans = schedule.spans
    stages = [spans[task] for task in order] * schedule.cycles
    starts = tuple(accumulate(stages[:-1], initial=0))
    return TaskSchedule(tuple(schedule.tasks[task] for task in order), starts, schedule.total_steps)
