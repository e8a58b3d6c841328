"""Boards as LaTeX tables that a paper can take as they are."""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

from sequoia.config.names import resolve_name
from sequoia.core.errors import UsageError, printable
from sequoia.reports import columns as shared
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.columns import Cell, Column

_PREAMBLE = (
    r"% Needs \usepackage{booktabs}. With \usepackage{graphicx}, a table that is too wide shrinks.",
    r"\providecommand{\resizebox}[3]{#3}",
)
_BOLD = "Bold marks the best in each metric, and those that the seeds cannot tell from it."
_AS_TEXT = {each: f"\\{each}" for each in "&%$#_{}"} | {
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
# pdfLaTeX has no Greek in text, and an ablation's rows are often named with it.
_AS_TEXT |= {
    letter: "$\\" + (name.title() if letter.isupper() else name) + "$"
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
    for name in [unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")]
}
_AS_TEXT |= dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧο", "ABEZHIKMNOPTYXo", strict=True))  # noqa: RUF001
_MATH_SIGNS = "varsigma epsilon vartheta phi ell leq geq neq approx infty"
_AS_TEXT |= {
    sign: f"$\\{name}$" for sign, name in zip("ςϵϑϕℓ≤≥≠≈∞", _MATH_SIGNS.split(), strict=True)
}
_AS_TEXT["\N{MINUS SIGN}"] = "$-$"
#: What fits the text of a paper, in characters, and in columns where none were chosen.
_LINE_WIDTH, _MOST_COLUMNS = 80, 6
#: A longer name takes several lines, or it would shrink the whole table.
_NAME_WIDTH = 48


def as_latex(standings: Standings, columns: Sequence[str] = ()) -> str:
    """Return a table for each board and each summary. `columns` chooses those of the boards."""
    names = read_columns(columns)
    lines, labels = list(_PREAMBLE), Counter[str]()
    for board in standings.boards:
        tables = _tables_of(board, names)
        shown = [column.name for table in tables for column in table]
        sentences = [f"{board.title}.", shared.caption(board), _seeds_sentence(board.rows), _BOLD]
        sentences += [_batch_sentence(board, tables)]
        sentences += [*shared.explanations(shown), *_variant_sentences(board.rows)]
        tasks = board.conditions.get("benchmark") or board.conditions["environment"]
        lines += _float(sentences, _label(f"{board.conditions['setting']}:{tasks}", labels), tables)
        # Notes name folders and errors, which belong in no paper. The Seeds column remains.
        lines += [*(f"% {printable(note)}" for note in board.notes), ""]
    for overall in standings.overalls:
        rows = [part for row in overall.rows for part in row.parts if part]
        sentences = [f"{overall.title}.", shared.overall_caption(overall), _seeds_sentence(rows)]
        sentences += [_BOLD, *_variant_sentences(rows)]
        table = [each for each in shared.overall_columns(overall) if each.name != "rank"]
        lines += [*_float(sentences, _label(f"{overall.setting}:overall", labels), [table]), ""]
    for heading, entries in shared.closing_sections(standings).items():
        lines += [f"% {heading}: {printable(entry)}" for entry in entries]
    return "\n".join(lines) + "\n"


def read_columns(given: str | Sequence[str]) -> list[str]:
    """Return the columns' names as they are spelt, or refuse an unknown one."""
    words = re.findall(r"[^\s,]+", given if isinstance(given, str) else " ".join(map(str, given)))
    names = [resolve_name(word, shared.COLUMN_NAMES, "column") for word in words]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"The column {twice[0]} is given twice.")
    return names


def _tables_of(board: Board, names: list[str]) -> list[list[Column]]:
    method = shared.method_column(row.label for row in board.rows)
    if not names:
        ranking, *details = shared.tables_of(board)
        rest = [column for table in details for column in table[1:]]
        parts = (rest[at : at + _MOST_COLUMNS] for at in range(0, len(rest), _MOST_COLUMNS))
        return [[ranking[0], method, *ranking[2:]], *([method, *part] for part in parts)]
    # Or a row's failed and missing seeds would not show.
    is_uneven = any(len(row.runs) < len(board.seeds) for row in board.rows)
    names = ["seeds"] * (is_uneven and "seeds" not in names) + names
    return [[method, *(shared.column(board, name, in_full=True) for name in names)]]


def _seeds_sentence(rows: Sequence[Row]) -> str:
    counts = sorted({len(row.runs) for row in rows if row.runs})
    if counts in ([], [1]):
        return "One seed gives no interval." * len(counts)
    span = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    return f"Figures are means over {span} seeds, with 95% bootstrap intervals."


def _batch_sentence(board: Board, tables: list[list[Column]]) -> str:
    """Or a row that is bold for want of a rival would pass for one that ties with the best."""
    names = (*shared.NEED_ONE_BATCH_SIZE, *["mean"] * board.has_groups)
    headings = [each.heading for table in tables for each in table if each.name in names]
    labels: dict[int, list[str]] = {}
    for row in board.ranked_rows:
        labels.setdefault(row.options["batch_size"], []).append(row.label)
    if not headings or len(labels) < 2:
        return ""
    sizes = "; ".join(f"{size} for {' and '.join(each)}" for size, each in labels.items())
    return f"In {' and '.join(headings)}, each batch size has its own best: it is {sizes}."


def _variant_sentences(rows: Sequence[Row]) -> list[str]:
    labels: dict[str, dict[str, None]] = {}
    for row in rows:
        for variant in row.variants.values():
            labels.setdefault(variant, {})[row.label] = None
    return [f"In {' and '.join(each)}: {variant}." for variant, each in labels.items()]


def _label(name: str, taken: Counter[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9:]+", "-", name).strip("-")
    taken[name] += 1
    return f"tab:{name}" + (f":{taken[name]}" if taken[name] > 1 else "")


def _float(sentences: list[str], label: str, tables: list[list[Column]]) -> list[str]:
    return [
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_text(' '.join(filter(None, sentences)))}}}",
        rf"\label{{{label}}}",
        r"\smallskip",
        *(line for table in tables for line in _tabular(table)),
        r"\end{table*}",
    ]


