"""The cells and captions that every format for people shares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rich.table import Table

from sequoia.core.errors import printable
from sequoia.reports.board import Board, Overall, OverallRow, Row, Standings
from sequoia.reports.runs import DEPEND_ON_BATCH_SIZE, RANKED_BY
from sequoia.results.statistics import Interval, rank_ranges
from sequoia.results.summary import PLAIN_RULE, bytes_text, decimals_to_show

#: What a reader must be told, by the columns that need it.
_EXPLANATIONS = {
    ("mean", "iqm"): "Mean and IQM are over seeds, with 95% bootstrap intervals.",
    ("rank",): "A tied row shows the ranks that its seeds allow.",
    ("beats_next",): (
        "P(> next) is the probability that a run beats one of the next row in the ranking."
    ),
    ("iqm", "beats_next"): "IQM and P(> next) take each run's mean over tasks.",
    ("task_iqm", "task_beats_next"): (
        "Task IQM and Task P are rliable's, which take every task's score."
    ),
    ("learning_curve_area",): "Area is under the learning curves.",
    (): "Backward, Zero-shot and Forward are the transfers.",
    ("forward_transfer",): (
        "Forward is from training episodes, against the certificate's learner from scratch."
    ),
    ("state_bytes",): "State is all that a trained Method saves, with its weights and optimiser.",
}
LEGEND = " ".join(_EXPLANATIONS.values())
#: Each metric's heading, where room is short and where it is not.
METRICS = {
    RANKED_BY: ("Final", "Final performance"),
    "generalization": ("Generalization", "Generalization"),
    "online_performance": ("Online", "Online performance"),
    "learning_curve_area": ("Area", "Area"),
    "forgetting": ("Forgetting", "Forgetting"),
    "backward_transfer": ("Backward", "Backward transfer"),
    "zero_shot_forward_transfer": ("Zero-shot", "Zero-shot transfer"),
    "forward_transfer": ("Forward", "Forward transfer"),
    "dormant_share": ("Dormant", "Dormant share"),
    "cl_score": ("CL score", "CL score"),
}
_LOWER_IS_BETTER, _ONLY_IF_CHOSEN = ("forgetting", "dormant_share"), ("dormant_share", "cl_score")
NEED_ONE_BATCH_SIZE = (*DEPEND_ON_BATCH_SIZE, "forward_transfer")
_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "parameters": ("Parameters", "{:,.0f}".format),
    "state_bytes": ("State", bytes_text),
    "gradient_steps": ("Gradient steps", "{:,.0f}".format),
    "train_steps": ("Train steps", "{:,.0f}".format),
    "valid_steps": ("Valid steps", "{:,.0f}".format),
    "wall_seconds": ("Time", "{:,.1f} s".format),
}
_OF_RANKING = {"beats_next": "P(> next)", "task_iqm": "Task IQM", "task_beats_next": "Task P"}
COLUMN_NAMES = (*METRICS, *_COSTS, "rank", "seeds", "mean", "iqm", *_OF_RANKING)


@dataclass(frozen=True)
class Cell:
    text: str = "-"
    #: What a page sorts by.
    value: float | None = None
    interval: str = ""
    hint: str = ""
    #: Whether no other row is ahead of it in this column, by the rule of the ranks.
    is_best: bool = False

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".rstrip() if self.interval else self.text


@dataclass(frozen=True)
class Column:
    name: str
    heading: str
    cells: Sequence[Cell]
    is_text: bool = False


def column(board: Board, name: str, *, in_full: bool = False) -> Column:
    """Return one of `COLUMN_NAMES`. With `in_full`, its heading is not cut short."""
    rows, decimals, seeds = board.rows, decimals_for(board), len(board.seeds)
    if name in METRICS:
        return Column(name, METRICS[name][in_full], _metric_cells(board, name))
    if name in _COSTS:
        heading, write = _COSTS[name]
        return Column(name, heading, [_figure(row.costs.get(name), write) for row in rows])
    if name in _OF_RANKING:
        write = f"{{:z.{decimals if name == 'task_iqm' else 2}f}}".format
        return Column(name, _OF_RANKING[name], [_figure(getattr(r, name), write) for r in rows])
    if name == "rank":
        return _rank_column(rows)
    if name == "seeds":
        return Column(name, "Seeds", [Cell(f"{len(r.runs)}/{seeds}", len(r.runs)) for r in rows])
    if name == "mean":
        return Column(name, "Mean", _metric_cells(board, board.ranked_by))
    return Column(name, "IQM", [_with_interval(row.iqm, decimals) for row in rows])


def ranking_columns(board: Board) -> list[Column]:
    """The rank, the Method, and the figures that it is ranked by."""
    rank, *others = (column(board, x) for x in ("rank", "seeds", "mean", "iqm", "beats_next"))
    return [rank, method_column(row.title for row in board.rows), *others]


def detail_columns(board: Board) -> list[Column]:
    """The Method, and the other metrics and the costs that any row has."""
    rows, is_held_out = board.rows, board.ranked_by == "generalization"
    count = board.nb_held_out if is_held_out else board.conditions["nb_tasks"]
    names = ["task_iqm", "task_beats_next"] * (count > 1 and any(row.task_scores for row in rows))
    # Its own trained tasks' scores are what a ranking by held-out ones is read against.
    left_out = (board.ranked_by, *_ONLY_IF_CHOSEN, *[RANKED_BY] * (not is_held_out))
    names += [x for x in METRICS if x not in left_out and any(x in row.metrics for row in rows)]
    names += [name for name in _COSTS if any(name in row.costs for row in rows)]
    return [method_column(row.label for row in rows), *(column(board, name) for name in names)]


def tables_of(board: Board) -> list[list[Column]]:
    """Split the columns in two tables, since one would not fit a terminal or a paper."""
    return [ranking_columns(board), *([detail_columns(board)] if board.ranked_rows else [])]


def in_brief(columns: list[Column]) -> list[Column]:
    """Leave the other metrics' intervals as hints, where a screen has no room for them."""

    def hinted(cell: Cell) -> Cell:
        return replace(cell, interval="", hint=cell.hint or cell.interval)

    return [
        replace(each, cells=list(map(hinted, each.cells))) if each.name in METRICS else each
        for each in columns
    ]


