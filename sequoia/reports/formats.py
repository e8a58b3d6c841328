"""A leaderboard as text: for a terminal, and as Markdown, LaTeX, JSON and CSV."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table

from sequoia.core.errors import printable
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.columns import (
    LEGEND,
    Column,
    caption,
    closing_sections,
    tables_of,
)
from sequoia.reports.runs import RANKED_BY
from sequoia.results.summary import PLAIN_RULE

_MARKDOWN_SYNTAX = re.compile(
    r"""[][\\`*<>|&$~#@]
    | (?<![^\W_])_ | _(?![^\W_])  # inside a word, an underscore is no emphasis
    | ^[-+] | (?<=\d)[.)](?=\ )   # the start of a list
    | :(?=\S) | (?<=www)\.        # emoji and bare links
    """,
    re.VERBOSE,
)
_LATEX_TEXT = {each: f"\\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # After \\, these would be read as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
FORMAT_VERSION = 1
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_terminal_text(standings: Standings) -> str:
    blocks = []
    for board in standings.boards:
        blocks.append(printable(board.title) + "\n" + caption(board))
        blocks += [_terminal_table(columns) for columns in tables_of(board)]
        blocks.append("\n".join(f"* {printable(note)}" for note in board.notes))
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
    for heading, lines in closing_sections(standings).items():
        blocks += [f"## {heading}", _markdown_list(lines)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_latex(standings: Standings) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for board in standings.boards:
        lines += [r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"]
        lines.append(rf"\caption{{{_latex(f'{board.title}. {caption(board)} {LEGEND}')}}}")
        lines.append(r"\smallskip")
        for columns in tables_of(board):
            lines += _latex_table(columns)
        # Notes name folders and errors, which belong in no paper. The Seeds column remains.
        lines += [r"\end{table*}", *(f"% {printable(note)}" for note in board.notes), ""]
    for heading, entries in closing_sections(standings).items():
        lines += [f"% {heading}: {printable(entry)}" for entry in entries]
    return "\n".join(lines) + "\n"


def _rows(columns: list[Column]) -> Iterator[tuple[str, ...]]:
    return zip(*(map(str, column.cells) for column in columns), strict=True)


def _terminal_table(columns: list[Column]) -> str:
    table = Table(box=PLAIN_RULE, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column.heading, justify="left" if column.is_text else "right")
    for row in _rows(columns):
        table.add_row(*row)
    text = io.StringIO()
    # So wide that no figure is ever cut.
    Console(
        file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False
    ).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text).strip())


def _markdown_table(columns: list[Column]) -> str:
    rows = [[column.heading for column in columns]]
    rows.append(["---" if column.is_text else "---:" for column in columns])
    rows += [
        [
            _markdown(text) if c.heading == "Method" else text
            for c, text in zip(columns, row, strict=True)
        ]
        for row in _rows(columns)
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


def _latex(text: str) -> str:
    escaped = "".join(_LATEX_TEXT.get(each, each) for each in printable(text))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)


def _latex_table(columns: list[Column]) -> list[str]:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    def cell(column: Column, text: str) -> str:
        if column.heading == "Method":
            return _latex(text)
        return text.replace("-", "--" if column.is_text or text == "-" else "$-$")

    alignment = "".join("l" if column.is_text else "r" for column in columns)
    return [
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line([_latex(column.heading) for column in columns]),
        r"\midrule",
        *(line(list(map(cell, columns, row))) for row in _rows(columns)),
        r"\bottomrule",
        r"\end{tabular}\par\medskip",
    ]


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
        "not_applicable": standings.not_applicable,
        "skipped_files": standings.skipped_files,
    }
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def as_csv(standings: Standings) -> str:
    lines = [_csv_row(board, row) for board in standings.boards for row in board.rows]
    headings = dict.fromkeys(name for line in lines for name in line)
    text = io.StringIO()
    writer = csv.DictWriter(text, [*(name for name in headings if name != "command"), "command"])
    writer.writeheader()
    writer.writerows({name: _as_text(value) for name, value in line.items()} for line in lines)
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
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
