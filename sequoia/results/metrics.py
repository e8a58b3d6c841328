"""Continual-learning metrics, as pure functions of stored scores.

`matrix[i][j]` is the score on task j after training task i, and `initial[j]` is the untrained one.
With cycles there is a row for each stage, and stage i trains task i modulo the number of tasks.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

#: A cell that was not tested is None. Only the two tables read such cells.
Matrix = Sequence[Sequence[Any]]
Table = list[list[float | None]]

# Above this, forward transfer would magnify the noise in an area more than twentyfold.
HIGHEST_REFERENCE_AREA = 0.95
#: The seconds up to which a run gets full marks for its time, and from which it gets none.
RL_RUNTIME, SL_RUNTIME = (1.5 * 3600, 12 * 3600), (5 * 60, 3600)


@dataclass(frozen=True)
class Undefined:
    """Stands for a metric that a run cannot define."""

    reason: str


def final_performance(matrix: Matrix) -> float:
    """The mean of the last row."""
    return fmean(matrix[-1])


def mean_over_tasks(
    task_means: Sequence[float | None], names: Sequence[Any] = ()
) -> float | Undefined:
    """The mean of a figure that each stage has only if a training episode lay within it."""
    known = [mean for mean in task_means if mean is not None]
    if len(known) < len(task_means):
        task = (names or range(len(task_means)))[task_means.index(None)]
        return Undefined(f"no training episode lay within task {task}")
    return fmean(known)


def forgetting(matrix: Matrix) -> float:
    """The mean over all tasks of the fall since each was last trained."""
    matrix = matrix[-len(matrix[0]) :]
    return fmean([matrix[task][task] - matrix[-1][task] for task in range(len(matrix))])


def backward_transfer(matrix: Matrix) -> float:
    """The mean over all tasks but the last of the rise since each was last trained."""
    matrix = matrix[-len(matrix[0]) :]
    return fmean([matrix[-1][task] - matrix[task][task] for task in range(len(matrix) - 1)])


def zero_shot_forward_transfer(matrix: Matrix, initial: Sequence[float]) -> float:
    """The mean over all tasks but the first of the rise before each was first trained."""
    return fmean([matrix[task - 1][task] - initial[task] for task in range(1, len(initial))])


def isolated_forgetting(matrix: Matrix, initial: Sequence[float]) -> Table:
    """CORA's: `[i][j]` is the fall on task j in stage i, for each other task trained by then."""
    return [
        [
            before[task] - after[task] if task < stage and task != stage % len(after) else None
            for task in range(len(after))
        ]
        for stage, (before, after) in enumerate(pairwise([initial, *matrix]))
    ]


def zero_shot_transfer(matrix: Matrix, initial: Sequence[float]) -> Table:
    """CORA's: `[i][j]` is the rise on task j in stage i, for each task not yet trained."""
    return [
        [after[task] - before[task] if task > stage else None for task in range(len(after))]
        for stage, (before, after) in enumerate(pairwise([initial, *matrix]))
    ]


def curve_area(
    steps: Sequence[float], scores: Sequence[float], start: float, end: float
) -> float | None:
    """A learning curve's mean height from `start` to `end`; None if it stops before `start`.

    A point reaches back to the one before it, since its episodes were under way while none ended.
    The last point also reaches on to `end`.
    """
    first = bisect_right(steps, start)
    if first == len(steps):
        return None
    last = min(bisect_left(steps, end), len(steps) - 1)
    edges = [start, *steps[first:last], end]
    return fmean(scores[first : last + 1], [right - left for left, right in pairwise(edges)])


def forward_transfer(
    areas: Sequence[float | None], reference: Sequence[float], names: Sequence[Any] = ()
) -> float | Undefined:
    """The mean share of the room above the reference that each area gains."""
    gains: list[float | None] = []
    for task, area, base in zip(names or range(len(areas)), areas, reference, strict=True):
        if base > HIGHEST_REFERENCE_AREA:
            return Undefined(f"the reference area of task {task}, {base:.3f}, is too near 1")
        gains.append(None if area is None else (area - base) / (1 - base))
    return mean_over_tasks(gains, names)


def cl_score(
    online: float, final: float, seconds: float, runtime: tuple[float, float] = RL_RUNTIME
) -> float:
    """The original Sequoia's blend of normalised performance and running time."""
    full_marks, no_marks = runtime
    share = (no_marks - seconds) / (no_marks - full_marks)
    return 0.3 * online + 0.4 * final + 0.3 * min(max(share, 0.0), 1.0)
