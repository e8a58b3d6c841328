"""Continual World's three metrics, from periodic tests, as its code computes them.

Wołczyk et al. (2021). Forward transfer is against a reference: runs that trained from scratch.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from sequoia.core.errors import UsageError
from sequoia.results import metrics
from sequoia.results.measures import DRAWN, ONE_TASK, Scale
from sequoia.results.metrics import HIGHEST_REFERENCE_AREA, Undefined
from sequoia.results.records import (
    points_within,
    stage_names,
    stage_tasks,
    total_steps,
    training_periods,
)
from sequoia.results.results import Results
from sequoia.results.summary import title_of

#: A score at the end of a task, or of the run, is the mean of this many tests.
CLOSING_TESTS = 5

#: A task's test scores, by the steps since its training began.
_Curve = dict[float, float]
# The options of a Setting, beside a task's own environment and attributes, that change its scores.
_SHAPE_A_TASK = ("dataset_kwargs", "max_episode_steps")


@dataclass(frozen=True, kw_only=True)
class ContinualWorldMetrics:
    """A run's figures, in the unit of its metrics. One that it cannot define is None."""

    performance: float | None
    forgetting: float | None
    forward_transfer: float | None
    #: What `forward_transfer` is the mean of.
    forward_transfer_by_task: list[float] | None
    #: The reason for each figure that is None.
    undefined: dict[str, str]
    #: What a reader of `forward_transfer` should know.
    notes: list[str]


def continual_world_metrics(
    results: Results, reference: Results | Iterable[Results] = ()
) -> ContinualWorldMetrics:
    """Compute Continual World's performance, forgetting and forward transfer of one run.

    Args:
        results: The run, which needs periodic tests from `eval_every`.
        reference: Runs of one learner that trained the tasks from scratch, on any number of seeds:
            runs of one task each, or runs with the strategy `reset`. Forward transfer needs them.
    """
    runs = list(reference) if isinstance(reference, Iterable) else [reference]
    check_reference(runs)
    notes: list[str] = []
    transfers = _forward_transfers(results, runs, notes)
    figures = {
        "performance": _performance(results),
        "forgetting": _forgetting(results),
        "forward_transfer": transfers if isinstance(transfers, Undefined) else fmean(transfers),
    }
    return ContinualWorldMetrics(
        **{name: None if isinstance(each, Undefined) else each for name, each in figures.items()},
        forward_transfer_by_task=None if isinstance(transfers, Undefined) else transfers,
        undefined={n: each.reason for n, each in figures.items() if isinstance(each, Undefined)},
        notes=notes,
    )


def _closing_scores(results: Results, stage: int) -> list[float] | Undefined:
    """Each task's mean over the last tests of a stage, or of the run where tasks are drawn."""
    periods = training_periods(results)
    points: Sequence[int] = range(len(results.periodic_steps))
    where = "the run"
    if periods is not None:
        points = points_within(results, periods[stage])
        where = f"task {stage_names(results)[stage]}"
    if len(points) < CLOSING_TESTS:
        return Undefined(
            f"it needs {CLOSING_TESTS} tests of eval_every in {where}, which has {len(points)}"
        )
    rows = [results.periodic_scores[at] for at in points[-CLOSING_TESTS:]]
    return Scale(results).row([fmean(column) for column in zip(*rows, strict=True)])


def _performance(results: Results) -> float | Undefined:
    final = _closing_scores(results, len(stage_tasks(results)) - 1)
    return final if isinstance(final, Undefined) else fmean(final)


def _forgetting(results: Results) -> float | Undefined:
    if training_periods(results) is None:
        return DRAWN
    stages, count = len(stage_tasks(results)), len(results.tasks)
    if count == 1:
        return ONE_TASK
    rows = []
    for stage in range(stages - count, stages):
        if isinstance(row := _closing_scores(results, stage), Undefined):
            return row
        rows.append(row)
    return metrics.forgetting(rows)


def _first_visits(run: Results) -> list[_Curve]:
    """Return each task's raw test scores while it was first trained."""
    periods = training_periods(run) or [(0, total_steps(run))]
    return [
        {
            run.periodic_steps[at] - period[0]: run.periodic_scores[at][task]
            for at in points_within(run, period)
        }
        for task, period in enumerate(periods[: len(run.tasks)])
    ]


