"""Native environments as a Setting's dataset: one for all tasks, or one for each."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sequoia.config.converter import annotations_of, convert
from sequoia.config.fingerprints.data import is_plain
from sequoia.config.names import resolve_keys
from sequoia.config.setting_options import DEFAULT_NB_TASKS, MOST_ROWS
from sequoia.core.errors import NotApplicable, UsageError
from sequoia.envs.base import EnvFamily, EnvRequest
from sequoia.envs.common_spaces import padding_note, space_of_all
from sequoia.envs.native.checking import check_declarations, inspect_dynamics
from sequoia.envs.native.dynamics import Dynamics, changed, instance_of
from sequoia.envs.native.env import BatchedEnv, NativeEnv
from sequoia.envs.native.sequence import SequenceEnv, joint_task, with_channels
from sequoia.envs.native.tasks import (
    DrawnTasks,
    FixedTasks,
    SmoothTasks,
    StepwiseTasks,
    TaskSource,
    read_task,
)

#: An instance, or a class to make one of.
Entry = Dynamics | type[Dynamics]
#: Each different one adds its cost to every step, and its code to what is compiled.
MOST_ENVIRONMENTS = 32
_INSTEAD_OF_DRIFT = "discrete_task_agnostic_rl switches between them unannounced."


class NativeFamily(EnvFamily):
    """Its tasks are values of the attributes that its dynamics declare."""

    most_test_rows = MOST_ROWS

    def __init__(
        self,
        entries: Sequence[tuple[str, Entry]],
        max_episode_steps: int | None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        is_list: bool = False,
    ) -> None:
        """`entries` has each environment's name too."""
        self.name, self._is_list = ", ".join(name for name, _ in entries), is_list
        self.kwargs = _read_options([each for _, each in entries], kwargs or {}, self.name) or None
        listed = [_made(each, self.kwargs or {}, max_episode_steps) for _, each in entries]
        # By name, so that every order of the tasks shares its compiled code.
        self._members: list[Dynamics] = []
        for each in sorted(listed, key=lambda each: type(each).__name__):
            if not any(_are_same(each, member) for member in self._members):
                check_declarations(each)
                self._members.append(each)
        if len(self._members) > MOST_ENVIRONMENTS:
            raise UsageError(
                f"The dataset lists {len(self._members)} different native environments, and the "
                f"most is {MOST_ENVIRONMENTS}. Make what differs an attribute of one Dynamics."
            )
        #: The member of each entry.
        self._played = [
            next(index for index, member in enumerate(self._members) if _are_same(each, member))
            for each in listed
        ]
        seen = [each.observation_space() for each in listed]
        self.observation_space = space_of_all(
            "observations", [with_channels(s, seen) for s in seen]
        )
        self.action_space = space_of_all("actions", [each.action_space() for each in listed])
        self.max_episode_steps = max(each.max_episode_steps for each in listed)
        samples = not is_list and _has_sampled_tasks(listed[0])
        self.default_nb_tasks = DEFAULT_NB_TASKS if samples else len(listed)

    @property
    def shared_episode_limit(self) -> int | None:
        limits = {each.max_episode_steps for each in self._members}
        return self.max_episode_steps if len(limits) == 1 else None

    def sample_tasks(self, count: int, seed: int) -> list[Any]:
        if self._is_list:
            return [self._dynamics_of(index).default_task() for index in range(count)]
        (dynamics,) = self._members
        if count > 1 and not _has_sampled_tasks(dynamics):
            raise UsageError(
                f"nb_tasks is {count}, but no attribute of {self.name} has a range to be sampled "
                "from. Give one `sampled`, or give a train_task_schedule."
            )
        tasks = dynamics.sample_tasks(count, seed)
        if not _is_users(dynamics):
            return tasks
        return [self.read_task(task, index) for index, task in enumerate(tasks)]

    def read_task(self, given: Any, index: int) -> Any:
        return read_task(given, self._dynamics_of(index), index)

    def check_tasks(self, tasks: list[Mapping[str, Any]], *, smooth: bool) -> None:
        if self._is_list and len(tasks) != len(self._played):
            raise UsageError(
                f"There are {len(tasks)} tasks, but the dataset lists {len(self._played)} "
                "environments."
            )
        if not smooth:
            return
        first, *others = self._members
        if others:
            raise NotApplicable(
                f"Tasks cannot drift from one environment into another. {_INSTEAD_OF_DRIFT}"
            )
        whole = [name for name, each in first.attributes.items() if each.whole]
        if not first.interpolates or any(task[n] != tasks[0][n] for task in tasks for n in whole):
            raise NotApplicable(
                f"The tasks of {self.name} cannot be interpolated, so they cannot drift. "
                f"{_INSTEAD_OF_DRIFT}"
            )

    def inspect(self, request: EnvRequest) -> list[str]:
        notes = []
        for member in filter(_is_users, self._members):
            tasks = enumerate(request.schedule.tasks)
            own = [task for index, task in tasks if self._dynamics_of(index) is member]
            notes += inspect_dynamics(member, own)
        if any(each.action_space() != self.action_space for each in self._members):
            notes.append(padding_note(self.action_space, request.shows_labels))
        return notes

    def make(self, request: EnvRequest) -> NativeEnv:
        options: dict[str, Any] = {
            "num_envs": request.num_envs,
            "seed": request.seed,
            "device": request.device,
            "shows_labels": request.shows_labels,
            "clock": request.clock if request.advances_clock else None,
            "scores": request.scores,
            "reset_every": request.reset_every,
        }
        if len(self._members) == 1:
            return BatchedEnv(self._members[0], _task_source(request), **options)
        pairs = zip(self._played, request.schedule.tasks, strict=True)
        joint = tuple(joint_task(self._members, *pair) for pair in pairs)
        tasks = _task_source(replace(request, schedule=replace(request.schedule, tasks=joint)))
        shared = copy.deepcopy((self.observation_space, self.action_space))
        return SequenceEnv(self._members, *shared, tasks, **options)

    def _dynamics_of(self, task: int) -> Dynamics:
        return self._members[self._played[min(task, len(self._played) - 1)]]


