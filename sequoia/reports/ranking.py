"""Sorting runs into boards and rows, and ranking those."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from sequoia.config.names import resolve_name
from sequoia.config.stored import NoCommand
from sequoia.core.errors import UsageError
from sequoia.reports.board import MOST_DRAWN_ROWS, Board, Row, Standings
from sequoia.reports.edits import edit_notes, with_marks
from sequoia.reports.headroom import add_headroom_notes
from sequoia.reports.identity import Identity, key_of, reproducing_command
from sequoia.reports.labels import RowChoice, title_of, told_apart
from sequoia.reports.notes import board_notes, repeat_notes
from sequoia.reports.overall import overalls_of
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

_NOT_IN_TITLES = ("modified", "random_scores", "solved_scores", "environment")
#: The runs of each row of one board, by the row's label.
_Entrants = dict[str, list[Run]]


def rank_runs(
    folders: str | Path | Iterable[str | Path],
    *,
    rank_by: str = RANKED_BY,
    merge_edits: bool = False,
    rows: Sequence[str] = (),
    rename: Mapping[str, str] | Sequence[str] = (),
) -> Standings:
    """Read and rank the runs under some folders. `build_leaderboard` describes the arguments."""
    rank_by = resolve_name(rank_by, RANKING_METRICS, "metric to rank by")
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    paths = [Path(os.path.expanduser(folder)) for folder in given]
    found = find_runs(paths)
    runs: list[Run] = [*found.finished, *found.absent]
    if not runs and not found.not_applicable:
        where = ", ".join(map(str, paths)) or "no folder"
        raise UsageError("\n".join([f"No runs were found in {where}.", *found.skipped_files]))

    members = _grouped(with_marks(runs, merge_edits=merge_edits), lambda x: key_of(x.conditions))
    conditions = [group[0].identity.conditions for group in members]
    titles = told_apart(
        [title_of(each) for each in conditions],
        [{n: v for n, v in each.items() if n not in _NOT_IN_TITLES} for each in conditions],
    )
    entrants = [_entrants(rank_by, group) for group in members]
    known = {label for each in entrants for label in each} | {run.identity.method for run in runs}
    choice, boards = RowChoice(rows, rename, known), []
    for title, own in sorted(zip(titles, entrants, strict=True), key=lambda pair: pair[0]):
        if own := {x: own[x] for x in own if choice.wants(x, own[x][0].identity.method)}:
            boards.append(_board(rank_by, title, own, choice))
    add_headroom_notes(boards, paths)
    _give_styles(boards)
    return Standings(
        boards=boards,
        not_applicable=sorted(found.not_applicable, key=lambda pair: list(pair.values())),
        skipped_files=found.skipped_files,
        overalls=overalls_of(boards),
    )


def _grouped(runs: list[Run], key: Callable[[Identity], str]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        groups[key(run.identity)].append(run)
    return [groups[each] for each in sorted(groups)]


def _scored_by(metric: str, run: FinishedRun) -> FinishedRun:
    if (score := run.metrics.get(metric)) is None:
        reason = run.undefined_metrics.get(metric, "it has no test_tasks")
        raise UsageError(f"{run.folder} has no {metric}: {reason}.")
    return replace(run, score=score)


def _entrants(ranked_by: str, runs: list[Run]) -> _Entrants:
    members = _grouped(runs, lambda identity: identity.row_key)
    identities = [group[0].identity for group in members]
    batch_sizes = {key_of(each.options["batch_size"]) for each in identities}
    shown = ["batch_size"] if ranked_by in DEPEND_ON_BATCH_SIZE and len(batch_sizes) > 1 else []
    names, options = [each.method for each in identities], [each.options for each in identities]
    return dict(zip(told_apart(names, options, shown), members, strict=True))


def _board(ranked_by: str, title: str, entrants: _Entrants, choice: RowChoice) -> Board:
    runs = [run for group in entrants.values() for run in group]
    seeds = sorted({run.identity.seed for run in runs})
    rows: list[Row] = []
    notes: list[str] = []
    for label, group in entrants.items():
        repeats = _by_seed(_scored_by(ranked_by, x) for x in group if isinstance(x, FinishedRun))
        absent = [run for run in group if isinstance(run, AbsentRun)]
        row = _row(ranked_by, label, [same_seed[0] for same_seed in repeats], absent, seeds)
        if name := choice.new_name(label, row.method):
            row.label, row.is_renamed = name, True
        rows.append(row)
        notes += repeat_notes(row.label, repeats)
    if twice := [label for label, count in Counter(row.label for row in rows).items() if count > 1]:
        raise UsageError(f"Two rows of {title} would be named {twice[0]}.")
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
    ordered = sorted(runs, key=lambda run: (run.identity.seed, run.digest, *run.costs.items()))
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

    costs = [x for run in runs[:1] for x in run.costs if all(x in each.costs for each in runs)]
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
        costs={name: fmean(run.costs[name] for run in runs) for name in costs},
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


def _give_styles(boards: list[Board]) -> None:
    """A row looks the same in the figures of every board, if there are styles enough."""
    drawn = [board.ranked_rows[:MOST_DRAWN_ROWS] for board in boards]
    labels = list(dict.fromkeys(row.label for rows in drawn for row in rows))
    for rows in drawn:
        for place, row in enumerate(rows):
            row.style = place if len(labels) > MOST_DRAWN_ROWS else labels.index(row.label)
