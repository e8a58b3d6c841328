"""The base of the RL Settings: their options, resolved into an environment and its tasks."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

from sequoia.capture.choice import check_backend
from sequoia.config.extras import require_extra
from sequoia.config.setting_options import (
    DEFAULT_DATASET,
    DEFAULT_STEPS_PER_TASK,
    MOST_ROWS,
    MOST_TASKS,
    RLSettingOptions,
)
from sequoia.config.values import LARGEST_INTEGER, check_range, means_unset
from sequoia.core import batches
from sequoia.core.devices import resolve_device
from sequoia.core.errors import UsageError
from sequoia.core.method import Method
from sequoia.core.nested import merged
from sequoia.core.seeding import derive_seed
from sequoia.envs.base import EnvFamily, TaskChange
from sequoia.envs.native.family import NativeFamily
from sequoia.envs.registry import family_of, read_dataset, read_dataset_kwargs
from sequoia.envs.tasks import TaskSchedule, split_schedule
from sequoia.results import Results
from sequoia.results.records import by_number
from sequoia.settings.base import Setting
from sequoia.settings.benchmarks import read_benchmark
from sequoia.settings.held_out import HeldOut, hold_out, read_test_tasks
from sequoia.settings.loop import Run
from sequoia.settings.measurements import check_eval_every
from sequoia.settings.monitor import Monitor
from sequoia.settings.orders import order_of, read_order, reordered
from sequoia.settings.plan import Plan, plan_run
from sequoia.settings.progress import with_notebook_progress
from sequoia.settings.rl.plan import plan_rl
from sequoia.settings.rl.scenario import RLScenario

_MOST_CURVE_CELLS = 10**7


class RLSetting(RLSettingOptions, Setting):
    """An immutable RL Setting. Options that were left unset stay None, so `replace` is safe."""

    Observations = batches.Observations
    Actions = batches.Actions
    Rewards = batches.Rewards

    def __post_init__(self) -> None:
        if not hasattr(self, "assumptions"):
            raise UsageError(f"{self.name} is abstract. Choose one such as ContinualRLSetting.")
        super().__post_init__()
        object.__setattr__(self, "benchmark", read_benchmark(self.benchmark))
        unset = means_unset(self.dataset)
        object.__setattr__(self, "dataset", None if unset else read_dataset(self.dataset))
        if self._has_the_benchmarks_dataset:
            for extra in self.benchmark.extras:
                require_extra(extra, f"The benchmark {self.benchmark.name}")
        check_backend(self.backend, resolve_device(self.device))
        object.__setattr__(self, "dataset_kwargs", read_dataset_kwargs(self.dataset_kwargs))
        if self.dataset_kwargs is not None:
            object.__setattr__(self, "dataset_kwargs", self.resolved_dataset_kwargs)
        # Read now, so that mistakes show at once and later edits to the caller's schedule do not.
        object.__setattr__(self, "train_task_schedule", self._read_schedule())
        object.__setattr__(self, "task_order", read_order("task_order", self.task_order))
        _ = self.family
        object.__setattr__(self, "test_tasks", read_test_tasks(self.test_tasks))
        if self.held_out and self.test_tasks:
            object.__setattr__(self, "test_tasks", self.resolved_test_tasks)
        for name, tasks in (
            ("nb_tasks", self.schedule.tasks),
            ("The number of test_tasks", self.resolved_test_tasks),
        ):
            test_rows = len(tasks) * self.test_episodes_per_task
            check_range(f"{name} * test_episodes_per_task", test_rows, at_most=MOST_ROWS)
        check_eval_every(self.eval_every, self.schedule.total_steps)
        if self.reset_every is not None:
            self._check_reset_every(self.reset_every)

    def apply(self, method: Method, *, monitors: Iterable[Monitor] = ()) -> Results:
        """Train and test `method`, and return what was measured.

        Each of `monitors` hears of the run's progress.
        """
        scenario = RLScenario(plan_run(self, method), method)
        return Run(scenario, method, with_notebook_progress(list(monitors))).execute()

    @property
    def resolved_dataset(self) -> Any:
        """The dataset that was given, or else the benchmark's or the default."""
        if self._has_the_benchmarks_dataset:
            return self.benchmark.first_environments(self.nb_tasks)
        return self.dataset or DEFAULT_DATASET

    @property
    def resolved_dataset_kwargs(self) -> dict[str, Any] | None:
        """The constructor's arguments: those that were given, laid over the benchmark's."""
        return self._environment.kwargs

    @cached_property
    def family(self) -> EnvFamily:
        """The environment of all tasks, with this Setting's episode limit."""
        change: TaskChange = "announced" if self.assumptions.known_boundaries else "hidden"
        if self.assumptions.task_change == "smooth":
            change = "smooth"
        environment, dataset = self._environment, self.resolved_dataset
        if self.task_order and isinstance(dataset, tuple) and len(dataset) == len(self.order):
            in_order = tuple(dataset[task] for task in self.order)
            environment = self._family_of(in_order, self._given_episode_limit)
            # Every order goes by one name, so that shuffled seeds share a folder and a board.
            environment.name = self._environment.name
        return environment.with_tasks(list(self.schedule.tasks), change)

    @cached_property
    def order(self) -> list[int]:
        """The number of the task in each place of the schedule. A task's label is its place."""
        return order_of(self.task_order, len(self.schedule.tasks), self.seed)

    @property
    def listed_tasks(self) -> list[Any]:
        """The tasks by their numbers, whatever their order."""
        return by_number(self.schedule.tasks, self.order)

    @cached_property
    def held_out(self) -> HeldOut | None:
        """The tasks that are only tested: those that were given, or else the benchmark's."""
        given = self.test_tasks
        if given is None and self._has_the_benchmarks_dataset:
            given = self.benchmark.test_tasks
        if not given:
            return None
        family_of = partial(self._family_of, limit=self.family.shared_episode_limit)
        drifts = self.assumptions.task_change == "smooth"
        drift = self.order * self.schedule.cycles if drifts else ()
        dataset = self.resolved_dataset
        return hold_out(given, dataset, self.listed_tasks, self.family, family_of, drift)

    @property
    def resolved_test_tasks(self) -> list[Any]:
        """The held-out tasks, as they were read."""
        return list(self.held_out.tasks) if self.held_out else []

    @cached_property
    def schedule(self) -> TaskSchedule:
        """The tasks, sampled or given, in their order, and the step at which each stage starts."""
        listed = self._listed_schedule()
        return reordered(listed, order_of(self.task_order, len(listed.tasks), self.seed))

    def _plan(self, method: Method) -> "Plan[RLSetting]":
        return plan_rl(self, method)

    def _listed_schedule(self) -> TaskSchedule:
        if self.train_task_schedule is None and self._has_the_benchmarks_dataset:
            tasks, starts = self.benchmark.first_tasks(self.nb_tasks), None
        elif self.train_task_schedule is None:
            environment, benchmark = self._environment, self.benchmark
            default = len(benchmark.tasks) if benchmark else environment.default_nb_tasks
            count, starts = self.nb_tasks or default, None
            tasks = environment.sample_tasks(count, derive_seed(self.seed, "tasks"))
        else:
            tasks, starts = split_schedule(self.train_task_schedule)
            check_range("The number of tasks", len(tasks), at_most=MOST_TASKS)
        if self.nb_tasks not in (None, len(tasks)):
            raise UsageError(
                f"nb_tasks is {self.nb_tasks}, but train_task_schedule has {len(tasks)} tasks."
            )

        spacing = math.ceil(starts[-1] / (len(starts) - 1)) if starts and starts[1:] else None
        usual = self.benchmark.train_steps_per_task if self.benchmark else DEFAULT_STEPS_PER_TASK
        steps_per_task = self.train_steps_per_task or spacing or usual
        cycles = self.cycles or (self.benchmark.cycles if self.benchmark else 1)
        check_range("nb_tasks * cycles", len(tasks) * cycles, at_most=MOST_TASKS)
        cycle_steps = steps_per_task * len(tasks)
        budget = f"nb_tasks * train_steps_per_task{' * cycles' * (cycles > 1)}"
        check_range(budget, cycle_steps * cycles, at_most=LARGEST_INTEGER)
        starts = starts or list(range(0, cycle_steps, steps_per_task))
        if starts[-1] >= cycle_steps:
            raise UsageError(
                f"train_task_schedule starts a task at step {starts[-1]:,}, but "
                f"{'a cycle' if cycles > 1 else 'training'} ends at {cycle_steps:,} "
                f"({len(tasks)} tasks * train_steps_per_task {steps_per_task:,})."
            )
        stages = [cycle * cycle_steps + start for cycle in range(cycles) for start in starts]
        return TaskSchedule(tuple(tasks), tuple(stages), cycle_steps * cycles)

    @cached_property
    def _environment(self) -> EnvFamily:
        """The family as it is before it has tasks. It reads and samples them."""
        return self._family_of(self.resolved_dataset, self._given_episode_limit)

    def _family_of(self, dataset: Any, limit: int | None) -> EnvFamily:
        benchmark = self.benchmark if self._has_the_benchmarks_dataset else None
        score = self.score or (benchmark.score if benchmark else "return")
        kwargs = merged((benchmark and benchmark.dataset_kwargs) or {}, self.dataset_kwargs or {})
        return family_of(dataset, limit, score, kwargs)

    @property
    def _given_episode_limit(self) -> int | None:
        if self.max_episode_steps is None and self._has_the_benchmarks_dataset:
            return self.benchmark.max_episode_steps
        return self.max_episode_steps

    @property
    def _has_the_benchmarks_dataset(self) -> bool:
        if self.benchmark is None:
            return False
        shortened = self.benchmark.first_environments(self.nb_tasks)
        return self.dataset in (None, self.benchmark.dataset, shortened)

    def _read_schedule(self) -> Any:
        if means_unset(self.train_task_schedule):
            return None
        tasks, starts = split_schedule(self.train_task_schedule)
        try:
            tasks = [self._environment.read_task(task, i) for i, task in enumerate(tasks)]
        except UsageError as error:
            if self.dataset is not None or self.benchmark is not None:
                raise
            raise UsageError(f"{error} No dataset is given, so it is {DEFAULT_DATASET}.") from None
        return tasks if starts is None else dict(zip(starts, tasks, strict=True))

    def _check_reset_every(self, steps: int) -> None:
        schedule = self.schedule
        if not isinstance(self.family, NativeFamily):
            raise UsageError(f"reset_every needs a native environment, unlike {self.family.name}.")
        if odd := [span for span in schedule.spans if span % steps]:
            raise UsageError(f"reset_every is {steps:,}, which does not divide {odd[0]:,} steps.")
        cells = schedule.total_steps // steps * len(schedule.tasks)
        check_range("nb_tasks * all steps / reset_every", cells, at_most=_MOST_CURVE_CELLS)
