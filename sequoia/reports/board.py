"""Boards and their rows."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from sequoia.reports.runs import DEPEND_ON_BATCH_SIZE, RANKED_BY, FinishedRun
from sequoia.results.records import UNIT_SCORES
from sequoia.results.statistics import Interval, iqm_over_tasks, probability_of_improvement
from sequoia.results.summary import raw_unit, raw_units

#: Rows compared in every pair. More would grow with the square, and fit no page.
MOST_COMPARED_ROWS = 20
#: Rows in one figure. More could not be told apart in greyscale.
MOST_DRAWN_ROWS = 8


@dataclass(kw_only=True)
class Row:
    """One Method with one set of options, over its seeds."""

    method: str
    options: dict[str, Any]
    #: The Method's name, with the options that tell it from other rows of that name.
    label: str
    #: The metric of `scores`, `mean` and `iqm`.
    ranked_by: str = RANKED_BY
    #: By strategy: the variant that ran, where that is not the published method.
    variants: dict[str, str] = field(default_factory=dict)
    #: One for each finished seed, in the order of the seeds.
    runs: list[FinishedRun] = field(repr=False)
    #: Each failed seed's error.
    failed_seeds: dict[int, str]
    unfinished_seeds: list[int]
    missing_seeds: list[int]
    #: The mean over the seeds of each metric that all of them define.
    metrics: dict[str, Interval]
    undefined_metrics: dict[str, str]
    #: The interquartile mean of the scores. None, like `rank`, with no finished run.
    iqm: Interval | None
    #: The mean `train_steps`, `valid_steps` and `wall_seconds` of a run, and each of its
    #: `parameters`, `state_bytes` and `gradient_steps` that every seed has.
    costs: dict[str, float]
    presets: str | None
    #: Runs the first seed again. Where it is None, `no_command` says why.
    command: str | None
    no_command: str | None
    #: The best and the worst rank that the seeds allow. They differ in a tie.
    rank: tuple[int, int] | None = None
    #: The probability of improvement over the row below.
    beats_next: float | None = None
    #: The same as rliable takes it: task by task, and then averaged.
    task_beats_next: float | None = None
    #: Whether the user chose its label, and which colour, dashes and marker it has in figures.
    is_renamed: bool = False
    style: int = 0

    @property
    def title(self) -> str:
        """The label, with the variants."""
        return (
            f"{self.label} [{'; '.join(self.variants.values())}]" if self.variants else self.label
        )

    @property
    def title_in_figures(self) -> str:
        """The title, unless the user has chosen the whole of its name."""
        return self.label if self.is_renamed else self.title

    @property
    def task_scores(self) -> list[list[Any]]:
        """The scores by seed and task. Empty if the metric is no mean over tasks."""
        return [run.by_task[self.ranked_by] for run in self.runs if self.ranked_by in run.by_task]

    @property
    def task_iqm(self) -> float | None:
        """The interquartile mean as rliable takes it: over all seeds and tasks together."""
        return iqm_over_tasks(scores) if (scores := self.task_scores) else None

    @property
    def group(self) -> Any:
        """What a row must share with this one for their scores to compare."""
        return self.options["batch_size"] if self.ranked_by in DEPEND_ON_BATCH_SIZE else None

    @property
    def seeds(self) -> list[int]:
        """The seeds that finished."""
        return [run.identity.seed for run in self.runs]

    @property
    def scores(self) -> list[float]:
        """The score of each of `seeds`."""
        return [run.score for run in self.runs]

    @property
    def mean(self) -> Interval | None:
        """The mean score, by which the rows are ordered."""
        return self.metrics.get(self.ranked_by)

    def tests(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps that all seeds tested at, and the scores by seed, step and task."""
        tests = [run.curves.tests for run in self.runs]
        options = self.runs[0].identity.config["setting"]
        if options.get("class_order") == "shuffled" and not options.get("eval_every"):
            # Classes differ in size, so each seed's tasks end at steps of their own.
            steps = np.mean([each.steps for each in tests], axis=0).round().astype(int)
            return steps, np.array([each.scores for each in tests])
        steps = reduce(np.intersect1d, (each.steps for each in tests))
        return steps, np.array([each.scores[np.isin(each.steps, steps)] for each in tests])