def overall_columns(overall: Overall) -> list[Column]:
    """The rank, the Method, its mean on each benchmark, and its mean over them."""

    def cell(figure: Interval | None, rank: tuple[int, int] | None) -> Cell:
        return replace(_with_interval(figure, 3), is_best=rank is not None and rank[0] == 1)

    rows = overall.rows
    columns = [_rank_column(rows), method_column(row.label for row in rows)]
    for at, board in enumerate(overall.boards):
        name = board.conditions["benchmark"] + " (modified)" * bool(board.conditions["modified"])
        parts = (row.parts[at] for row in rows)
        cells = [cell(part.mean, part.rank) if part else Cell() for part in parts]
        columns.append(Column("benchmark", printable(name), cells))
    return [*columns, Column("mean", "Mean", [cell(row.mean, row.rank) for row in rows])]


def method_column(names: Iterable[str]) -> Column:
    return Column("method", "Method", [Cell(printable(name)) for name in names], is_text=True)


def as_table(columns: list[Column]) -> Table:
    """Lay out columns for a terminal or a notebook."""
    table = Table(box=PLAIN_RULE, show_edge=False, pad_edge=False, collapse_padding=True)
    for each in columns:
        table.add_column(each.heading, justify="left" if each.is_text else "right")
    for row in text_rows(columns):
        table.add_row(*row)
    return table


def text_rows(columns: list[Column]) -> Iterable[tuple[str, ...]]:
    return zip(*(map(str, each.cells) for each in in_brief(columns)), strict=True)


def explanations(names: Sequence[str]) -> list[str]:
    """Return the sentences of the legend that these columns need, beside that on intervals."""
    needed = list(_EXPLANATIONS.items())[1:]
    return [sentence for columns, sentence in needed if {*columns} & {*names}]


