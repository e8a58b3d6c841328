"""Runs and their curves as tables of data: pandas DataFrames, and runs.csv."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sequoia.core.errors import UsageError, warn
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.formats import csv_text
from sequoia.reports.identity import EXECUTION_OPTIONS
from sequoia.reports.ranking import rank_runs
from sequoia.reports.runs import FinishedRun
from sequoia.results.records import COSTS

if TYPE_CHECKING:
    from pandas import DataFrame

_FIRST_COLUMNS = ("setting", "benchmark", "method", "seed", "folder")
_CURVE_COLUMNS = ("kind", "task", "step", "score", "raw_score", "episodes")
_MOST_WARNED_OF = 5


def load_runs(*folders: str | Path, merge_edits: bool = False) -> DataFrame:
    """Return a pandas DataFrame with a row for each finished run, as the boards count them.

    Its columns are `setting`, `benchmark`, `method`, `seed` and `folder`; `board` and `label`,
    which name the run's board and its row there; and every metric, cost and option.

    Args:
        *folders: Runs are found anywhere under them.
        merge_edits: As for `build_leaderboard`.
    """
    import pandas

    standings = _standings_of(folders, merge_edits)
    frame = pandas.DataFrame(run_records(standings))
    figures = {name for *_, run in _each_run(standings) for name in (*run.metrics, *COSTS)}
    # A column that no run has a value in is still one of numbers.
    return frame.astype(dict.fromkeys(figures, float))


def load_curves(*folders: str | Path, merge_edits: bool = False) -> DataFrame:
    """Return a long pandas DataFrame with a row for each point of each task's curves.

    Beside the first five columns of `load_runs`, and `board` and `label`, it has `kind` (`train`,
    `test` or `held_out`), `task`, `step`, `score`, `raw_score` and `episodes`. `score` is
    normalised where the run's metrics are.

    Args:
        *folders: Runs are found anywhere under them.
        merge_edits: As for `build_leaderboard`.
    """
    import pandas

    runs = list(_each_run(_standings_of(folders, merge_edits)))
    names = pandas.DataFrame(_names_of(*each) for each in runs)
    points = [run.curves.points() for *_, run in runs]
    frame = names.loc[names.index.repeat([len(each[0]) for each in points])].reset_index(drop=True)
    columns = zip(_CURVE_COLUMNS, map(np.concatenate, zip(*points, strict=True)), strict=True)
    frame = frame.assign(**dict(columns))
    return frame[[*_FIRST_COLUMNS, *_CURVE_COLUMNS, "board", "label"]]


def runs_csv(standings: Standings) -> str:
    records = run_records(standings)
    # pandas refuses a file that has no header.
    return csv_text(records, last=() if records else _FIRST_COLUMNS)


def run_records(standings: Standings) -> list[dict[str, Any]]:
    """Return a dict for each run, all with the same keys. None is a missing value."""
    parts = [_parts_of(*each) for each in _each_run(standings)]
    names = dict.fromkeys(name for kind in zip(*parts, strict=True) for x in kind for name in x)
    return [names | {name: x for part in own for name, x in part.items()} for own in parts]


def _parts_of(board: Board, row: Row, run: FinishedRun) -> list[dict[str, Any]]:
    identity, record = run.identity, run.identity.benchmark
    setting = identity.config["setting"]
    about = {
        "is_normalized": run.is_normalized,
        "modified": " ".join(record.modified) if record else "",
        "presets": record and record.presets,
        "environment": identity.environment,
    }
    # The backend that `auto` chose tells more than the option.
    where = {name: setting.get(name) for name in EXECUTION_OPTIONS} | {"backend": run.backend}
    options = {name: x for name, x in setting.items() if name not in ("name", "benchmark")} | where
    # These are stored as unset, and `groupby` would silently drop their runs.
    options |= {"cycles": board.cycles, "score": setting.get("score") or "return"}
    options |= identity.method_flags
    return [
        _names_of(board, row, run) | about,
        run.metrics,
        dict.fromkeys(COSTS) | run.costs,
        {name: _hashable(each) for name, each in options.items()},
    ]


def _names_of(board: Board, row: Row, run: FinishedRun) -> dict[str, Any]:
    shared, identity = board.conditions, run.identity
    first = shared["setting"], shared.get("benchmark"), row.method, identity.seed, str(run.folder)
    names = dict(zip(_FIRST_COLUMNS, first, strict=True))
    return names | {"board": board.title, "label": row.label}


def _hashable(value: Any) -> Any:
    """So that a DataFrame can be grouped by an option such as `ppo.hidden`."""
    parts = value if isinstance(value, list) else [value]
    if any(isinstance(each, dict) for each in parts):
        return json.dumps(value)
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _each_run(standings: Standings) -> Iterator[tuple[Board, Row, FinishedRun]]:
    for board in standings.boards:
        yield from ((board, row, run) for row in board.rows for run in row.runs)


def _standings_of(folders: tuple[Any, ...], merge_edits: bool) -> Standings:
    """Rank the runs, and warn of each that a mean over the frame would silently lack."""
    given: list[Any] = [
        x for each in folders for x in ([each] if isinstance(each, str | os.PathLike) else each)
    ]
    standings = rank_runs(given, merge_edits=merge_edits)
    lacking = list(standings.skipped_files)
    for board in standings.boards:
        for row in board.rows:
            states = {
                "failed": row.failed_seeds,
                "is unfinished": row.unfinished_seeds,
                "is missing": row.missing_seeds,
            }
            lacking += [
                f"Seed {seed} of {row.label} in {board.title} {state}."
                for state, seeds in states.items()
                for seed in seeds
            ]
    more = [f"And {len(lacking) - _MOST_WARNED_OF:,} more."] * (len(lacking) > _MOST_WARNED_OF)
    told = " ".join([*lacking[:_MOST_WARNED_OF], *more])
    if not any(board.ranked_rows for board in standings.boards):
        raise UsageError(f"No run in {', '.join(map(str, given))} has finished. {told}".strip())
    if lacking:
        warn(f"Some runs are left out. {told}", stacklevel=3)
    return standings
