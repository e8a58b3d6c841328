"""Continual World's table, for every Method under a folder."""

import io
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rich.table import Table

from sequoia.core.errors import UsageError, printable
from sequoia.reports.board import Board, Row
from sequoia.reports.columns import decimals_for
from sequoia.reports.ranking import rank_runs
from sequoia.results import Results, mean_interval
from sequoia.results.continual_world import continual_world_metrics, is_from_scratch, learner_key
from sequoia.results.results import load_results
from sequoia.results.summary import PLAIN_RULE, plain_console

_HEADINGS = {
    "performance": "Performance",
    "forgetting": "Forgetting",
    "forward_transfer": "Forward transfer",
}
_LEGEND = """Continual World's metrics, from the tests of eval_every.
Each is a mean over seeds, with a 95% bootstrap interval that takes the reference as exact."""

#: The runs from scratch, by their learner and its options.
_References = dict[str, list[Results]]


def transfer_text(folder: str | Path, reference: str | Path | None = None) -> str:
    """Lay out a table for each board of `folder`. Unset, `reference` is that folder too."""
    found = rank_runs([folder])
    scratch = found if reference is None else rank_runs([reference])
    references: _References = defaultdict(list)
    for row in (row for board in scratch.boards for row in board.ranked_rows):
        for run in filter(is_from_scratch, _results_of(row)):
            references[learner_key(run)].append(run)
    if reference is not None and not references:
        raise UsageError(
            f"No run under {reference} trains from scratch. A reference is runs of one task, or "
            "of a learner with `reset`, such as ppo+reset."
        )
    # Another learner stands in only where the user has named it, and it alone.
    stand_in = next(iter(references.values())) if reference and len(references) == 1 else []
    blocks = [
        _board_text(board, references, stand_in)
        for board in found.boards
        if board.ranked_rows and board.conditions["nb_tasks"] > 1
    ]
    if not blocks:
        raise UsageError(f"No finished run under {folder} has more than one task.")
    skipped = dict.fromkeys([*found.skipped_files, *scratch.skipped_files])
    blocks += [_LEGEND, *(f"Skipped: {printable(line)}" for line in skipped)]
    return "\n\n".join(blocks)


def _results_of(row: Row) -> list[Results]:
    return [load_results(run.folder) for run in row.runs]


def _board_text(board: Board, references: _References, stand_in: list[Results]) -> str:
    table = Table("Method", "Seeds", *_HEADINGS.values(), box=PLAIN_RULE, pad_edge=False)
    labels_by_note: dict[str, dict[str, None]] = defaultdict(dict)
    for row in board.ranked_rows:
        runs = _results_of(row)
        reference = references.get(learner_key(runs[0]), stand_in)
        measured = [continual_world_metrics(run, reference) for run in runs]
        cells = [
            _cell([getattr(each, name) for each in measured], decimals_for(board))
            for name in _HEADINGS
        ]
        table.add_row(printable(row.label), str(len(runs)), *cells)
        notes = [note for each in measured for note in each.notes]
        notes += [
            f"No {name.replace('_', ' ')}: {reason}."
            for each in measured
            for name, reason in each.undefined.items()
        ]
        if not reference:
            notes.append("A reference is the same learner on each task alone, or with +reset.")
        for note in notes:
            labels_by_note[note][row.label] = None

    text = io.StringIO()
    plain_console(text).print(table)
    unit = "normalised scores" if board.is_normalized else board.raw_units
    lines = [f"{printable(board.title)}, in {unit}", *text.getvalue().rstrip().splitlines()]
    lines += [
        printable(f"* {', '.join(labels)}: {note}") for note, labels in labels_by_note.items()
    ]
    lines += [printable(f"* {note}") for note in board.notes]
    return "\n".join(line.rstrip() for line in lines)


def _cell(values: Sequence[float | None], decimals: int) -> str:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return "-"
    mean, form = mean_interval(known), f"z.{decimals}f"
    if mean.low is None or mean.high is None:
        return f"{mean.estimate:{form}}"
    return f"{mean.estimate:{form}} [{mean.low:{form}}, {mean.high:{form}}]"