def caption(board: Board) -> str:
    """Say what was run, and in which unit."""
    shared = board.conditions
    tasks = f"{shared['nb_tasks']:,} task{'s' if shared['nb_tasks'] != 1 else ''}"
    cycles = f", for {board.cycles:,} cycles" if board.cycles > 1 else ""
    if epochs := shared.get("epochs_per_task"):
        steps = f"{epochs:,} epoch{'s' * (epochs > 1)}"
    else:
        steps = f"{shared['train_steps_per_task']:,} steps{cycles}"
    within = " within each batch size" if board.has_groups else ""
    text = f"{tasks} of {steps}, ranked by {board.score_name}{within}."
    if shared.get("class_order") == "shuffled":
        text += " Each seed has its own order of the classes."
    elif not epochs and "benchmark" not in shared and "train_task_schedule" not in shared:
        text += " With no benchmark or schedule, tasks that are sampled differ by seed."
    if shared.get("task_order") == "shuffled":
        text += " Each seed has its own order of the tasks."
    if count := board.nb_held_out:
        text += f" Generalization is the final score on {count:,} held-out task{'s' * (count > 1)}"
        text += f", as a {board.raw_unit}." if board.has_raw_generalization else "."
    if board.is_normalized:
        which = "The other scores" if board.has_raw_generalization else "Scores"
        return f"{text} {which} are normalised: a random policy is 0, and solved is 1."
    return f"{text} Scores are {board.raw_units}." if board.ranked_rows else text


def closing_sections(standings: Standings) -> dict[str, list[str]]:
    """The lists that follow the boards, under their headings."""
    pairs = [
        f"{pair['method']} in {' on '.join(filter(None, [pair['setting'], pair['benchmark']]))}: "
        f"{pair['reason']}"
        for pair in standings.not_applicable
    ]
    sections = {"Not applicable": pairs, "Skipped files": standings.skipped_files}
    return {heading: lines for heading, lines in sections.items() if lines}


def decimals_for(board: Board) -> int:
    """Return the decimals that give the largest mean at least three digits."""
    if board.has_unit_scale:
        return 3
    return decimals_to_show(row.mean.estimate for row in board.rows if row.mean)


def overall_caption(overall: Overall) -> str:
    """Say what a summary's figures are."""
    names = ", ".join(map(printable, overall.left_out))
    return (
        f"The {overall.boards[0].score_name} on each benchmark, normalised so that a random policy "
        "is 0 and solved is 1. Mean weighs the benchmarks alike, and its interval resamples the "
        "seeds of each. A Method that lacks a benchmark has none."
    ) + f" Left out, for want of one board with normalised scores: {names}." * bool(names)


def rank_text(row: Row | OverallRow) -> str:
    if row.rank is None:
        return "-"
    best, worst = row.rank
    return str(best) if best == worst else f"{best}-{worst} tie"


def _rank_column(rows: Sequence[Row | OverallRow]) -> Column:
    cells = [Cell(rank_text(row), place if row.rank else None) for place, row in enumerate(rows)]
    return Column("rank", "Rank", cells, is_text=True)


def _figure(value: float | None, write: Callable[[float], str]) -> Cell:
    return Cell() if value is None else Cell(write(value), value)


def _with_interval(figure: Interval | None, decimals: int) -> Cell:
    if figure is None:
        return Cell()
    ends = ""
    if figure.low is not None:
        ends = f"[{figure.low:z.{decimals}f}, {figure.high:z.{decimals}f}]"
    return Cell(f"{figure.estimate:z.{decimals}f}", figure.estimate, ends)


def _metric_cells(board: Board, name: str) -> list[Cell]:
    decimals, best = 3 if name == "dormant_share" else decimals_for(board), _best_in(board, name)
    return [
        replace(_with_interval(row.metrics[name], decimals), is_best=place in best)
        if name in row.metrics
        else Cell(hint=row.undefined_metrics.get(name, ""))
        for place, row in enumerate(board.rows)
    ]


def _best_in(board: Board, name: str) -> set[int]:
    """Return the places of the rows that no other is ahead of in a metric."""
    rows = {place: row for place, row in enumerate(board.rows) if name in row.metrics}
    sign = -1 if name in _LOWER_IS_BETTER else 1
    values: list[list[Any]] = [[run.metrics[name] for run in row.runs] for row in rows.values()]
    means = [row.metrics[name] if sign > 0 else -row.metrics[name] for row in rows.values()]
    groups = [row.options["batch_size"] for row in rows.values()] * (name in NEED_ONE_BATCH_SIZE)
    ranks = rank_ranges([[sign * each for each in own] for own in values], means, groups)
    return {place for place, (best, _) in zip(rows, ranks, strict=True) if best == 1}
