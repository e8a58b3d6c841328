"""The one train and test loop, which every RL Setting uses."""

import copy
import math
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from sequoia.core.capture import Capturer, is_recording
from sequoia.core.devices import describe_hardware, describe_versions
from sequoia.core.errors import RunError, UsageError, shown
from sequoia.core.method import Method
from sequoia.core.options import as_json
from sequoia.core.seeding import derive_seed, seeded_globals
from sequoia.envs import EnvDataset, GymDataLoader
from sequoia.envs.budget import StepBudget
from sequoia.envs.family import EnvRequest
from sequoia.envs.scores import TrainingCurves
from sequoia.envs.task_sources import TaskClock
from sequoia.results import Results, TrainingCurve
from sequoia.settings.monitor import Monitor
from sequoia.settings.rl.evaluation import PeriodicScores, evaluate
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
        self._curves = TrainingCurves(
            plan.setting.schedule,
            self._clock,
            stepwise=plan.setting.assumptions.task_change == "stepwise",
        )
        self._train_budget = StepBudget(
            "training", granted=0, before_spend=self._test_if_due, on_spend=self._report_steps
        )
        self._valid_budget = StepBudget("validation", granted=0)
        self._test_returns: list[list[list[float]]] = []
        self._periodic = PeriodicScores(plan.setting.eval_every)
        self._dormant_shares: list[Any] = []
        self._phase = plan.phases[0]
        self._test_steps = 0
        self._log_lines: list[dict[str, Any]] = []

    def execute(self) -> Results:
        """Test the untrained Method, then train and test it phase by phase."""
        seed = derive_seed(self._setting.seed, "globals")
        with seeded_globals(seed, self._plan.device), ExitStack() as open_envs:
            self._open_envs(open_envs)
            self._method.configure(self._view())
            for monitor in self._monitors:
                monitor.on_start(self._plan.train_steps)
            self._test_returns.append(self._test())
            for phase in self._plan.phases:
                self._phase = phase
                self._fit(phase)
                self._test_after_fit()
        return self._results()

    def _open_envs(self, open_envs: ExitStack) -> None:
        setting, family = self._setting, self._setting.family
        training = self._request("train", setting.assumptions.labels_in_training)
        self._train = family.make(replace(training, advances_clock=True, scores=self._curves))
        open_envs.callback(self._train.close)
        # Few Methods validate, so that gets no worker processes.
        self._valid = family.make(
            replace(self._request("valid", training.shows_labels), num_workers=0)
        )
        open_envs.callback(self._valid.close)
        self._train_env = GymDataLoader(EnvDataset(self._train, self._train_budget))
        self._valid_env = GymDataLoader(EnvDataset(self._valid, self._valid_budget))

    def _fit(self, phase: Phase) -> None:
        self._announce_training()
        self._clock.enter(phase.start, phase.end)
        self._capturer.phase += 1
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

    def _test_if_due(self, steps: int) -> None:
        """Test before `steps` steps that would pass a point of the `eval_every` grid."""
        reached = self._phase.start + self._train_budget.spent + steps
        if self._periodic.is_due(before=reached):
            self._periodic.fill(self._test(), before=reached)
            self._announce_training()

    def _test_after_fit(self) -> None:
        self._test_returns.append(self._test())
        self._periodic.fill(self._test_returns[-1], before=self._phase.end + 1)
        with seeded_globals(0, self._plan.device), torch.no_grad():
            share = self._method.dormant_share(self._train.observe())
        if share is not None and not 0 <= (share := float(share)) <= 1:
            raise UsageError(f"dormant_share must be from 0 to 1, or None, not {share}.")
        self._dormant_shares.append(share)

    def _test(self) -> list[list[float]]:
        self._announce("Testing")
        setting = self._setting
        request = self._request("test", setting.assumptions.labels_in_testing)
        returns, steps = evaluate(
            self._method, setting.family, request, setting.test_episodes_per_task
        )
        self._test_steps += steps
        return returns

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
            current = self._setting.schedule.task_at(int(self._clock.steps))
            task = f", in task {current}" if self._is_ordered else ""
            raise RunError(
                f"Training diverged at step {steps:,}{task} (line {len(self._log_lines)} of the "
                f"log): {', '.join(f'{name} is {value}' for name, value in broken.items())}."
            )

    def _raise_if_faulty(self) -> None:
        self._train_env.dataset.raise_if_faulty()
        self._valid_env.dataset.raise_if_faulty()

    def _request(self, stream: str, shows_labels: bool) -> EnvRequest:
        setting = self._setting
        return EnvRequest(
            schedule=setting.schedule,
            task_change=setting.assumptions.task_change,
            num_envs=self._plan.batch_size,
            seed=derive_seed(setting.seed, stream),
            device=self._plan.device,
            shows_labels=shows_labels,
            clock=self._clock,
            num_workers=setting.num_workers,
            timeout=setting.env_timeout,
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
            max_episode_steps=setting.family.max_episode_steps,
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
            environment=self._setting.family.name,
            test_returns=self._test_returns,
            training_curves=[
                TrainingCurve(*self._curves.of_task(task)) for task in range(len(schedule.tasks))
            ],
            tasks=as_json(schedule.tasks),
            task_starts=list(schedule.starts) if self._is_ordered else None,
            task_change=self._setting.assumptions.task_change,
            benchmark=self._plan.benchmark,
            periodic_steps=self._periodic.steps,
            periodic_scores=self._periodic.scores,
            dormant_shares=None if None in self._dormant_shares else self._dormant_shares,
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

    def _announce_training(self) -> None:
        task = self._phase.task
        self._announce("Training" if task is None else f"Training task {task}")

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
