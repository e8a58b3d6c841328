"""Sorting runs into boards and rows."""

import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from sequoia.core.errors import UsageError
from sequoia.core.names import resolve_name
from sequoia.experiments.flag_words import NoCommand
from sequoia.experiments.leaderboard.board import Board, Leaderboard, Row
from sequoia.experiments.leaderboard.commands import reproducing_command
from sequoia.experiments.leaderboard.identity import key_of
from sequoia.experiments.leaderboard.notes import board_notes, repeat_notes
from sequoia.experiments.leaderboard.ranking import rank_ranges
from sequoia.experiments.leaderboard.reading import find_runs
from sequoia.experiments.leaderboard.runs import RANKED_BY, RANKING_METRICS, AbsentRun, FinishedRun
from sequoia.results.statistics import iqm_interval, mean_interval, probability_of_improvement

Run = FinishedRun | AbsentRun
_LONGEST_VALUE = 40
_NOT_IN_TITLES = ("modified", "random_scores", "solved_scores", "environment")


def build_leaderboard(
    folders: str | Path | Iterable[str | Path], *, rank_by: str = RANKED_BY
) -> Leaderboard:
    """Rank the runs found anywhere under one folder or several."""
    rank_by = resolve_name(rank_by, RANKING_METRICS, "metric to rank by")
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    paths = [Path(os.path.expanduser(folder)) for folder in given]
    found = find_runs(paths)
    runs: list[Run] = [*(_scored_by(rank_by, run) for run in found.finished), *found.absent]
    if not runs and not found.not_applicable:
        where = ", ".join(map(str, paths)) or "no folder"
        raise UsageError("\n".join([f"No runs were found in {where}.", *found.skipped_files]))

    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[key_of(run.identity.conditions)].append(run)
    members = [groups[key] for key in sorted(groups)]
    conditions = [group[0].identity.conditions for group in members]
    titles = _told_apart(
        [_title(each) for each in conditions],
        [{n: v for n, v in each.items() if n not in _NOT_IN_TITLES} for each in conditions],
    )
    return Leaderboard(
        boards=sorted(
            map(partial(_board, rank_by), titles, members), key=lambda board: board.title
        ),
        not_applicable=sorted(found.not_applicable, key=lambda pair: list(pair.values())),
        skipped_files=found.skipped_files,
    )


def _scored_by(metric: str, run: FinishedRun) -> FinishedRun:
    if (score := run.metrics[metric]) is None:
        raise UsageError(f"{run.folder} has no {metric}: {run.undefined_metrics[metric]}.")
    return replace(run, score=score)


def _board(ranked_by: str, title: str, runs: list[Run]) -> Board:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[key_of([run.identity.method, run.identity.options])].append(run)
    members = [groups[key] for key in sorted(groups)]
    identities = [group[0].identity for group in members]
    labels = _told_apart([each.method for each in identities], [e.options for e in identities])
    seeds = sorted({run.identity.seed for run in runs})

    rows: list[Row] = []
    notes: list[str] = []
    for label, group in zip(labels, members, strict=True):
        repeats = _by_seed(run for run in group if isinstance(run, FinishedRun))
        absent = [run for run in group if isinstance(run, AbsentRun)]
        rows.append(_row(ranked_by, label, [same_seed[0] for same_seed in repeats], absent, seeds))
        notes += repeat_notes(label, repeats)
    rows.sort(key=lambda row: (row.mean is None, -row.mean.estimate if row.mean else 0, row.label))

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
    board.notes = board_notes(board) + notes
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
    ranges = rank_ranges([row.scores for row in rows], [row.mean for row in rows if row.mean])
    for row, rank in zip(rows, ranges, strict=True):
        row.rank = rank
    for row, below in itertools.pairwise(rows):
        row.beats_next = probability_of_improvement(row.scores, below.scores)


def _title(conditions: dict[str, Any]) -> str:
    tasks = conditions.get("benchmark") or conditions["environment"] or conditions.get("dataset")
    title = f"{conditions['setting']} on {_short(tasks, 2 * _LONGEST_VALUE)}"
    if "sweep" in conditions:
        title += f", tuning runs of {conditions['sweep']}"
    if conditions["environment"] is None:
        return f"{title}, unfinished runs"
    modified = [f"{name}={_short(conditions.get(name))}" for name in conditions.get("modified", [])]
    return f"{title}, modified: {', '.join(modified)}" if modified else title


def _told_apart(names: Sequence[str], options: Sequence[dict[str, Any]]) -> list[str]:
    """Add to each name the options in which its namesakes differ."""
    namesakes: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for name, own in zip(names, options, strict=True):
        namesakes[name].append(own)
    differing = {
        name: [
            key
            for key in sorted({key for each in group for key in each})
            if len({key_of(each.get(key)) for each in group}) > 1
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
