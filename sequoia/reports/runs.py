"""The little that a board keeps of each run, so that thousands fit in memory."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sequoia.reports.curves import Curves, curves_of
from sequoia.reports.identity import Identity
from sequoia.results import Results
from sequoia.results.measures import Scale
from sequoia.results.reading import check_consistency
from sequoia.results.records import COSTS, by_number, total_steps
from sequoia.results.summary import labelled_rows

RANKED_BY = "final_performance"
# Not forgetting or a transfer: an agent that learns nothing would lead.
RANKING_METRICS = (
    RANKED_BY,
    "generalization",
    "online_performance",
    "learning_curve_area",
    "cl_score",
)
#: These come from training episodes, and fewer of those end when more run side by side.
DEPEND_ON_BATCH_SIZE = ("online_performance", "learning_curve_area", "cl_score")
_FEWEST_ACCIDENTS = 8
_BINS_PER_TASK, _FEWEST_BINS, _MOST_BINS = 12, 50, 200
# Far beyond float32 rewards, and small enough that squares and sums stay finite.
_LARGEST_SCORE = 1e100


@dataclass(frozen=True)
class AbsentRun:
    """A run that has no scores."""

    identity: Identity
    state: Literal["failed", "unfinished", "missing"]
    error: str = ""
    #: Where a grid has planned it.
    folder: Path | None = None


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A run's figures, recomputed from its curves. Scores are normalised where its metrics are."""

    identity: Identity
    folder: Path
    #: Equal for two runs with the same raw scores.
    digest: str
    #: Whether chance shows so much in its scores that no other seed would have them all.
    has_unique_scores: bool
    is_normalized: bool
    #: The metric that its board is ranked by.
    score: float
    metrics: dict[str, float | None]
    #: Each task's part in the ranking metrics that are a mean over tasks, by the tasks' numbers.
    by_task: dict[str, list[float | None]]
    undefined_metrics: dict[str, str]
    #: Test scores by evaluation and task, in `task_order`. Row 0 is untrained. NaN is untested.
    matrix: np.ndarray
    task_order: list[int]
    #: The name of each row of `matrix`.
    test_names: list[str]
    #: Whether its `generalization` is on the benchmark's scale.
    is_held_out_normalized: bool
    #: The mean training score in equal stretches of the budget; NaN where no episode ended.
    training_curve: np.ndarray
    curves: Curves
    #: Its steps and its time, and those of its Method's costs that are known.
    costs: dict[str, float]
    backend: str
    machine: str
    versions: dict[str, str]
    notes: list[str]

    @property
    def test_curve(self) -> dict[int, float]:
        """The mean test score over all tasks, by training step, wherever all were tested."""
        tests = self.curves.tests
        means = zip(tests.steps.tolist(), tests.scores.mean(1).tolist(), strict=True)
        return {step: mean for step, mean in means if not np.isnan(mean)}


Run = FinishedRun | AbsentRun


def summarize(results: Results, folder: Path) -> FinishedRun:
    """Reduce Results to what a board shows. Raise `ValueError` if the figures make no sense."""
    order, held_out_scale = results.task_order, Scale(results, held_out=True)
    record = results.benchmark and results.benchmark.in_order(by_number(range(len(order)), order))
    identity = Identity(
        results.config, record, results.environment, fingerprints=results.fingerprints
    )
    check_consistency(results)
    metrics = results.metrics
    raw = np.array([results.initial_scores, *results.objective_matrix], dtype=float)
    scale = Scale(results)
    matrix = np.array([scale.row(results.initial_scores), *results.normalized_matrix], dtype=float)

    curves = curves_of(results)
    periodic = np.array(results.periodic_scores, dtype=float)

    costs: dict[str, float] = {f"{n}_steps": results.env_steps[n] for n in ("train", "valid")}
    costs["wall_seconds"] = results.wall_seconds
    costs |= {name: count for name in COSTS if (count := results.costs[name]) is not None}
    score = metrics[RANKED_BY]
    figures = [*costs.values(), np.nanmax(np.abs(curves.tests.scores))]
    figures += [value for value in metrics.values() if value is not None]
    if score is None or not all(abs(figure) < _LARGEST_SCORE for figure in figures):
        raise ValueError("a score or a cost is too large")
    held_out = np.array(results.held_out_scores, dtype=float)
    digest = hashlib.sha256(raw.tobytes() + periodic.tobytes() + held_out.tobytes())
    for curve in results.training_curves:
        digest.update(np.array(curve.mean_returns, dtype=np.float64).tobytes())
    online = [curve.mean_return for curve in results.training_curves]
    by_place: dict[str, list[Any]] = {
        RANKED_BY: matrix[-1].tolist(),
        "online_performance": scale.partial_row(online),
        "learning_curve_area": results.learning_curve_areas,
    }
    by_task = {name: by_number(values, order) for name, values in by_place.items()}
    if results.test_tasks:
        by_task["generalization"] = held_out_scale.partial_row(results.held_out_scores[-1])
    return FinishedRun(
        identity=identity,
        folder=folder,
        digest=digest.hexdigest(),
        has_unique_scores=_accidents_in(results) >= _FEWEST_ACCIDENTS,
        is_normalized=results.is_normalized,
        score=score,
        metrics=metrics,
        by_task=by_task,
        undefined_metrics=results.undefined_metrics,
        matrix=matrix,
        task_order=order,
        test_names=list(labelled_rows(results)),
        is_held_out_normalized=held_out_scale.is_normalized,
        training_curve=_training_curve(results, scale),
        curves=curves,
        costs=costs,
        backend=results.backend,
        machine=str(results.hardware.get("gpu") or results.hardware.get("cpu")),
        versions={name: str(each) for name, each in results.versions.items()},
        notes=results.notes,
    )


def mean_where_known(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis of what is not NaN; NaN where nothing is known."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)


def _accidents_in(results: Results) -> int:
    """Count the scores that are down to chance. There are none if all episodes are alike."""
    tests = np.sort([test for test in results.test_returns if all(test)], axis=2)
    unusual = int((tests != tests[:, :, tests.shape[2] // 2, None]).sum(axis=(1, 2)).max())
    curves = results.training_curves
    return unusual and unusual + sum(len({*curve.mean_returns[1:]}) // 2 for curve in curves)


def _training_curve(results: Results, scale: Scale) -> np.ndarray:
    """Average each task's episodes in a stretch, and then the tasks that had any."""
    tasks, total = len(results.training_curves), total_steps(results)
    bins = min(max(_BINS_PER_TASK * tasks * results.cycles, _FEWEST_BINS), _MOST_BINS)
    by_task = np.full((tasks, bins), np.nan)
    for task, curve in enumerate(results.training_curves):
        where = ((np.array(curve.steps) - 0.5) * bins / total).astype(int)
        episodes = np.bincount(where, curve.episodes, bins)
        sums = np.bincount(where, np.multiply(curve.mean_returns, curve.episodes), bins)
        np.divide(sums, episodes, out=by_task[task], where=episodes > 0)
    return mean_where_known(np.array(scale.row(list(by_task))))
