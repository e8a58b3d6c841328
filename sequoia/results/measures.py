"""Which stored scores each metric is computed from, or why a run has none."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import cycle
from typing import Any

import numpy as np

from sequoia.results import metrics
from sequoia.results.metrics import Matrix, Table, Undefined
from sequoia.results.records import (
    RunRecord,
    closing_points,
    joined_curve,
    keeps_reference,
    mean_scores,
    stage_curves,
    stage_names,
    total_steps,
    training_periods,
)

DRAWN = Undefined("tasks are drawn for each episode, in no order")
ONE_TASK = Undefined("there is only one task")
NOT_NORMALIZED = Undefined("it needs a benchmark's normalised scores")


class Scale:
    """Puts each task's raw scores on the benchmark's scale, or leaves them if it has none."""

    def __init__(self, results: RunRecord, *, held_out: bool = False) -> None:
        benchmark, prefix = results.benchmark, "test_" * held_out
        count = len(results.test_tasks if held_out else results.training_curves)
        random = getattr(benchmark, f"{prefix}random_scores", None)
        solved = getattr(benchmark, f"{prefix}solved_scores", None)
        self.is_normalized = random is not None and solved is not None
        self._ends = [(0.0, 1.0)] * count
        if random is not None and solved is not None:
            self._ends = list(zip(random, solved, strict=True))

    def row(self, scores: Sequence[float]) -> list[float]:
        """Scale a score for each task."""
        pairs = zip(scores, self._ends, strict=True)
        return [(score - random) / (solved - random) for score, (random, solved) in pairs]

    def table(self, scores: np.ndarray) -> np.ndarray:
        """Scale an array with a column for each task."""
        random, solved = np.reshape(self._ends, (-1, 2)).T
        return (scores - random) / (solved - random)

    def of_task(self, task: int, scores: np.ndarray) -> np.ndarray:
        """Scale an array of one task's scores."""
        random, solved = self._ends[task]
        return (scores - random) / (solved - random)

    def partial_row(self, scores: Sequence[float | None]) -> list[float | None]:
        """Scale a score for each task, or each stage, that has one."""
        return [
            None if score is None else (score - random) / (solved - random)
            for score, (random, solved) in zip(scores, cycle(self._ends))
        ]


