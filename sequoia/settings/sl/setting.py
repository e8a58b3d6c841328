"""The base of the supervised Settings: their options, resolved into data and tasks."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Self

from gymnasium import spaces

from sequoia.capture.choice import check_backend
from sequoia.config.fingerprints import component_digests
from sequoia.config.names import resolve_name
from sequoia.config.setting_options import (
    DEFAULT_BLUR,
    DEFAULT_NB_TASKS,
    MOST_TASKS,
    SLSettingOptions,
)
from sequoia.config.values import check_range
from sequoia.core import batches
from sequoia.core.devices import resolve_device
from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed
from sequoia.envs.supervised.data import Data, own_data, published_data
from sequoia.envs.supervised.published import PUBLISHED
from sequoia.envs.supervised.tasks import Tasks
from sequoia.envs.tasks import TaskSchedule
from sequoia.results import Results
from sequoia.results.fingerprints import PYTHON, Fingerprints
from sequoia.results.records import tested_after
from sequoia.settings.base import Setting
from sequoia.settings.loop import Phase, Run
from sequoia.settings.measurements import check_eval_every
from sequoia.settings.monitor import Monitor
from sequoia.settings.orders import SHUFFLED, order_of, read_order
from sequoia.settings.plan import Plan, batch_size_of, check_fit, config_of, plan_run
from sequoia.settings.progress import with_notebook_progress
from sequoia.settings.sl.scenario import SLScenario

# The order of the whole stream is drawn beforehand, at 8 bytes a step.
_MOST_STEPS = 2**27


class SLSetting(SLSettingOptions, Setting):
    """An immutable supervised Setting. Options that were left unset stay None."""

    Observations = batches.Observations
    Actions = batches.Actions
    Rewards = batches.Rewards
    _renumbers_classes: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not hasattr(self, "assumptions"):
            raise UsageError(f"{self.name} is abstract. Choose one such as IncrementalSLSetting.")
        if isinstance(self.data_dir, os.PathLike):
            object.__setattr__(self, "data_dir", os.fspath(self.data_dir))
        super().__post_init__()
        if isinstance(self.dataset, str):
            object.__setattr__(self, "dataset", resolve_name(self.dataset, PUBLISHED, "dataset"))
        elif not (isinstance(self.dataset, tuple | list) and len(self.dataset) == 2):
            raise UsageError(
                f"dataset is one of {', '.join(PUBLISHED)}, or a (train, test) pair of torch "
                f"Datasets; not {shown(self.dataset)}."
            )
        object.__setattr__(self, "class_order", read_order("class_order", self.class_order))
        check_backend(self.backend, resolve_device(self.device))
        is_blurred = self.assumptions.task_change == "smooth"
        if is_blurred and self.epochs_per_task > 1:
            raise UsageError(f"{self.name} is one pass, so epochs_per_task must be 1.")
        if self.blur and not is_blurred:
            raise UsageError(f"blur is for continual_sl, and {self.name} has sharp boundaries.")
        self.tasks.sizes(self.data.test, "test")
        total = self.schedule.total_steps
        check_range("The examples of all tasks * epochs_per_task", total, at_most=_MOST_STEPS)
        check_eval_every(self.eval_every, total)

    def apply(self, method: Method, *, monitors: Iterable[Monitor] = ()) -> Results:
        """Train and test `method`, and return what was measured.

        Each of `monitors` hears of the run's progress.
        """
        scenario = SLScenario(plan_run(self, method), method)
        return Run(scenario, method, with_notebook_progress(list(monitors))).execute()

    @cached_property
    def data(self) -> Data:
        """The training and test examples, as tensors."""
        is_named = isinstance(self.dataset, str)
        return published_data(self.dataset, self.data_dir) if is_named else own_data(self.dataset)

    @cached_property
    def tasks(self) -> Tasks:
        """Each task's classes and permutation."""
        count, order = self.data.nb_classes, self.class_order
        if order in (None, SHUFFLED):
            order = order_of(order, count, self.seed)
        elif len({*order} & {*range(count)}) != len(order) or len(order) < 2:
            raise UsageError(
                f"class_order must list two or more of the classes 0 to {count - 1}, each once, "
                f"and is {shown(list(order))}."
            )
        if self.task_kind == "split":
            return Tasks(self._split(list(order)), count, renumbers=self._renumbers_classes)
        if self.increment is not None:
            raise UsageError("increment is for split tasks. Permuted ones each have all classes.")
        classes = [sorted(order)] * (self.nb_tasks or DEFAULT_NB_TASKS)
        seed = derive_seed(self.seed, "tasks")
        return Tasks(classes, count, seed, renumbers=self._renumbers_classes)

    @cached_property
    def schedule(self) -> TaskSchedule:
        """The tasks, and the step at which each starts. A step is one example."""
        sizes = self.tasks.sizes(self.data.train, "training")
        *starts, total = accumulate((self.epochs_per_task * each for each in sizes), initial=0)
        return TaskSchedule(tuple(self.tasks.described()), tuple(starts), total)

    def _split(self, order: list[int]) -> list[list[int]]:
        count, tasks, each = len(order), self.nb_tasks, self.increment
        if tasks is None and each is None:
            fitting = [x for x in range(2, DEFAULT_NB_TASKS + 1) if count % x == 0 and count > x]
            if not fitting:
                raise UsageError(
                    f"The {count} classes make no 2 to {DEFAULT_NB_TASKS} equal tasks of two "
                    "classes or more. Give nb_tasks, increment or both."
                )
            tasks = max(fitting)
        if not (tasks and each) and count % (given := tasks or each or 1):
            raise UsageError(
                f"{'nb_tasks' if tasks else 'increment'} is {given}, which does not divide the "
                f"{count} classes. Give both nb_tasks and increment to use the first classes."
            )
        each = each or count // (tasks or 1)
        tasks = tasks or count // each
        check_range("nb_tasks * increment", tasks * each, at_most=count)
        check_range("The number of tasks", tasks, at_most=MOST_TASKS)
        if each == 1 and (self._renumbers_classes or self.assumptions.labels_in_testing):
            raise UsageError(f"With one class a task, {self.name} would give every answer away.")
        return [order[start : start + each] for start in range(0, tasks * each, each)]

    def _plan(self, method: Method) -> Plan[Self]:
        for component in method.components():
            component.adopt_presets(getattr(method, "_strategy_defaults", {}))
        data, schedule, device = self.data, self.schedule, resolve_device(self.device)
        check_fit(self, method, data.name, data.space, spaces.Discrete(self.tasks.nb_actions))
        count, every = len(schedule.tasks), self.full_test_every or 1
        phases = [Phase(None, 0, schedule.total_steps, schedule.total_steps, 0)]
        if self.assumptions.fits_each_task:
            phases = [
                Phase(task, start, start + span, span, 0, tested_after(task, count, count, every))
                for task, (start, span) in enumerate(
                    zip(schedule.starts, schedule.spans, strict=True)
                )
            ]
        blur = DEFAULT_BLUR if self.blur is None else self.blur
        resolved: dict[str, Any] = {
            "dataset": data.name,
            # The data's digest says what it was, wherever it lay.
            "data_dir": None,
            "nb_tasks": count,
            "increment": len(self.tasks.classes[0]) if self.task_kind == "split" else None,
            "blur": blur if self.assumptions.task_change == "smooth" else None,
            "full_test_every": every if every > 1 else None,
            "batch_size": batch_size_of(self, method),
            "device": str(device),
        }
        digests = component_digests(method.components())
        return Plan(
            setting=self,
            device=device,
            batch_size=resolved["batch_size"],
            phases=tuple(phases),
            config=config_of(self, resolved, method),
            fingerprints=Fingerprints(
                python=PYTHON, inputs={"dataset": data.digest}, method=digests
            ),
            environment=data.name,
            max_episode_steps=1,
        )