@dataclass(kw_only=True)
class Board:
    """The rows that met the same Setting, tasks and budget, best first."""

    title: str
    ranked_by: str = RANKED_BY
    #: The `setting`, `benchmark`, `fingerprint`, `modified` and options that its runs share.
    conditions: dict[str, Any]
    is_normalized: bool
    #: The seeds that any of its rows ran or planned.
    seeds: list[int]
    rows: list[Row]
    #: What a reader should know, such as failed seeds and duplicates.
    notes: list[str]

    @property
    def score_name(self) -> str:
        """What it is ranked by, in words."""
        return self.ranked_by.replace("_", " ")

    @property
    def cycles(self) -> int:
        """The passes through the tasks."""
        return self.conditions.get("cycles", 1)

    @property
    def raw_unit(self) -> str:
        """The unit of its scores, unless they are normalised."""
        return raw_unit(self.conditions.get("score"))

    @property
    def raw_units(self) -> str:
        """The same, in the plural."""
        return raw_units(self.conditions.get("score"))

    @property
    def nb_held_out(self) -> int:
        """The number of tasks that its finished runs were only tested on."""
        runs = (run for row in self.rows for run in row.runs)
        return max((len(run.by_task.get("generalization", ())) for run in runs), default=0)

    @property
    def has_raw_generalization(self) -> bool:
        """Whether its held-out tasks lack the constants that its other scores are normalised by."""
        is_scaled = any(run.is_held_out_normalized for row in self.rows for run in row.runs)
        return self.is_normalized and self.nb_held_out > 0 and not is_scaled

    @property
    def ranks_normalized_scores(self) -> bool:
        """Whether the scores that it is ranked by are normalised."""
        is_raw = self.ranked_by == "generalization" and self.has_raw_generalization
        return self.is_normalized and not is_raw

    @property
    def has_unit_scale(self) -> bool:
        """Whether its scores are meant to run from 0 to 1."""
        return self.is_normalized or self.conditions.get("score") in UNIT_SCORES

    @property
    def ranked_rows(self) -> list[Row]:
        """The rows with a finished run."""
        return [row for row in self.rows if row.runs]

    @property
    def has_groups(self) -> bool:
        """Whether some of its rows cannot be ranked against each other."""
        return any(row.group != self.rows[0].group for row in self.ranked_rows)

    def improvement_matrix(self, most: int = MOST_COMPARED_ROWS) -> list[list[float | None]]:
        """The probability that a run of row i beats one of row j, for the first `most` rows.

        It is None for two rows whose scores do not compare.
        """
        rows = [(row.group, row.scores) for row in self.ranked_rows[:most]]
        return [
            [probability_of_improvement(a, b) if ours == theirs else None for theirs, b in rows]
            for ours, a in rows
        ]


@dataclass
class OverallRow:
    """The rows with one label, on several boards."""

    label: str
    #: Its row on each board. None stands for a board on which it has no finished run.
    parts: list[Row | None]
    #: Both are None unless it has every part.
    mean: Interval | None = None
    rank: tuple[int, int] | None = None


@dataclass(kw_only=True)
class Overall:
    """A summary of one Setting's boards, one for each benchmark. Its rows are best first."""

    setting: str
    boards: list[Board]
    rows: list[OverallRow]
    #: The benchmarks that have runs, and no one board to stand for them.
    left_out: list[str]

    @property
    def title(self) -> str:
        return f"{self.setting} over {len(self.boards):,} benchmarks"


@dataclass(kw_only=True)
class Standings:
    """Every board that some folders' runs make, and what those left out."""

    boards: list[Board]
    #: The `setting`, `benchmark`, `method` and `reason` of each pair that a grid did not run.
    not_applicable: list[dict[str, str]]
    #: A sentence for each file that could not be used, naming it.
    skipped_files: list[str]
    #: A summary for each Setting that has several benchmarks.
    overalls: list[Overall] = field(default_factory=list)
