"""What a run stores, and when each of its tasks trained."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import fmean
from typing import Any

from sequoia.results.fingerprints import Fingerprints
from sequoia.results.metrics import Undefined

Period = tuple[float, float]
#: The scores that run from 0 to 1.
UNIT_SCORES = ("success", "accuracy")
COSTS = ("parameters", "state_bytes", "gradient_steps")


@dataclass(frozen=True)
class TrainingCurve:
    """One task's training episodes, averaged over the stretches of steps that they ended in."""

    steps: list[int]
    mean_returns: list[float]
    episodes: list[int]

    @property
    def mean_return(self) -> float | None:
        """The mean over all of the task's training episodes; None if it had none."""
        return fmean(self.mean_returns, self.episodes) if self.episodes else None


@dataclass(frozen=True, kw_only=True)
class BenchmarkRecord:
    """What a run keeps of its benchmark, so that its metrics need nothing else."""

    name: str
    #: A digest of the tasks, budget and constants, which tells two benchmarks of one name apart.
    fingerprint: str
    #: The options that the run overrode. A run with any is not comparable with the others.
    modified: list[str]
    #: Each task's scores that normalise to 0 and to 1; None where the constants do not hold.
    random_scores: list[float] | None
    solved_scores: list[float] | None
    #: Each task's normalised learning-curve area for the certificate's learner from scratch.
    reference_auc: list[float] | None
    #: The Method's presets: `tuned` on this benchmark, `untuned`, `overridden` or `none`.
    presets: str
    #: The held-out tasks' scores that normalise to 0 and to 1, if it has them.
    test_random_scores: list[float] | None = None
    test_solved_scores: list[float] | None = None

    def in_order(self, order: Sequence[int]) -> "BenchmarkRecord":
        """Return it with the constants of task `order[0]` first, and so on."""
        moved: dict[str, Any] = {
            name: [values[task] for task in order]
            for name in ("random_scores", "solved_scores", "reference_auc")
            if (values := getattr(self, name)) and len(values) == len(order)
        }
        return replace(self, **moved)


def keeps_reference(modified: Sequence[str]) -> bool:
    """Tell whether a benchmark's tasks are learned from scratch alike with these overridden."""
    return {*modified} <= {"task_order", "test_tasks"}


def by_number(by_place: Sequence[Any], order: Sequence[int]) -> list[Any]:
    """Sort values from the order of training into that of the tasks' numbers, cycle by cycle."""
    places = sorted(range(len(order)), key=order.__getitem__)
    return [by_place[at + place] for at in range(0, len(by_place), len(order)) for place in places]


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What a run stores. Every other figure is computed from it."""

    config: dict[str, Any]
    #: The name of the environment, or of each task's.
    environment: str
    #: Each test episode's `score`, by evaluation, task and episode. Evaluation 0 is untrained.
    #: A task that an evaluation left out has no episodes. An accuracy is one figure for a task.
    test_returns: list[list[list[float]]] = field(repr=False)
    training_curves: list[TrainingCurve] = field(repr=False)
    #: Each task's attributes.
    tasks: list[Any] = field(repr=False)
    #: The step at which each task starts, in each cycle; None where tasks are drawn.
    task_starts: list[int] | None
    #: `smooth`, `stepwise` or `drawn`.
    task_change: str = "stepwise"
    #: The number of each task, as it was listed. All else that goes by task is in this order.
    task_order: list[int] = field(default_factory=list, repr=False)
    #: The tasks that were only tested, and their part of `test_returns` and of `periodic_scores`.
    test_tasks: list[Any] = field(default_factory=list, repr=False)
    held_out_returns: list[list[list[float]]] = field(default_factory=list, repr=False)
    periodic_held_out_scores: list[list[float]] = field(default_factory=list, repr=False)
    benchmark: BenchmarkRecord | None = None
    #: The length of the task schedule, where the data sets it and no option does.
    total_steps: int | None = field(default=None, repr=False)
    #: The steps of the `eval_every` grid, and each task's mean test score at each.
    periodic_steps: list[int] = field(default_factory=list, repr=False)
    periodic_scores: list[list[float]] = field(default_factory=list, repr=False)
    #: The share of the policy's hidden units that were dormant after each `fit` call.
    dormant_shares: list[float] | None = field(default=None, repr=False)
    #: What a reader of the scores should know, such as episodes that a resume cut short.
    notes: list[str] = field(default_factory=list)
    env_steps: dict[str, int]
    #: The trained Method's `parameters`, `state_bytes` and `gradient_steps`. None is unknown.
    costs: dict[str, int | None] = field(default_factory=dict, compare=False)
    #: The terms of the log that are diagnostics.
    diagnostics: list[str] = field(default_factory=list, compare=False, repr=False)
    backend: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    wall_seconds: float = field(compare=False)
    #: The part of `wall_seconds` spent compiling, capturing and checking the captures.
    capture_seconds: float = field(compare=False)
    #: Digests of the user's code and data. None in a run that was stored without them.
    fingerprints: Fingerprints | None = field(default=None, compare=False, repr=False)
    #: The lines of train_log.jsonl. They are no part of the JSON form.
    train_log: list[dict[str, Any]] = field(default_factory=list, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "costs", dict.fromkeys(COSTS) | self.costs)
        if not self.task_order:
            object.__setattr__(self, "task_order", list(range(len(self.tasks))))

    @property
    def score(self) -> str:
        """What an episode scores: its `return`; `success`, which is 1 or 0; or `accuracy`."""
        return self.config["setting"].get("score") or "return"

    @property
    def cycles(self) -> int:
        """The passes through the tasks."""
        return self.config["setting"].get("cycles") or 1


def mean_scores(test: list[list[float]]) -> list[float | None]:
    """Return each task's mean over the episodes of a test; None if it was left out."""
    return [fmean(task) if task else None for task in test]


