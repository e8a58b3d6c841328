"""The ranked means and their intervals, as one picture."""

import io
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from sequoia.core.errors import printable
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.columns import decimals_for, rank_text
from sequoia.reports.labels import numbered

_MOST_BOARDS, _MOST_ROWS, _LONGEST_LABEL, _MOST_LINES = 8, 20, 48, 4
_INK, _FAINT = "#2456c4", "#8a93a3"


def as_png(standings: Standings) -> bytes:
    image = io.BytesIO()
    draw(standings).savefig(image, format="png")
    return image.getvalue()


def draw(standings: Standings) -> Figure:
    """Draw a panel for each board that has a finished run."""
    ranked = [board for board in standings.boards if board.ranked_rows]
    boards = ranked[:_MOST_BOARDS]
    heights = [_height_of(board.ranked_rows[:_MOST_ROWS]) for board in boards]
    inches = 0.5 + sum(1.05 + 0.3 * height for height in heights)
    layout = ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.12)
    figure = Figure(figsize=(9, inches), dpi=130, layout=layout)
    footer = "Line: 95% bootstrap interval. Small dots: seeds."
    if ranked[_MOST_BOARDS:]:
        footer += f" The first {_MOST_BOARDS} of {len(ranked)} boards."
    figure.supxlabel(footer if boards else "No run has finished.", fontsize=9, color="0.35")
    if boards:
        panels = figure.subplots(len(boards), squeeze=False, height_ratios=heights)
        for axes, board in zip(panels[:, 0], boards, strict=True):
            _draw_board(axes, board)
    return figure


def _height_of(rows: list[Row]) -> float:
    extra_lines = max(name.count("\n") for name in _names(rows))
    return (len(rows) + 0.4) * max(1, 0.75 + 0.6 * extra_lines)


def _draw_board(axes: Axes, board: Board) -> None:
    rows, decimals, figures = board.ranked_rows[:_MOST_ROWS], decimals_for(board), []
    for place, row in enumerate(rows):
        assert row.mean
        axes.plot(row.scores, [place + 0.25] * len(row.runs), ".", color=_FAINT, markersize=3.5)
        if row.mean.low is not None and row.mean.high is not None:
            axes.plot([row.mean.low, row.mean.high], [place] * 2, color=_INK, linewidth=2.2)
        axes.plot(row.mean.estimate, place, "o", color=_INK, markeredgecolor="white", markersize=8)
        seeds = f"{len(row.runs)}/{len(board.seeds)} seeds"
        figures.append(f"{row.mean.estimate:z.{decimals}f}   {seeds}   rank {rank_text(row)}")

    places = range(len(rows))
    axes.set_yticks(places, _names(rows), parse_math=False)
    axes.set_ylim(len(rows) - 0.3, -0.7)
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(places, figures, fontsize=9, color="0.3")
    if board.has_unit_scale:
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, -0.02), max(high, 1.02))
    unit = "0: random, 1: solved" if board.ranks_normalized_scores else board.raw_unit
    within = ", comparable only at one batch size" if board.has_groups else ""
    axes.set_xlabel(f"mean {board.score_name} ({unit}){within}", fontsize=9)
    title = _cut(board.title, 3 * _LONGEST_LABEL)
    if board.ranked_rows[_MOST_ROWS:]:
        title += f", first {_MOST_ROWS} of {len(board.ranked_rows):,}"
    axes.set_title(textwrap.fill(title, 60), fontsize=11, fontweight="bold", parse_math=False)
    axes.grid(axis="x", color="0.9")
    axes.spines[["top", "right", "left"]].set_visible(False)
    beside.spines["right"].set_visible(False)
    for each in (axes, beside):
        each.tick_params(axis="y", length=0)


def _names(rows: list[Row]) -> list[str]:
    return numbered(["\n".join(map(_wrapped, (row.label, *row.variants.values()))) for row in rows])


def _wrapped(text: str) -> str:
    text = _cut(text, _MOST_LINES * _LONGEST_LABEL)
    is_long = len(text) > _LONGEST_LABEL
    return textwrap.fill(text, _LONGEST_LABEL, break_on_hyphens=False) if is_long else text


def _cut(text: str, longest: int) -> str:
    """Shorten in the middle, since the end is what tells namesakes apart."""
    text, half = printable(text), longest // 2 - 2
    return text if len(text) <= longest else f"{text[:half]}...{text[-half:]}"