class MeasuredRun(RunRecord):
    """A run with its figures, each computed once."""

    @property
    def objective_matrix(self) -> list[list[Any]]:
        """Mean test scores: a row for each `fit` call, a column for each task; None if untested."""
        return [list(row) for row in self._raw_tests[1:]]

    @property
    def initial_scores(self) -> list[float]:
        """Each task's mean test score before any training."""
        return list(self._raw_tests[0])

    @property
    def held_out_scores(self) -> list[list[Any]]:
        """The held-out tasks' mean scores: a row for each test, from the untrained one on."""
        return list(map(mean_scores, self.held_out_returns))

    @property
    def objective(self) -> float:
        """The unweighted mean over tasks of the final test scores."""
        return metrics.final_performance(self._raw_tests)

    @property
    def is_normalized(self) -> bool:
        """Whether the metrics are on the benchmark's scale, where random is 0 and solved is 1."""
        return Scale(self).is_normalized

    @property
    def normalized_matrix(self) -> list[list[Any]]:
        """`objective_matrix` on the scale of the metrics."""
        return [list(row) for row in self._tests[1:]]

    @property
    def metrics(self) -> dict[str, float | None]:
        """Each metric; None for one that this run cannot define."""
        found = self._metrics.items()
        return {name: None if isinstance(each, Undefined) else each for name, each in found}

    @property
    def undefined_metrics(self) -> dict[str, str]:
        """The reason for each metric that is None."""
        found = self._metrics.items()
        return {name: each.reason for name, each in found if isinstance(each, Undefined)}

    @property
    def learning_curve_areas(self) -> list[float | None]:
        """Each task's training score over its period, in each cycle; None if unknown."""
        return list(self._areas)

    @property
    def isolated_forgetting(self) -> Table | None:
        """`[i][j]` is the fall on an earlier task j in `fit` call i. It needs full tests."""
        return self._table(metrics.isolated_forgetting)

    @property
    def zero_shot_transfer(self) -> Table | None:
        """`[i][j]` is the rise on a later task j in `fit` call i. It needs full tests."""
        return self._table(metrics.zero_shot_transfer)

    @cached_property
    def _raw_tests(self) -> list[list[Any]]:
        """The mean scores untrained, and then after each `fit` call."""
        return list(map(mean_scores, self.test_returns))

    @cached_property
    def _tests(self) -> list[list[Any]]:
        return list(map(Scale(self).partial_row, self._raw_tests))

    @cached_property
    def _metrics(self) -> dict[str, float | Undefined]:
        rows, final = self._task_rows, metrics.final_performance(self._tests)
        online = metrics.mean_over_tasks(
            Scale(self).partial_row([curve.mean_return for curve in self.training_curves]),
            self.task_order,
        )
        forgetting: float | Undefined
        backward: float | Undefined
        zero_shot: float | Undefined
        if isinstance(rows, Undefined):
            forgetting = backward = zero_shot = rows
        else:
            forgetting, backward = metrics.forgetting(rows), metrics.backward_transfer(rows)
            zero_shot = metrics.zero_shot_forward_transfer(rows, self._tests[0])
        shares, periods = self.dormant_shares, training_periods(self)
        area = metrics.mean_over_tasks(self._areas, stage_names(self)) if periods else DRAWN
        held_out = [Scale(self, held_out=True).row(row) for row in self.held_out_scores[-1:]]
        return {
            "final_performance": final,
            **({"generalization": metrics.final_performance(held_out)} if held_out else {}),
            "online_performance": online,
            "forgetting": forgetting,
            "backward_transfer": backward,
            "zero_shot_forward_transfer": zero_shot,
            "forward_transfer": self._forward_transfer(),
            "learning_curve_area": area,
            "dormant_share": shares[-1] if shares else Undefined("the Method does not offer it"),
            "cl_score": self._cl_score(online, final),
        }

    @cached_property
    def _areas(self) -> list[float | None]:
        curves, periods = stage_curves(self), training_periods(self)
        if periods is None:
            return [None] * len(curves)
        if self.task_change == "smooth":
            # Curves run from key to key, so a period takes in a part of two.
            curves = [joined_curve(curves)] * len(curves)
        return Scale(self).partial_row(
            [
                metrics.curve_area(curve.steps, curve.mean_returns, *period)
                for curve, period in zip(curves, periods, strict=True)
            ]
        )

    @cached_property
    def _task_rows(self) -> Matrix | Undefined:
        """The scores after each stage: from its `fit` call, or else from the periodic tests."""
        if len(self._tests[0]) == 1:
            return ONE_TASK
        if len(self._tests) > 2:
            return self._tests[1:]
        if (periods := training_periods(self)) is None:
            return DRAWN
        if isinstance(points := closing_points(self, periods[:-1]), Undefined):
            return points
        return [*map(Scale(self).row, (self.periodic_scores[at] for at in points)), self._tests[-1]]

    def _table(self, metric: Callable[[Matrix, Sequence[float]], Table]) -> Table | None:
        rows = self._task_rows
        if isinstance(rows, Undefined) or any(None in row for row in rows):
            return None
        return metric(rows, self._tests[0])

    def _forward_transfer(self) -> float | Undefined:
        if isinstance(reference := reference_areas(self), Undefined):
            return reference
        # Only a first visit compares with training from scratch.
        return metrics.forward_transfer(self._areas[: len(reference)], reference, self.task_order)

    def _cl_score(self, online: float | Undefined, final: float) -> float | Undefined:
        is_accuracy = self.score == "accuracy"
        if not (self.is_normalized or is_accuracy):
            return NOT_NORMALIZED
        if isinstance(online, Undefined):
            return online
        runtime = metrics.SL_RUNTIME if is_accuracy else metrics.RL_RUNTIME
        return metrics.cl_score(online, final, self.wall_seconds, runtime)


def scores_by_step(results: MeasuredRun, *, held_out: bool = False) -> dict[float, list[Any]]:
    """Return the raw mean scores of every test, of the trained or the held-out tasks, by step."""
    rows, periodic = results._raw_tests, results.periodic_scores
    if held_out:
        rows, periodic = results.held_out_scores, results.periodic_held_out_scores
        if not rows:
            return {}
    periods = training_periods(results)
    fit_ends = [end for _, end in periods] if periods and rows[2:] else [total_steps(results)]
    tests: dict[float, list[Any]] = dict(zip(results.periodic_steps, periodic, strict=True))
    # At a step that has both, the test after `fit` is the one that the metrics use.
    tests.update(zip([0, *fit_ends], rows, strict=True))
    return dict(sorted(tests.items()))


def reference_areas(results: RunRecord) -> list[float] | Undefined:
    """Return the areas of training from scratch, if this run's can be compared with them."""
    benchmark = results.benchmark
    if benchmark and not keeps_reference(benchmark.modified):
        return Undefined("the run is modified, so the benchmark's reference does not hold")
    if benchmark is None or benchmark.reference_auc is None:
        return Undefined("it needs a benchmark's reference, from scratch at this batch size")
    if results.task_change != "stepwise" or results.task_starts is None:
        return Undefined("tasks are not trained one at a time, as the reference's were")
    if not Scale(results).is_normalized:
        return NOT_NORMALIZED
    return benchmark.reference_auc
