"""Sorting runs into boards and rows, and writing a leaderboard's files."""

import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from filelock import FileLock, Timeout

from sequoia.config.names import resolve_name
from sequoia.config.stored import NoCommand
from sequoia.core.errors import RunError, UsageError
from sequoia.core.files import explaining_failure, write_atomically
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.edits import edit_notes, with_marks
from sequoia.reports.figure import as_png
from sequoia.reports.formats import as_csv, as_json, as_latex, as_markdown, as_terminal_text
from sequoia.reports.headroom import add_headroom_notes
from sequoia.reports.identity import key_of, reproducing_command
from sequoia.reports.notes import board_notes, repeat_notes
from sequoia.reports.page import as_html
from sequoia.reports.reading import find_runs
from sequoia.reports.runs import (
    DEPEND_ON_BATCH_SIZE,
    RANKED_BY,
    RANKING_METRICS,
    AbsentRun,
    FinishedRun,
    Run,
)
from sequoia.results.statistics import (
    improvement_over_tasks,
    iqm_interval,
    mean_interval,
    probability_of_improvement,
    rank_ranges,
)
from sequoia.results.variants import variants_of

_TEXT_FORMATS = {
    "html": as_html,
    "md": as_markdown,
    "csv": as_csv,
    "tex": as_latex,
    "json": as_json,
}
_LONGEST_VALUE = 40
_NOT_IN_TITLES = ("modified", "random_scores", "solved_scores", "environment")


class Leaderboard(Standings):
    """What `build_leaderboard` returns: its `boards`, and the ways to show them."""

    def summary(self) -> str:
        """Return the boards as text tables."""
        return as_terminal_text(self)

    def write(self, folder: str | Path) -> list[Path]:
        """Write leaderboard.html, .md, .csv, .tex, .json and .png, and return their paths.

        Args:
            folder: Made if it is missing. Each file in it is replaced whole, or left as it was.
        """
        folder = Path(os.path.expanduser(folder))
        with explaining_failure(folder, UsageError):
            folder.mkdir(parents=True, exist_ok=True)
        contents = {suffix: write(self).encode() for suffix, write in _TEXT_FORMATS.items()}
        contents["png"] = as_png(self)
        files = {folder / f"leaderboard.{suffix}": content for suffix, content in contents.items()}
        lock = folder / ".leaderboard.lock"
        with explaining_failure(folder, RunError):
            try:
                with FileLock(lock, timeout=0), ExitStack() as cleanup:
                    # The folder is often published as it is.
                    cleanup.callback(lock.unlink, missing_ok=True)
                    for path, content in files.items():
                        write_atomically(path, content)
            except Timeout:
                raise UsageError(f"Another process is writing a leaderboard to {folder}.") from None
        return list(files)


def build_leaderboard(
    folders: str | Path | Iterable[str | Path],
    *,
    rank_by: str = RANKED_BY,
    merge_edits: bool = False,
) -> Leaderboard:
    """Rank runs, on one board for each Setting, sequence of tasks and budget.

    Args:
        folders: One folder or several. Runs are found anywhere under them.
        rank_by: `final_performance`, `generalization`, `online_performance`, `learning_curve_area`
            or `cl_score`.
        merge_edits: Pool the runs from before and after an edit to your own code.
    """
    rank_by = resolve_name(rank_by, RANKING_METRICS, "metric to rank by")
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    paths = [Path(os.path.expanduser(folder)) for folder in given]
    found = find_runs(paths)
    runs: list[Run] = [*(_scored_by(rank_by, run) for run in found.finished), *found.absent]
    if not runs and not found.not_applicable:
        where = ", ".join(map(str, paths)) or "no folder"
        raise UsageError("\n".join([f"No runs were found in {where}.", *found.skipped_files]))

    groups: dict[str, list[Run]] = defaultdict(list)
    for run in with_marks(runs, merge_edits=merge_edits):
        groups[key_of(run.identity.conditions)].append(run)
    members = [groups[key] for key in sorted(groups)]
    conditions = [group[0].identity.conditions for group in members]
    titles = _told_apart(
        [_title(each) for each in conditions],
        [{n: v for n, v in each.items() if n not in _NOT_IN_TITLES} for each in conditions],
    )
    boards = sorted(map(partial(_board, rank_by), titles, members), key=lambda board: board.title)
    add_headroom_notes(boards, paths)
    return Leaderboard(
        boards=boards,
        not_applicable=sorted(found.not_applicable, key=lambda pair: list(pair.values())),
        skipped_files=found.skipped_files,
    )


def _scored_by(metric: str, run: FinishedRun) -> FinishedRun:
    if (score := run.metrics.get(metric)) is None:
        reason = run.undefined_metrics.get(metric, "it has no test_tasks")
        raise UsageError(f"{run.folder} has no {metric}: {reason}.")
    return replace(run, score=score)


def _board(ranked_by: str, title: str, runs: list[Run]) -> Board:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[run.identity.row_key].append(run)
    members = [groups[key] for key in sorted(groups)]
    identities = [group[0].identity for group in members]
    batch_sizes = {key_of(each.options["batch_size"]) for each in identities}
    shown = ["batch_size"] if ranked_by in DEPEND_ON_BATCH_SIZE and len(batch_sizes) > 1 else []
    names, options = [each.method for each in identities], [each.options for each in identities]
    labels = _told_apart(names, options, shown)
    seeds = sorted({run.identity.seed for run in runs})

    rows: list[Row] = []
    notes: list[str] = []
    for label, group in zip(labels, members, strict=True):
        repeats = _by_seed(run for run in group if isinstance(run, FinishedRun))
        absent = [run for run in group if isinstance(run, AbsentRun)]
        rows.append(_row(ranked_by, label, [same_seed[0] for same_seed in repeats], absent, seeds))
        notes += repeat_notes(label, repeats)
    rows.sort(key=lambda row: (row.mean is None, -row.mean.estimate if row.mean else 0, row.label))
    # Rows that compare stand together. Any other order between them would pass for a ranking.
    rows.sort(key=lambda row: (row.mean is None, len(key_of(row.group)), key_of(row.group)))

    board = Board(
        title=title,
        ranked_by=ranked_by,
        conditions=runs[0].identity.conditions,
        is_normalized=any(run.is_normalized for row in rows for run in row.runs),
        seeds=seeds,
        rows=rows,
        notes=[],
    )
    _rank(board.ranked_rows)
    board.notes = [*edit_notes(board), *board_notes(board), *notes]
    return board