def _task_source(request: EnvRequest) -> TaskSource:
    if request.task_change == "smooth":
        return SmoothTasks(request.schedule, request.clock)
    if request.task_change == "stepwise":
        return StepwiseTasks(request.schedule, request.clock)
    by_row = DrawnTasks if request.task_change == "drawn" else FixedTasks
    return by_row(request.schedule, request.num_envs)


def options_of(entry: Entry) -> dict[str, Any]:
    """Return the type of each field that `dataset_kwargs` can set."""
    kinds = annotations_of(entry if isinstance(entry, type) else type(entry))
    fields = [each for each in dataclasses.fields(entry) if each.init]
    return {each.name: kinds[each.name] for each in fields if each.name != "max_episode_steps"}


def _read_options(entries: list[Entry], given: Mapping[str, Any], name: str) -> dict[str, Any]:
    if not given:
        return {}
    kinds = {key: kind for entry in entries for key, kind in options_of(entry).items()}
    if not kinds:
        raise UsageError(f"{name} takes no dataset_kwargs. Set its attributes in the tasks.")
    known = resolve_keys(given, kinds, "key of dataset_kwargs")
    return {key: convert(key, value, kinds[key]) for key, value in known.items()}


def _made(entry: Entry, options: Mapping[str, Any], limit: int | None) -> Dynamics:
    """Return an instance with those of `options` that it has, and with the episode limit."""
    own = {key: each for key, each in options.items() if key in options_of(entry)}
    if isinstance(entry, type):
        return instance_of(entry, limit, **own)
    if limit not in (None, entry.max_episode_steps):
        own["max_episode_steps"] = limit
    made = changed(entry, **own)
    if own and hasattr(made, "__post_init__"):
        made.__post_init__()
    return made


def _are_same(first: Dynamics, second: Dynamics) -> bool:
    """A dataclass's own `==` overlooks whatever is not a field."""
    ours, theirs = vars(first), vars(second)
    return (
        type(first) is type(second)
        and ours.keys() == theirs.keys()
        and all(
            each is theirs[key] or (is_plain([each, theirs[key]]) and each == theirs[key])
            for key, each in ours.items()
        )
    )


def _has_sampled_tasks(dynamics: Dynamics) -> bool:
    has_generator = type(dynamics).sample_tasks is not Dynamics.sample_tasks
    return has_generator or any(each.sampled for each in dynamics.attributes.values())


def _is_users(dynamics: Dynamics) -> bool:
    return not type(dynamics).__module__.startswith("sequoia.")
