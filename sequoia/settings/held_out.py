"""`test_tasks`: tasks that are tested and never trained.

They get a family of their own, so training's environments and spaces know nothing of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from sequoia.config.options import as_json
from sequoia.config.setting_options import MOST_TASKS
from sequoia.config.values import check_range, means_unset
from sequoia.config.yaml_files import read_yaml
from sequoia.core.errors import NotApplicable, UsageError, shown
from sequoia.envs.base import EnvFamily
from sequoia.envs.native.dynamics import Dynamics
from sequoia.envs.registry import read_dataset
from sequoia.envs.tasks import TaskSchedule

#: The key under which a held-out task names an environment of its own.
DATASET = "dataset"
#: What comes before a message of their family's, which has its own numbers for the tasks.
JOINT_NUMBERS = "Counting test_tasks first, and then the trained tasks"


@dataclass(frozen=True)
class HeldOut:
    """Held-out tasks, ready to be played."""

    #: Each as it was read, with its `dataset` if it gave one.
    tasks: tuple[Any, ...]
    #: These two have the trained tasks too, after the held-out ones, and so share their spaces.
    family: EnvFamily
    schedule: TaskSchedule


def read_test_tasks(given: Any) -> list[Any] | None:
    """Return a list of tasks, whose attributes are yet to be read; None if it is unset."""
    if isinstance(given, str) and not means_unset(given):
        given = read_yaml(given, "test_tasks")
    if means_unset(given):
        return None
    if not isinstance(given, list | tuple):
        raise UsageError(
            f"test_tasks must be a list of tasks, as in '[{{length: 2}}]', not {shown(given)}."
        )
    check_range("The number of test_tasks", len(given), at_most=MOST_TASKS)
    with _prefixing("In test_tasks"):
        return [_with_dataset_read(each) for each in given]


def datasets_in(tasks: Sequence[Any]) -> list[Any]:
    """List the environments that held-out tasks name."""
    return [task[DATASET] for task in tasks if _names_dataset(task)]


def hold_out(
    given: Sequence[Any],
    dataset: Any,
    trained: Sequence[Any],
    training: EnvFamily,
    family_of: Callable[[Any], EnvFamily],
    drift: Sequence[int] = (),
) -> HeldOut:
    """Read the tasks, and refuse any that training meets or that needs wider spaces than it has.

    `training` serves the `trained` tasks of `dataset`, and `family_of` makes another's family.
    `drift` has the numbers of the tasks that training drifts through, if it does.
    """
    listed = list(dataset) if isinstance(dataset, tuple) else [dataset] * len(trained)
    entries = [_entry_of(task, index, listed) for index, task in enumerate(given)] + listed
    count, is_list = len(given), isinstance(dataset, tuple) or bool(datasets_in(given))
    with _prefixing("In test_tasks"):
        family = family_of(tuple(entries) if is_list else dataset)
        own = [family.read_task(_without_dataset(task), at) for at, task in enumerate(given)]
    with _prefixing(JOINT_NUMBERS):
        if is_list:
            # Beside one of Gymnasium's, a native environment is Gymnasium's too.
            trained = [family.read_task(task, at) for at, task in enumerate(trained, count)]
        tasks = [*own, *trained]
        family = family.with_tasks(tasks, "announced")
    _check_spaces(family, training)
    # A function has no value to compare, and two of them may share a name.
    values = [task if callable(task) else as_json(task) for task in family.with_defaults(tasks)]
    points = list(zip(entries, values, strict=True))
    _check_untrained(points[:count], points[count:], drift)
    read = [
        {DATASET: task[DATASET], **each} if _names_dataset(task) else each
        for task, each in zip(given, own, strict=True)
    ]
    schedule = TaskSchedule(tuple(tasks), tuple(range(len(tasks))), len(tasks))
    return HeldOut(tuple(read), family, schedule)


@contextmanager
def _prefixing(words: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{words}: {error}") from None


def _names_dataset(task: Any) -> bool:
    return isinstance(task, Mapping) and DATASET in task


def _without_dataset(task: Any) -> Any:
    return {key: task[key] for key in task if key != DATASET} if _names_dataset(task) else task


def _with_dataset_read(task: Any) -> Any:
    """An id or a `Dynamics` stands for that environment, unchanged."""
    if isinstance(task, Dynamics) or (isinstance(task, str) and not means_unset(task)):
        task = {DATASET: task}
    if not _names_dataset(task):
        return task
    if isinstance(entry := read_dataset(task[DATASET]), tuple):
        raise UsageError(f"A task has one dataset, not {shown(task[DATASET])}.")
    return {**task, DATASET: entry}


def _entry_of(task: Any, index: int, listed: list[Any]) -> Any:
    if _names_dataset(task):
        return task[DATASET]
    if any(each != listed[0] for each in listed):
        raise UsageError(
            f"The dataset lists several environments, so task {index} of test_tasks must name its "
            f"own, as in {{{DATASET}: {as_json(listed[0])}, ...}}."
        )
    return listed[0]


def _check_spaces(joint: EnvFamily, training: EnvFamily) -> None:
    def layout(space: spaces.Space) -> Any:
        # The bounds of a Box are left out: an observation beyond them is still one to act on.
        return space.shape, space.dtype, spaces.flatdim(space)

    for kind, needed, own, fits in (
        ("observations", joint.observation_space, training.observation_space, layout),
        ("actions", joint.action_space, training.action_space, lambda space: space),
    ):
        if fits(needed) != fits(own):
            raise UsageError(
                f"test_tasks need {kind} in {needed}, and the trained tasks have them in {own}. "
                "A Method is told nothing of held-out tasks, so they must fit the trained tasks' "
                "spaces."
            )


def _check_untrained(held_out: list[Any], trained: list[Any], drift: Sequence[int]) -> None:
    """Each task comes as its environment and its attributes."""
    legs = dict.fromkeys(pairwise(drift))
    for index, (entry, task) in enumerate(held_out):
        if (entry, task) in trained:
            raise UsageError(
                f"Task {index} of test_tasks is the same as task {trained.index((entry, task))}, "
                "which is trained. Leave it out of one of them; test_tasks=[] holds out none."
            )
        for start, end in legs if entry == trained[0][0] else ():
            if _is_between(task, trained[start][1], trained[end][1]):
                raise NotApplicable(
                    f"Training would drift through task {index} of test_tasks, on its way from "
                    f"task {start} to task {end}. Hold out a task that lies off that way, or "
                    "choose a Setting whose tasks switch."
                )


def _is_between(*tasks: Any) -> bool:
    """Tell whether the first task lies on the line from the second to the third."""
    try:
        names = [name for name in tasks[0] if any(x[name] != tasks[0][name] for x in tasks)]
        rows = [np.hstack([np.ravel(task[name]) for name in names]) for task in tasks]
        point, start, end = np.array(rows, dtype=float)
    except (LookupError, TypeError, ValueError):
        return False  # A function, or a value that is no number and so does not drift.
    way = end - start
    share = np.clip((point - start) @ way / (way @ way or 1), 0, 1)
    return bool(np.allclose(point, start + share * way, rtol=1e-6, atol=0))