def _by_seed(runs: Iterable[FinishedRun]) -> list[list[FinishedRun]]:
    """Group the repeats of each seed, with the one that counts first.

    A digest picks it, which favours neither a high score nor the order or names of the folders.
    """
    ordered = sorted(runs, key=lambda run: (run.identity.seed, run.digest, *run.costs.values()))
    return [list(same) for _, same in itertools.groupby(ordered, lambda run: run.identity.seed)]


def _row(
    ranked_by: str, label: str, runs: list[FinishedRun], absent: list[AbsentRun], seeds: list[int]
) -> Row:
    finished = {run.identity.seed for run in runs}
    absent = sorted(absent, key=lambda run: (run.identity.seed, run.error))
    lacking = [run for run in absent if run.identity.seed not in finished]
    failed = {run.identity.seed: run.error for run in lacking if run.state == "failed"}
    unfinished = {run.identity.seed for run in lacking if run.state == "unfinished"} - {*failed}

    metrics, undefined = {}, {}
    for name in runs[0].metrics if runs else ():
        values = [value for run in runs if (value := run.metrics[name]) is not None]
        if len(values) == len(runs):
            metrics[name] = mean_interval(values)
        else:
            # A mean over the other seeds would hide the ones that went worst.
            run = next(run for run in runs if run.metrics[name] is None)
            seed = f"in seed {run.identity.seed}, " if values else ""
            undefined[name] = seed + run.undefined_metrics[name]

    identity = runs[0].identity if runs else absent[0].identity
    command = no_command = None
    try:
        command = reproducing_command(identity, runs[0].backend if runs else None)
    except NoCommand as reason:
        no_command = str(reason)
    return Row(
        method=identity.method,
        options=identity.options,
        label=label,
        ranked_by=ranked_by,
        variants=variants_of(identity.config),
        runs=runs,
        failed_seeds=failed,
        unfinished_seeds=sorted(unfinished),
        missing_seeds=sorted({*seeds} - finished - unfinished - {*failed}),
        metrics=metrics,
        undefined_metrics=undefined,
        iqm=iqm_interval([run.score for run in runs]) if runs else None,
        costs={name: fmean(r.costs[name] for r in runs) for name in runs[0].costs} if runs else {},
        presets=identity.benchmark.presets if runs and identity.benchmark else None,
        command=command,
        no_command=no_command,
    )


def _rank(rows: list[Row]) -> None:
    means = [row.mean for row in rows if row.mean]
    ranges = rank_ranges([row.scores for row in rows], means, [row.group for row in rows])
    for row, rank in zip(rows, ranges, strict=True):
        row.rank = rank
    for row, below in itertools.pairwise(rows):
        if row.group == below.group:
            row.beats_next = probability_of_improvement(row.scores, below.scores)
            if row.task_scores:
                row.task_beats_next = improvement_over_tasks(row.task_scores, below.task_scores)


def _title(conditions: dict[str, Any]) -> str:
    tasks = conditions.get("benchmark") or conditions["environment"] or conditions.get("dataset")
    title = f"{conditions['setting']} on {_short(tasks, 2 * _LONGEST_VALUE)}"
    if "dataset_kwargs" in conditions and "benchmark" not in conditions:
        title += f" with {_short(conditions['dataset_kwargs'], 2 * _LONGEST_VALUE)}"
    if "task_order" in conditions and "benchmark" not in conditions:
        title += f", task_order={_short(conditions['task_order'])}"
    if "sweep" in conditions:
        title += f", tuning runs of {conditions['sweep']}"
    if conditions["environment"] is None:
        return f"{title}, unfinished runs"
    modified = [f"{name}={_short(conditions.get(name))}" for name in conditions.get("modified", [])]
    return f"{title}, modified: {', '.join(modified)}" if modified else title


def _told_apart(
    names: Sequence[str], options: Sequence[dict[str, Any]], shown: Sequence[str] = ()
) -> list[str]:
    """Add to each name the options in which its namesakes differ, and those that are `shown`."""
    namesakes: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for name, own in zip(names, options, strict=True):
        namesakes[name].append(own)
    differing = {
        name: [
            key
            for key in sorted({key for each in group for key in each})
            if key in shown or len({key_of(each.get(key)) for each in group}) > 1
        ]
        for name, group in namesakes.items()
    }
    labels = []
    for name, own in zip(names, options, strict=True):
        values = ", ".join(f"{key}={_short(own.get(key))}" for key in differing[name])
        labels.append(f"{name} ({values})" if values else name)
    # Values that were cut short may still look alike.
    counts, numbers = Counter(labels), Counter[str]()
    for index, label in enumerate(labels):
        if counts[label] > 1:
            numbers[label] += 1
            labels[index] = f"{label} #{numbers[label]}"
    return labels


def _short(value: Any, longest: int = _LONGEST_VALUE) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return text if len(text) <= longest else f"{text[: longest - 3]}..."
