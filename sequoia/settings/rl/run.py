"""The one train and test loop, which every RL Setting uses."""

import copy
import math
import time
from typing import Any

from sequoia.core.capture import Capturer, is_recording
from sequoia.core.devices import describe_hardware, describe_versions
from sequoia.core.errors import RunError, UsageError, shown
from sequoia.core.method import Method
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs import EnvDataset, GymDataLoader
from sequoia.envs.batched import BatchedEnv
from sequoia.envs.budget import StepBudget
from sequoia.envs.scores import TrainingCurves
from sequoia.envs.task_sources import DrawnTasks, SmoothTasks, StepwiseTasks, TaskClock, TaskSource
from sequoia.results import Results, TrainingCurve
from sequoia.settings.monitor import Monitor
from sequoia.settings.rl.evaluation import evaluate
from sequoia.settings.rl.plan import Phase, Plan
from sequoia.settings.view import SettingView


class Run:
    """Owns the environments, the task clock, the budgets and the scores of one `apply`.

    Every `fit` gets the same two environments, so a captured function serves all tasks.
    """

    def __init__(self, plan: Plan, method: Method, monitors: list[Monitor]) -> None:
        self._started = time.perf_counter()
        self._plan, self._setting, self._method = plan, plan.setting, method
        self._monitors = monitors
        self._capturer = Capturer(
            plan.setting.backend, plan.device, plan.train_steps // plan.batch_size
        )
        self._capturer.compile_listeners += [monitor.on_compile for monitor in monitors]
        self._clock = TaskClock()
        self._curves = TrainingCurves(plan.setting.schedule, self._clock)
        self._train_budget = StepBudget("training", granted=0, on_spend=self._report_steps)
        self._valid_budget = StepBudget("validation", granted=0)
        self._train = self._make_env("train", clock=self._clock, scores=self._curves)
        self._valid = self._make_env("valid")
        self._train_env = GymDataLoader(EnvDataset(self._train, self._train_budget))
        self._valid_env = GymDataLoader(EnvDataset(self._valid, self._valid_budget))
        self._test_returns: list[list[list[float]]] = []
        self._test_steps = 0
        self._log_lines: list[dict[str, Any]] = []

    def execute(self) -> Results:
        """Test the untrained Method, then train and test it phase by phase."""
        with seeded_globals(derive_seed(self._setting.seed, "globals"), self._plan.device):
            self._method.configure(self._view())
            for monitor in self._monitors:
                monitor.on_start(self._plan.train_steps)
            self._test()
            for phase in self._plan.phases:
                self._fit(phase)
                self._test()
        return self._results()

    def _fit(self, phase: Phase) -> None:
        self._announce("Training" if phase.task is None else f"Training task {phase.task}")
        self._clock.enter(phase.start, phase.end)
        self._train.reset()
        self._valid.reset()
        assumptions = self._setting.assumptions
        if assumptions.known_boundaries:
            self._method.on_task_switch(phase.task if assumptions.labels_in_training else None)

        self._train_budget.grant(phase.train_steps)
        self._valid_budget.grant(phase.valid_steps)
        self._method.fit(self._train_env, self._valid_env)
        self._train_budget.grant(0)
        self._valid_budget.grant(0)
        self._raise_if_faulty()

    def _test(self) -> None:
        self._announce("Testing")
        returns, steps = evaluate(self._method, self._setting, self._plan.device)
        self._test_returns.append(returns)
        self._test_steps += steps

    def _log(self, **terms: Any) -> None:
        if is_recording():
            raise UsageError("Call `log` outside the captured function, whose Python runs once.")
        steps = self._train_budget.total_spent
        numbers = {name: _read_term(name, value) for name, value in terms.items()}
        broken = {name: str(each) for name, each in numbers.items() if not math.isfinite(each)}
        line = {"env_steps": steps, "wall_seconds": self._elapsed(), **numbers, **broken}
        self._log_lines.append(line)
        for monitor in self._monitors:
            monitor.on_log(line)
        # A blown-up simulation would be the cause of a broken loss, so it is reported first.
        self._raise_if_faulty()
        if broken:
            task = f", in task {int(self._train.tasks.labels()[0])}" if self._is_ordered else ""
            raise RunError(
                f"Training diverged at step {steps:,}{task} (line {len(self._log_lines)} of the "
                f"log): {', '.join(f'{name} is {value}' for name, value in broken.items())}."
            )

    def _raise_if_faulty(self) -> None:
        self._train_env.dataset.raise_if_faulty()
        self._valid_env.dataset.raise_if_faulty()

    def _make_env(self, stream: str, **keeping: Any) -> BatchedEnv:
        setting, rows = self._setting, self._plan.batch_size
        tasks: TaskSource
        if setting.assumptions.task_change == "smooth":
            tasks = SmoothTasks(setting.schedule, self._clock)
        elif setting.assumptions.task_change == "stepwise":
            tasks = StepwiseTasks(setting.schedule, self._clock)
        else:
            tasks = DrawnTasks(setting.schedule, rows)
        return BatchedEnv(
            setting.dynamics,
            tasks,
            num_envs=rows,
            seed=derive_seed(setting.seed, stream),
            device=self._plan.device,
            shows_labels=setting.assumptions.labels_in_training,
            **keeping,
        )

    def _view(self) -> SettingView:
        setting, assumptions = self._setting, self._setting.assumptions
        shows_tasks = assumptions.known_boundaries or assumptions.labels_in_training
        return SettingView(
            name=setting.name,
            assumptions=assumptions,
            observation_space=copy.deepcopy(self._train.single_observation_space),
            action_space=copy.deepcopy(self._train.single_action_space),
            reward_space=copy.deepcopy(self._train.single_reward_space),
            batch_size=self._plan.batch_size,
            max_episode_steps=setting.dynamics.max_episode_steps,
            nb_tasks=len(setting.schedule.tasks) if shows_tasks else None,
            fit_steps=tuple(phase.train_steps for phase in self._plan.phases),
            device=self._plan.device,
            backend=self._capturer.backend,
            seed=derive_seed(setting.seed, "method"),
            capture=self._capturer,
            log=self._log,
        )

    def _results(self) -> Results:
        schedule = self._setting.schedule
        return Results(
            config=self._plan.config,
            test_returns=self._test_returns,
            training_curves=[
                TrainingCurve(*self._curves.of_task(task)) for task in range(len(schedule.tasks))
            ],
            tasks=[dict(task) for task in schedule.tasks],
            task_starts=list(schedule.starts) if self._is_ordered else None,
            env_steps={
                "train": self._train_budget.total_spent,
                "valid": self._valid_budget.total_spent,
                "test": self._test_steps,
            },
            backend=self._capturer.used,
            versions=describe_versions(),
            hardware=describe_hardware(self._plan.device),
            wall_seconds=self._elapsed(),
            capture_seconds=self._capturer.seconds,
            train_log=self._log_lines,
        )

    @property
    def _is_ordered(self) -> bool:
        return self._setting.assumptions.task_change != "drawn"

    def _elapsed(self) -> float:
        return time.perf_counter() - self._started

    def _announce(self, stage: str) -> None:
        for monitor in self._monitors:
            monitor.on_stage(stage)

    def _report_steps(self, steps: int) -> None:
        for monitor in self._monitors:
            monitor.on_steps(steps, self._capturer.seconds)


def _read_term(name: str, value: Any) -> float:
    if name in ("env_steps", "wall_seconds"):
        raise UsageError(f"The Setting logs {name} itself. Give the term another name.")
    try:
        number = value.item() if hasattr(value, "item") else value
        return number if isinstance(number, int) else float(number)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"The logged {name} must be one number, not {shown(value)}.") from None