def _forward_transfers(
    results: Results, reference: list[Results], notes: list[str]
) -> list[float] | Undefined:
    scale = Scale(results)
    if results.task_change != "stepwise" or results.task_starts is None:
        return Undefined("tasks are not trained one at a time")
    if not scale.is_normalized and results.score != "success":
        return Undefined("it needs success rates, or a benchmark's normalised scores")
    curves = _first_visits(results)
    if not all(curves):
        return Undefined(
            f"no test of eval_every fell within task {results.task_order[curves.index({})]}"
        )
    if isinstance(raw := _reference_areas(results, curves, reference), Undefined):
        return raw
    areas, bases = scale.row([fmean(curve.values()) for curve in curves]), scale.row(raw)
    if (highest := max(bases)) >= 1:
        task = results.task_order[bases.index(highest)]
        return Undefined(f"the reference area of task {task}, {highest:.3f}, is not below 1")
    notes += [
        f"The reference area of task {task} is {base:.3f}, so noise in that task's transfer is "
        f"magnified {1 / (1 - base):.0f} times."
        for task, base in zip(results.task_order, bases, strict=True)
        if base > HIGHEST_REFERENCE_AREA
    ]
    if learner_key(reference[0]) != learner_key(results):
        name = learner_name(reference[0])
        other = f"{name} with other options" if name == learner_name(results) else name
        notes.append(
            f"The reference is {other}, so the transfer includes how much faster or slower than "
            "it this learner is. Continual World's reference is the same learner."
        )
    return [(area - base) / (1 - base) for area, base in zip(areas, bases, strict=True)]


def _reference_areas(
    results: Results, curves: list[_Curve], reference: list[Results]
) -> list[float] | Undefined:
    """Return each task's mean raw test score from scratch, over the steps of `curves`."""
    by_task: dict[str, list[_Curve]] = defaultdict(list)
    usable = [run for run in reference if not has_other_code(results, run)]
    for run in usable:
        for key, curve in zip(task_keys(run), _first_visits(run), strict=True):
            by_task[key].append(curve)
    areas = []
    for task, key, curve in zip(results.task_order, task_keys(results), curves, strict=True):
        if key not in by_task:
            code = ", in an environment of the same code" if len(usable) < len(reference) else ""
            return Undefined(f"no reference run trained task {task} from scratch{code}")
        alike = [fmean(each.values()) for each in by_task[key] if each.keys() == curve.keys()]
        if len(alike) < len(by_task[key]):
            return Undefined(
                f"a reference run tested task {task} at other steps of its training; give all "
                "runs one train_steps_per_task, and one eval_every that divides it"
            )
        areas.append(fmean(alike))
    return areas


def is_from_scratch(run: Results) -> bool:
    """Tell whether every task of a run met a fresh learner, with no strategy beside `reset`."""
    method = run.config["method"]
    strategies = dict(method.get("strategies") or {})
    reset = strategies.pop("reset", None)
    if strategies or (reset is not None and reset.get("interval") is not None):
        return False
    if len(run.tasks) == 1:
        return True
    fits_each_task = len(run.test_returns) > 2
    keeps_replay = method.get("options", {}).get("clear_replay") is False
    return reset is not None and fits_each_task and not keeps_replay


def learner_name(run: Results) -> str:
    """Name a run's Method without its strategies."""
    return run.config["method"]["name"].partition("+")[0]


def learner_key(run: Results) -> str:
    """Return a text that is equal for two runs of one learner with the same options."""
    return json.dumps([learner_name(run), run.config["method"].get("options")], sort_keys=True)


def task_keys(run: Results) -> list[str]:
    """Return a text for each task, which is equal wherever the same task is run."""
    setting = run.config["setting"]
    dataset = setting.get("dataset", run.environment)
    entries = dataset if isinstance(dataset, list) else [dataset] * len(run.tasks)
    shared = [run.score, *(setting.get(name) or None for name in _SHAPE_A_TASK)]
    return [
        json.dumps([entries[number], task, shared], sort_keys=True)
        for number, task in zip(run.task_order, run.tasks, strict=True)
    ]


def has_other_code(run: Results, other: Results) -> bool:
    """Tell whether two runs' environments differ in what their configurations cannot show."""
    ours, theirs = run.fingerprints, other.fingerprints
    if ours is None or theirs is None:
        return False
    datasets = [each.config["setting"].get("dataset") for each in (run, other)]
    if datasets[0] == datasets[1] and ours.inputs.get("dataset") != theirs.inputs.get("dataset"):
        return True
    # A run of one task has only a part of a sequence's code.
    names = [{*each.factories, *each.environment} for each in (ours, theirs)]
    return bool(names[0].intersection(names[1], ours.edited(theirs, "environment")))


def check_reference(reference: Sequence[Results]) -> None:
    """Refuse runs that are not one learner's, or not from scratch."""
    for run in reference:
        if not is_from_scratch(run):
            raise UsageError(
                f"{title_of(run)} is no reference, since it does not train each task from "
                "scratch. Give runs of one task, or of a learner with `reset` alone where "
                "boundaries are announced and any replay is cleared."
            )
        if learner_key(run) != learner_key(reference[0]):
            raise UsageError(
                f"A reference is one learner with one set of options, and {title_of(run)} "
                f"differs in them from {title_of(reference[0])}."
            )