def _tabular(columns: list[Column]) -> Iterator[str]:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    widths = (max(map(len, [each.heading, *map(str, each.cells)])) + 2 for each in columns)
    is_stacked = sum(widths) > _LINE_WIDTH
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{{''.join('l' if each.is_text else 'r' for each in columns)}}}"
    yield from (r"\toprule", line([_text(each.heading) for each in columns]), r"\midrule")
    for cells in zip(*(each.cells for each in columns), strict=True):
        figures = list(map(_figure, columns, cells))
        intervals = [c.interval and rf"{{\scriptsize{_signed(c.interval)}}}" for c in cells]
        if is_stacked and any(intervals):
            yield from (line(figures) + "[-1pt]", line(intervals) + "[2pt]")
        else:
            yield line([" ".join(pair).strip() for pair in zip(figures, intervals, strict=True)])
    yield from (r"\bottomrule", r"\end{tabular}}\par\medskip")


def _figure(column: Column, cell: Cell) -> str:
    if column.name == "method":
        lines = textwrap.wrap(cell.text, _NAME_WIDTH, break_on_hyphens=False)
        if len(lines) < 2:
            return _text(cell.text)
        # Its last line stands beside the figures, so that their intervals can follow at once.
        return r"\begin{tabular}[b]{@{}l@{}}" + r"\\\ ".join(map(_text, lines)) + r"\end{tabular}"
    text = (
        cell.text.replace("-", "--") if column.is_text or cell.text == "-" else _signed(cell.text)
    )
    return rf"\textbf{{{text}}}" if cell.is_best else text


def _signed(figures: str) -> str:
    return figures.replace("-", "$-$")


def _text(text: str) -> str:
    escaped = "".join(_AS_TEXT.get(each, each) for each in printable(text))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)
