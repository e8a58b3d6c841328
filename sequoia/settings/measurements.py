"""What a run has measured so far."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from sequoia.config.options import as_json
from sequoia.config.setting_options import MOST_PERIODIC_TESTS
from sequoia.core.devices import describe_hardware
from sequoia.core.errors import UsageError, shown
from sequoia.results import Results
from sequoia.results.records import mean_scores

if TYPE_CHECKING:
    from sequoia.settings.loop import Scenario
    from sequoia.settings.plan import Plan


def check_eval_every(steps: int | None, total: int) -> None:
    """Refuse a grid of periodic tests that has no point in `total` steps, or too many."""
    if steps is not None and steps > total:
        raise UsageError(f"eval_every is {steps:,}, but training ends at {total:,} steps.")
    if steps is not None and total // steps > MOST_PERIODIC_TESTS:
        raise UsageError(
            f"eval_every is {steps:,}, which makes {total // steps:,} tests in {total:,} "
            f"steps. The most is {MOST_PERIODIC_TESTS:,}."
        )


class PeriodicScores:
    """Each task's mean test return at the multiples of `every` steps of the task schedule."""

    def __init__(self, every: int | None) -> None:
        self._every = every
        self.steps: list[int] = []
        self.scores: list[list[float]] = []

    def is_due(self, *, before: int) -> bool:
        """Tell whether a point before the given step still lacks its scores."""
        return self._every is not None and self._every * (len(self.steps) + 1) < before

    def fill(self, returns: list[list[float]], *, before: int) -> None:
        """Let one test stand for all such points, between which nothing was learned."""
        while self._every is not None and self.is_due(before=before):
            self.steps.append(self._every * (len(self.steps) + 1))
            self.scores.append([fmean(task) for task in returns])


class Measurements:
    """The tests, the log and the time. The training curves are the environment's."""

    def __init__(self, eval_every: int | None) -> None:
        self._started = time.perf_counter()
        #: Each episode's return, untrained and after each `fit`. An untested task has none.
        self.test_returns: list[list[list[float]]] = []
        self.periodic = PeriodicScores(eval_every)
        #: Every test, periodic or not: the training steps before it, and its mean returns.
        self.tests: list[tuple[int, list[float | None]]] = []
        self.test_steps = 0
        self.dormant_shares: list[Any] = []
        self.notes: list[str] = []
        self.log: list[dict[str, Any]] = []
        #: The terms of the log that diagnostics have added.
        self.diagnostics: list[str] = []
        self.costs: dict[str, int | None] = {}

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Leave a stretch of time out of `seconds`."""
        before = time.perf_counter()
        yield
        self._started += time.perf_counter() - before

    def add_test(self, env_steps: int, returns: list[list[float]], steps: int) -> None:
        self.tests.append((env_steps, mean_scores(returns)))
        self.test_steps += steps

    def add_line(self, env_steps: int, terms: dict[str, Any]) -> dict[str, str]:
        """Add a line to the log. Return its terms that are not finite, which it holds as text."""
        numbers = {name: _read_term(name, value) for name, value in terms.items()}
        broken = {name: str(each) for name, each in numbers.items() if not math.isfinite(each)}
        self.log.append({"env_steps": env_steps, "wall_seconds": self.seconds, **numbers, **broken})
        return broken

    def add_diagnostics(self, terms: dict[str, Any]) -> None:
        """Add to the latest line. A term that is not finite is left out, and stops no run."""
        line = self.log[-1]
        for name, value in terms.items():
            number = _read_term(name, value)
            if name in line:
                raise UsageError(f"The Method logs {name} itself, so no diagnostic may.")
            if math.isfinite(number):
                line[name] = number
                self.diagnostics += [name] * (name not in self.diagnostics)

    def state_dict(self) -> dict[str, Any]:
        """Return all but the log. Long lists become tensors, which load far faster."""
        return {
            "seconds": self.seconds,
            "test_returns": _packed_returns(self.test_returns),
            "periodic_steps": list(self.periodic.steps),
            "periodic_scores": torch.tensor(self.periodic.scores, dtype=torch.float64),
            "tested_at": [steps for steps, _ in self.tests],
            "test_scores": _packed([each for _, each in self.tests]),
            "test_steps": self.test_steps,
            "dormant_shares": list(self.dormant_shares),
            "notes": list(self.notes),
            "diagnostics": list(self.diagnostics),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._started -= state["seconds"]
        self.test_returns = [
            [[] if math.isnan(task[0]) else task for task in test]
            for test in state["test_returns"].tolist()
        ]
        self.periodic.steps = list(state["periodic_steps"])
        self.periodic.scores = state["periodic_scores"].tolist()
        self.tests = list(zip(state["tested_at"], _unpacked(state["test_scores"]), strict=True))
        self.test_steps = state["test_steps"]
        self.dormant_shares, self.notes = list(state["dormant_shares"]), list(state["notes"])
        self.diagnostics = list(state.get("diagnostics", []))


def results_of(plan: Plan[Any], scenario: Scenario, measured: Measurements, **own: Any) -> Results:
    """Return a finished run's Results. `own` has the fields that its kind of Setting fills in."""
    schedule, shares = plan.setting.schedule, measured.dormant_shares
    count, budgets = len(schedule.tasks), (scenario.train_budget, scenario.valid_budget)
    env_steps = dict(zip(("train", "valid"), (each.total_spent for each in budgets), strict=True))
    return Results(
        config=plan.config,
        environment=plan.environment,
        test_returns=[test[:count] for test in measured.test_returns],
        tasks=as_json(schedule.tasks),
        task_starts=None if own["task_change"] == "drawn" else list(schedule.starts),
        task_order=list(scenario.task_order),
        benchmark=plan.benchmark and plan.benchmark.in_order(scenario.task_order),
        periodic_steps=measured.periodic.steps,
        periodic_scores=[row[:count] for row in measured.periodic.scores],
        dormant_shares=None if None in shares else shares,
        notes=measured.notes,
        costs=measured.costs,
        diagnostics=measured.diagnostics,
        env_steps=env_steps | own.pop("env_steps", {}) | {"test": measured.test_steps},
        backend=scenario.capturer.used,
        versions=scenario.versions,
        hardware=describe_hardware(plan.device),
        wall_seconds=measured.seconds,
        capture_seconds=scenario.capturer.seconds,
        fingerprints=plan.fingerprints,
        train_log=measured.log,
        **own,
    )


def _packed(scores: list[Any]) -> torch.Tensor:
    """NaN stands for None. No score is NaN."""
    return torch.from_numpy(np.array(scores, dtype=np.float64))


def _unpacked(scores: torch.Tensor) -> list[list[float | None]]:
    return [[None if math.isnan(each) else each for each in row] for row in scores.tolist()]


def _packed_returns(tests: list[list[list[float]]]) -> torch.Tensor:
    return _packed([[task or [None] * len(tests[0][0]) for task in test] for test in tests])


def _read_term(name: str, value: Any) -> float:
    if name in ("env_steps", "wall_seconds"):
        raise UsageError(f"The Setting logs {name} itself. Give the term another name.")
    try:
        number = value.item() if hasattr(value, "item") else value
        return number if isinstance(number, int) else float(number)
    except (TypeError, ValueError, RuntimeError):
        raise UsageError(f"The logged {name} must be one number, not {shown(value)}.") from None