def tested_after(fit: int, fits: int, tasks: int, full_test_every: int) -> tuple[int, ...] | None:
    """Return the tasks that the metrics need a test of after a `fit` call; None for all."""
    if (fit + 1) % full_test_every == 0 or fit + 1 == fits or tasks <= 2:
        return None
    return fit % tasks, (fit + 1) % tasks


def total_steps(results: RunRecord) -> int:
    """Return the length of the task schedule."""
    if results.score == "accuracy":
        return results.total_steps or 0
    return results.config["setting"]["train_steps_per_task"] * len(stage_tasks(results))


def stage_tasks(results: RunRecord) -> list[int]:
    """Return the task of each stage. A stage is one visit to a task, in one cycle."""
    return list(range(len(results.training_curves))) * results.cycles


def stage_names(results: RunRecord) -> list[str]:
    """Name each stage, after the word `task`. Cycles count from 0, as tasks do."""
    if results.cycles == 1:
        return list(map(str, results.task_order))
    return [f"{task}, cycle {at}" for at in range(results.cycles) for task in results.task_order]


def training_periods(results: RunRecord) -> list[Period] | None:
    """Return the steps between which each stage trained; None where tasks are drawn.

    Under drift, that is the stretch in which the task's key is the nearest.
    """
    starts = results.task_starts
    if starts is None or results.task_change == "drawn":
        return None
    switches: list[float] = list(starts[1:])
    if results.task_change == "smooth":
        switches = [(key + next_key) / 2 for key, next_key in pairwise(starts)]
    return list(pairwise([0, *switches, total_steps(results)]))


def points_within(results: RunRecord, period: Period) -> range:
    """Return the indices of the periodic tests in a period, which excludes its start."""
    start, end = (bisect_right(results.periodic_steps, step) for step in period)
    return range(start, end)


def closing_points(results: RunRecord, periods: list[Period]) -> list[int] | Undefined:
    """Return the index of the last periodic test in each period."""
    if not results.periodic_steps:
        return Undefined("this Setting does not test between tasks without eval_every")
    points = [points_within(results, period) for period in periods]
    for stage, within in enumerate(points):
        if not within:
            task = stage_names(results)[stage]
            return Undefined(f"no test of the eval_every grid fell within task {task}")
    return [within[-1] for within in points]


def stage_curves(results: RunRecord) -> list[TrainingCurve]:
    """Split each task's training curve at its later visits, and return the parts by stage."""
    curves, starts = results.training_curves, results.task_starts
    if starts is None or results.cycles == 1:
        return curves
    count, parts = len(curves), []
    for stage, task in enumerate(stage_tasks(results)):
        curve, following = curves[task], starts[stage + count :: count]
        first = bisect_right(curve.steps, starts[stage])
        part = slice(first, bisect_right(curve.steps, following[0]) if following else None)
        parts.append(
            TrainingCurve(curve.steps[part], curve.mean_returns[part], curve.episodes[part])
        )
    return parts


def within_stages(curves: list[TrainingCurve], starts: Sequence[int]) -> list[TrainingCurve]:
    """Move back each point that lies past the end of its task's stage.

    Episodes are summed over even stretches of steps, and a task may end in the middle of one.
    """
    count, moved = len(curves), []
    for task, curve in enumerate(curves):
        own_starts, ends = starts[task::count], [*starts[task + 1 :: count], *curve.steps[-1:]]
        steps = [min(step, ends[bisect_left(own_starts, step) - 1]) for step in curve.steps]
        moved.append(replace(curve, steps=steps))
    return moved


def joined_curve(curves: list[TrainingCurve]) -> TrainingCurve:
    """Return one curve of all the tasks' episodes."""
    sums: dict[int, float] = defaultdict(float)
    counts: dict[int, int] = defaultdict(int)
    for curve in curves:
        for step, mean, count in zip(curve.steps, curve.mean_returns, curve.episodes, strict=True):
            sums[step] += mean * count
            counts[step] += count
    steps = sorted(sums)
    return TrainingCurve(
        steps, [sums[step] / counts[step] for step in steps], [counts[step] for step in steps]
    )
