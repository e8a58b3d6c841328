"""Continual-learning metrics, as pure functions of stored scores.

`matrix[i][j]` is the score on task j after `fit` call i.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

Matrix = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Undefined:
    """Stands for a metric that a run cannot define."""

    reason: str


def final_performance(matrix: Matrix) -> float:
    """The mean of the last row."""
    return fmean(matrix[-1])


def online_performance(task_means: Sequence[float | None]) -> float | Undefined:
    """The mean over tasks of each task's mean training return."""
    known = [mean for mean in task_means if mean is not None]
    if len(known) < len(task_means):
        return Undefined(f"no training episode lay within task {task_means.index(None)}")
    return fmean(known)


def forgetting(matrix: Matrix) -> float | Undefined:
    """Continual World's: the mean over all tasks of the fall since each was trained."""
    return _lacks_task_rows(matrix) or fmean(
        matrix[task][task] - matrix[-1][task] for task in range(len(matrix))
    )


def backward_transfer(matrix: Matrix) -> float | Undefined:
    """The mean over all tasks but the last of the rise since each was trained."""
    return _lacks_task_rows(matrix) or fmean(
        matrix[-1][task] - matrix[task][task] for task in range(len(matrix) - 1)
    )


def zero_shot_forward_transfer(matrix: Matrix, initial: Sequence[float]) -> float | Undefined:
    """The mean over all tasks but the first of the rise before each was trained."""
    return _lacks_task_rows(matrix) or fmean(
        matrix[task - 1][task] - initial[task] for task in range(1, len(matrix))
    )


def _lacks_task_rows(matrix: Matrix) -> Undefined | None:
    if len(matrix[0]) == 1:
        return Undefined("there is only one task")
    if len(matrix) < len(matrix[0]):
        return Undefined("this Setting does not test between tasks")
    return None
