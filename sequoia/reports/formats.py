"""A leaderboard as text: for a terminal, and as Markdown, JSON and CSV."""

import csv
import io
import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from rich.console import Console

from sequoia.core.errors import printable
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.columns import (
    LEGEND,
    Column,
    as_table,
    caption,
    closing_sections,
    overall_caption,
    overall_columns,
    tables_of,
    text_rows,
)
from sequoia.reports.runs import RANKED_BY
from sequoia.results.records import COSTS

_MARKDOWN_SYNTAX = re.compile(
    r"""[][\\`*<>|&$~#@]
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word, an underscore is no emphasis
    | ^[-+] | (?<=\d)[.)](?=\ )   # the start of a list
    | :(?=\S) | (?<=www)\.        # emoji and bare links
    """,
    re.VERBOSE,
)
FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_terminal_text(standings: Standings) -> str:
    blocks = []
    for board in standings.boards:
        blocks.append(printable(board.title) + "\n" + caption(board))
        blocks += [terminal_table(columns) for columns in tables_of(board)]
        blocks.append("\n".join(f"* {printable(note)}" for note in board.notes))
    for overall in standings.overalls:
        blocks.append(printable(overall.title) + "\n" + overall_caption(overall))
        blocks.append(terminal_table(overall_columns(overall)))
    blocks.append(LEGEND.replace(". ", ".\n"))
    for heading, lines in closing_sections(standings).items():
        blocks.append("\n".join([f"{heading}:", *(f"* {printable(line)}" for line in lines)]))
    return "\n\n".join(filter(None, blocks))


def as_markdown(standings: Standings) -> str:
    blocks = ["# Leaderboard", _markdown(LEGEND)]
    for board in standings.boards:
        blocks += [f"## {_markdown(board.title)}", caption(board)]
        blocks += [_markdown_table(columns) for columns in tables_of(board)]
        blocks += [_markdown_list(board.notes), _markdown_commands(board)]
    for overall in standings.overalls:
        blocks += [f"## {_markdown(overall.title)}", overall_caption(overall)]
        blocks.append(_markdown_table(overall_columns(overall)))
    for heading, lines in closing_sections(standings).items():
        blocks += [f"## {heading}", _markdown_list(lines)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def terminal_table(columns: list[Column]) -> str:
    text = io.StringIO()
    # So wide that no figure is ever cut.
    Console(
        file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False
    ).print(as_table(columns))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text).strip())


def _markdown_table(columns: list[Column]) -> str:
    rows = [[_markdown(x.heading) if x.name == "benchmark" else x.heading for x in columns]]
    rows.append(["---" if column.is_text else "---:" for column in columns])
    rows += [
        [
            _markdown(text) if c.name == "method" else text
            for c, text in zip(columns, row, strict=True)
        ]
        for row in text_rows(columns)
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_list(lines: list[str]) -> str:
    return "\n".join(f"- {_markdown(line)}" for line in lines)


def _markdown_commands(board: Board) -> str:
    text = "\n".join(
        printable(f"# {row.title}")
        + "\n"
        + (row.command or printable(f"# No command: {row.no_command}."))
        for row in board.rows
    )
    # Each line starts with # or the program's name, so none can close the fence.
    return f"```bash\n{text}\n```"


def as_json(standings: Standings) -> str:
    content = {
        "format_version": FORMAT_VERSION,
        "boards": [
            {
                "title": board.title,
                "conditions": board.conditions,
                "is_normalized": board.is_normalized,
                "ranked_by": board.ranked_by,
                "seeds": board.seeds,
                "rows": [_json_row(row) for row in board.rows],
                "probability_of_improvement": board.improvement_matrix(),
                "notes": board.notes,
            }
            for board in standings.boards
        ],
        "overalls": [
            {
                "setting": overall.setting,
                "boards": [board.title for board in overall.boards],
                "left_out": overall.left_out,
                "rows": [
                    {"label": row.label, "mean": row.mean and asdict(row.mean), "rank": row.rank}
                    for row in overall.rows
                ],
            }
            for overall in standings.overalls
        ],
        "not_applicable": standings.not_applicable,
        "skipped_files": standings.skipped_files,
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def as_csv(standings: Standings) -> str:
    lines = [_csv_row(board, row) for board in standings.boards for row in board.rows]
    # Newer columns follow those that a script may read by their place.
    return csv_text(lines, last=("command", "task_iqm", "task_beats_next", "variants", *COSTS))


def csv_text(lines: list[dict[str, Any]], last: Sequence[str] = ()) -> str:
    """Return CSV with a column for each key of any line. No cell of it runs as a formula."""
    headings = [*{name: None for line in lines for name in line if name not in last}, *last]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, headings))
    writer.writerows([_as_text(line.get(name)) for name in headings] for line in lines)
    return text.getvalue()


def _json_row(row: Row) -> dict[str, Any]:
    named = ("label", "method", "options", "variants", "rank", "seeds", "scores", "failed_seeds")
    named_last = ("undefined_metrics", "beats_next", "costs", "presets", "command", "no_command")
    return {
        **{name: getattr(row, name) for name in (*named, "unfinished_seeds", "missing_seeds")},
        "mean": row.mean and asdict(row.mean),
        "iqm": row.iqm and asdict(row.iqm),
        "metrics": dict.fromkeys(row.undefined_metrics)
        | {name: asdict(figure) for name, figure in row.metrics.items()},
        **{name: getattr(row, name) for name in named_last},
        "task_iqm": row.task_iqm,
        "task_beats_next": row.task_beats_next,
        "folders": [str(run.folder) for run in row.runs],
    }


def _csv_row(board: Board, row: Row) -> dict[str, Any]:
    shared, (best, worst) = board.conditions, row.rank or (None, None)
    line = {
        "board": board.title,
        **{name: shared.get(name) for name in ("setting", "benchmark", "fingerprint")},
        "environment": shared["environment"],
        "modified": " ".join(shared.get("modified", [])),
        "is_normalized": board.is_normalized,
        "ranked_by": board.ranked_by,
        "method": row.label,
        "best_rank": best,
        "worst_rank": worst,
        "seeds": len(row.runs),
        "failed_seeds": " ".join(map(str, row.failed_seeds)),
        "unfinished_seeds": " ".join(map(str, row.unfinished_seeds)),
        "missing_seeds": " ".join(map(str, row.missing_seeds)),
        "beats_next": row.beats_next,
    }
    same_as_mean = RANKED_BY if board.ranked_by == RANKED_BY else None
    figures = {"mean": row.mean, "iqm": row.iqm}
    figures |= {name: each for name, each in row.metrics.items() if name != same_as_mean}
    for name, figure in (figures | dict.fromkeys(row.undefined_metrics)).items():
        values = asdict(figure).values() if figure else [None] * 3
        line |= zip((name, f"{name}_low", f"{name}_high"), values, strict=True)
    line |= row.costs | {"task_iqm": row.task_iqm, "task_beats_next": row.task_beats_next}
    return line | {"variants": "; ".join(row.variants.values()), "command": row.command}


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless a quote comes first."""
    if isinstance(value, tuple | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
