"""The cells and captions that every format for people shares."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sequoia.core.errors import printable
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.runs import RANKED_BY
from sequoia.results.statistics import Interval
from sequoia.results.summary import decimals_to_show

LEGEND = (
    "Mean and IQM are over seeds, with 95% bootstrap intervals. "
    "A tied row shows the ranks that its seeds allow. "
    "P(> next) is the probability that a run beats one of the next row in the ranking. "
    "IQM and P(> next) take each run's mean over tasks. "
    "Task IQM and Task P are rliable's, which take every task's score. "
    "Area is under the learning curves. "
    "Backward, Zero-shot and Forward are the transfers. "
    "Forward is from training episodes, against the certificate's learner from scratch."
)
_METRIC_HEADINGS = {
    "generalization": "Generalization",
    "online_performance": "Online",
    "learning_curve_area": "Area",
    "forgetting": "Forgetting",
    "backward_transfer": "Backward",
    "zero_shot_forward_transfer": "Zero-shot",
    "forward_transfer": "Forward",
}
_COST_HEADINGS = {"train_steps": "Train steps", "valid_steps": "Valid steps"}


@dataclass(frozen=True)
class Cell:
    text: str = "-"
    #: What a page sorts by.
    value: float | None = None
    interval: str = ""
    hint: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".rstrip() if self.interval else self.text


@dataclass(frozen=True)
class Column:
    heading: str
    cells: Sequence[Cell]
    is_text: bool = False


def ranking_columns(board: Board) -> list[Column]:
    """The rank, the Method, and the figures that it is ranked by."""
    rows, decimals, seeds = board.rows, decimals_for(board), len(board.seeds)
    return [
        Column("Rank", [_rank(row, place) for place, row in enumerate(rows)], is_text=True),
        _method_column(row.title for row in rows),
        Column("Seeds", [Cell(f"{len(row.runs)}/{seeds}", len(row.runs)) for row in rows]),
        Column("Mean", [_with_interval(row.mean, decimals) for row in rows]),
        Column("IQM", [_with_interval(row.iqm, decimals) for row in rows]),
        Column("P(> next)", [_figure(row.beats_next, "{:.2f}".format) for row in rows]),
    ]


def detail_columns(board: Board) -> list[Column]:
    """The Method, the other metrics that any row defines, and the costs."""
    rows, columns = board.rows, [_method_column(row.label for row in board.rows)]
    count = (
        board.nb_held_out if board.ranked_by == "generalization" else board.conditions["nb_tasks"]
    )
    if count > 1 and any(row.task_scores for row in rows):
        write = f"{{:z.{decimals_for(board)}f}}".format
        columns.append(Column("Task IQM", [_figure(row.task_iqm, write) for row in rows]))
        chances = [_figure(row.task_beats_next, "{:.2f}".format) for row in rows]
        columns.append(Column("Task P", chances))
    # Its own trained tasks' scores are what a ranking by held-out ones is read against.
    final = {RANKED_BY: "Final"} if board.ranked_by == "generalization" else {}
    for name, heading in (final | _METRIC_HEADINGS).items():
        if name != board.ranked_by and any(name in row.metrics for row in rows):
            decimals = decimals_for(board)
            columns.append(Column(heading, [_metric(row, name, decimals) for row in rows]))
    for name, heading in _COST_HEADINGS.items():
        columns.append(
            Column(heading, [_figure(r.costs.get(name), "{:,.0f}".format) for r in rows])
        )
    seconds = [_figure(row.costs.get("wall_seconds"), "{:,.1f} s".format) for row in rows]
    return [*columns, Column("Time", seconds)]


def tables_of(board: Board) -> list[list[Column]]:
    """Split the columns in two tables, since one would not fit a terminal or a paper."""
    return [ranking_columns(board), *([detail_columns(board)] if board.ranked_rows else [])]


def caption(board: Board) -> str:
    """Say what was run, and in which unit."""
    shared = board.conditions
    tasks = f"{shared['nb_tasks']:,} task{'s' if shared['nb_tasks'] != 1 else ''}"
    cycles = f", for {board.cycles:,} cycles" if board.cycles > 1 else ""
    steps = f"{shared['train_steps_per_task']:,} steps{cycles}"
    within = " within each batch size" if board.has_groups else ""
    text = f"{tasks} of {steps}, ranked by {board.score_name}{within}."
    if "benchmark" not in shared and "train_task_schedule" not in shared:
        text += " With no benchmark or schedule, tasks that are sampled differ by seed."
    if shared.get("task_order") == "shuffled":
        text += " Each seed has its own order of the tasks."
    if count := board.nb_held_out:
        text += f" Generalization is the final score on {count:,} held-out task{'s' * (count > 1)}"
        text += f", as a {board.raw_unit}." if board.has_raw_generalization else "."
    if board.is_normalized:
        which = "The other scores" if board.has_raw_generalization else "Scores"
        return f"{text} {which} are normalised: a random policy is 0, and solved is 1."
    return f"{text} Scores are {board.raw_unit}s." if board.ranked_rows else text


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


def rank_text(row: Row) -> str:
    if row.rank is None:
        return "-"
    best, worst = row.rank
    return str(best) if best == worst else f"{best}-{worst} tie"


def _method_column(names: Iterable[str]) -> Column:
    return Column("Method", [Cell(printable(name)) for name in names], is_text=True)


def _rank(row: Row, place: int) -> Cell:
    return Cell(rank_text(row), place if row.rank else None)


def _figure(value: float | None, write: Callable[[float], str]) -> Cell:
    return Cell() if value is None else Cell(write(value), value)


def _with_interval(figure: Interval | None, decimals: int) -> Cell:
    if figure is None:
        return Cell()
    ends = ""
    if figure.low is not None:
        ends = f"[{figure.low:z.{decimals}f}, {figure.high:z.{decimals}f}]"
    return Cell(f"{figure.estimate:z.{decimals}f}", figure.estimate, ends)


def _metric(row: Row, name: str, decimals: int) -> Cell:
    if name not in row.metrics:
        return Cell(hint=row.undefined_metrics.get(name, ""))
    full = _with_interval(row.metrics[name], decimals)
    return Cell(full.text, full.value, hint=full.interval)
