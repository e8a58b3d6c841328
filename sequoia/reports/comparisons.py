"""The figures that compare a board's Methods. Each fits one column of a paper, in greyscale too."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from PIL import Image

from sequoia.core.errors import printable
from sequoia.reports.board import MOST_DRAWN_ROWS, Board, Row
from sequoia.results.notebook import PDF_STYLE, Figure, image_of
from sequoia.results.statistics import mean_band
from sequoia.results.summary import bytes_text, mean_score_name

#: In inches: a column of a two-column paper, and a line of its small text.
_WIDTH, _LINE = 3.25, 0.135
_CHARACTERS_IN_A_LINE, _MOST_POINTS, _MOST_MARKS = 46, 200, 10
_MOST_PANELS, _MOST_BOUNDARIES, _PAGES_IN_A_ROW = 10, 20, 4
# Okabe and Ito's colours. In greyscale, the dashes and the markers tell the lines apart.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
_MARKER_ALONE: dict[str, Any] = {"linestyle": "none", "markersize": 5}
_MARKERS = "os^DvPX<"
_STYLE: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.titlepad": 2,
    "axes.labelsize": 7.5,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.labelsize": 7.5,
    "figure.titlesize": 7.5,
    "legend.frameon": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0,
    **{f"{axis}tick.major.{x}": 2 for axis in "xy" for x in ("size", "pad")},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.labelsize": 7 for axis in "xy"},
    # A Method's name is text, whatever it holds.
    "text.parse_math": False,
    "text.usetex": False,
    # Or a user's style would put its markup into the numbers.
    "axes.formatter.use_mathtext": False,
}


def _mean_curves(board: Board, rows: list[Row]) -> Figure:
    """The mean test score over all tasks, through training."""
    figure, (axes,) = _figure(2.05, rows)
    for row in rows:
        steps, scores = row.tests()
        _draw_line(axes, row, steps, scores.mean(2))
    _frame_steps(axes, rows)
    _frame_scores(axes, board.has_unit_scale)
    periods = _periods_of(rows)
    if len(periods) <= _MOST_BOUNDARIES:
        for start, _ in periods[1:]:
            axes.axvline(start, color="0.75", linewidth=0.5, zorder=0)
    else:
        # So many lines would hide the curves, so the tasks get a scale of their own.
        starts = [*(start for start, _ in periods), periods[-1][1]]
        ticks = _round_places(len(starts))
        above = axes.secondary_xaxis("top", xlabel="tasks trained")
        above.set_xticks([starts[at] for at in ticks], list(map(str, ticks)))
        above.set_ticks(starts, minor=True)
        above.tick_params(which="minor", length=1, width=0.3)
    axes.set(xlabel="training steps", ylabel=_test_unit(board, "mean test score"))
    return figure


def _task_curves(board: Board, rows: list[Row]) -> Figure:
    """Each task's test score through training: a panel for each, or if they are many a map."""
    count = board.conditions["nb_tasks"]
    if count > _MOST_PANELS:
        return _task_maps(board, rows)
    across = 1 if count <= 3 else 2
    down = math.ceil(count / across)
    figure, panels = _figure(max(0.4 + 0.8 * down, 2.05), rows, count, across)
    tests, periods = list(map(Row.tests, rows)), _periods_of(rows)
    for place, axes in enumerate(panels):
        for row, (steps, scores) in zip(rows, tests, strict=True):
            _draw_line(axes, row, steps, scores[:, :, place], marks=_MOST_MARKS // across)
        for period in periods[place::count]:
            axes.axvspan(*period, color="0.9", linewidth=0, zorder=0)
        axes.set_title(f"{_task_word(board)} {_task_numbers(board, rows)[place]}", loc="left")
    _frame_steps(panels[0], rows, ticks=6 // across)
    _frame_scores(panels[0], board.has_unit_scale, ticks=5 if count == 1 else 2)
    _label_steps(panels, across)
    if periods:
        panels[0].set_title("shaded: it trains", loc="right", color="0.4")
    figure.supylabel(_test_unit(board, "test score"))
    return figure


def _task_maps(board: Board, rows: list[Row]) -> Figure:
    across = min(len(rows), 2)
    down = math.ceil(len(rows) / across)
    figure, panels = _figure(0.75 + (2 if across == 1 else 1.3) * down, [], len(rows), across)
    tests = [(steps, scores.mean(0)) for steps, scores in map(Row.tests, rows)]
    ends = [pick(means) for _, means in tests for pick in (np.nanmin, np.nanmax)]
    low, high = (0, 1) if board.has_unit_scale else (min(ends), max(ends))
    numbers = _task_numbers(board, rows)
    for axes, row, (steps, means) in zip(panels, rows, tests, strict=True):
        # Each test fills the stretch that leads up to it, back to the task's test before.
        for at in reversed(range(len(means) - 1)):
            means[at] = np.where(np.isnan(means[at]), means[at + 1], means[at])
        places = np.arange(len(numbers) + 1) - 0.5
        mesh = axes.pcolormesh(
            steps, places, means[1:].T, cmap="viridis", vmin=low, vmax=high, rasterized=True
        )
        axes.set_title(_wrapped(row.title_in_figures, _CHARACTERS_IN_A_LINE // across), loc="left")
    shown = _round_places(len(numbers))
    panels[0].set_yticks(shown, [str(numbers[place]) for place in shown])
    panels[0].set_ylim(len(numbers) - 0.5, -0.5)
    _frame_steps(panels[0], rows, ticks=6 // across)
    _label_steps(panels, across)
    for axes in panels[::across]:
        axes.set_ylabel(_task_word(board))
    beyond = ("neither", "min", "max", "both")[int(min(ends) < low) + 2 * int(max(ends) > high)]
    label = _test_unit(board, "test score")
    figure.colorbar(
        mesh, ax=panels, location="bottom", label=label, extend=beyond, aspect=35, pad=0.02
    )
    return figure


def _profile(board: Board, rows: list[Row]) -> Figure:
    """The performance profile: the share of all seeds' and tasks' scores above each threshold."""
    figure, (axes,) = _figure(2.05, rows)
    tables = [np.array(row.task_scores or [[x] for x in row.scores]) for row in rows]
    ends = [pick(each) for each in tables for pick in (np.min, np.max)]
    ends += [0, 1] * board.ranks_normalized_scores
    margin = 0.03 * (np.ptp(ends) or abs(ends[0]) or 1)
    thresholds = np.linspace(min(ends) - margin, max(ends) + margin, _MOST_POINTS)
    for row, table in zip(rows, tables, strict=True):
        _draw_line(axes, row, thresholds, (table[:, :, None] > thresholds).mean(1))
    scores = "tasks and seeds" if rows[0].task_scores else "seeds"
    axes.set(xlim=thresholds[[0, -1]], xlabel=_ranked_unit(board))
    axes.set(ylim=(-0.03, 1.03), ylabel=f"share of {scores} above")
    return figure


def _memory(board: Board, rows: list[Row]) -> Figure:
    """The ranked score against the bytes that each Method keeps."""
    sizes = {id(row): size for row in rows if (size := row.costs.get("state_bytes"))}
    missing = {id(row): "" if id(row) in sizes else " (no size to show)" for row in rows}
    figure, (axes,) = _figure(2.05, rows, suffixes=list(missing.values()), lines=False)
    for row in rows:
        if (size := sizes.get(id(row))) and row.mean:
            style = _style_of(row) | _MARKER_ALONE
            axes.plot(size, row.mean.estimate, **style, clip_on=False, zorder=3)
            if row.mean.low is not None and row.mean.high is not None:
                axes.vlines(size, row.mean.low, row.mean.high, style["color"], linewidth=0.9)
    low, high = min(sizes.values(), default=1e3) / 1.6, max(sizes.values(), default=1e6) * 1.6
    axes.set(xscale="log", xlim=(low, high), xlabel="state kept", ylabel=_ranked_unit(board))
    steps = (1, 2, 5) if high / low < 100 else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=7))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda size, _: bytes_text(size)))
    axes.xaxis.set_minor_formatter(NullFormatter())
    _frame_scores(axes, board.ranks_normalized_scores)
    return figure


FIGURES: dict[str, Callable[[Board, list[Row]], Figure]] = {
    "curves": _mean_curves,
    "task_curves": _task_curves,
    "profile": _profile,
    "memory": _memory,
}


def compare(board: Board, name: str, *, titled: bool = False) -> Figure:
    """Draw one of `FIGURES` for the first rows of a board that has a finished run."""
    rows, count = board.ranked_rows[:MOST_DRAWN_ROWS], len(board.ranked_rows)
    heading = [_wrapped(board.title, _CHARACTERS_IN_A_LINE)] * titled
    heading += [f"The first {len(rows)} of {count:,} rows"] * (count > len(rows))
    with matplotlib.rc_context(_STYLE):
        figure = FIGURES[name](board, rows)
        if text := "\n".join(heading):
            figure.suptitle(text)
            figure.set_figheight(figure.get_figheight() + _LINE * (text.count("\n") + 1.4))
        # Ticks are made as a figure is first drawn, and take the style that is then in force.
        figure.draw_without_rendering()
    figure.set_layout_engine("none")
    return figure


def files_of(boards: Sequence[Board], name: str) -> dict[str, bytes]:
    """Return a PDF with a page for each board, and a PNG of the pages side by side."""
    figures = [compare(board, name, titled=len(boards) > 1) for board in boards]
    if not figures:
        figures = [Figure(figsize=(_WIDTH, 0.5), dpi=300)]
        figures[0].text(0.5, 0.5, "No run has finished.", ha="center", va="center")
    pdf, png = io.BytesIO(), io.BytesIO()
    # With no date, the same runs give the same file.
    with matplotlib.rc_context(PDF_STYLE), PdfPages(pdf, metadata={"CreationDate": None}) as pages:
        for figure in figures:
            pages.savefig(figure)
    images = list(map(image_of, figures))
    width, height = images[0].width, max(each.height for each in images)
    across, down = min(len(images), _PAGES_IN_A_ROW), math.ceil(len(images) / _PAGES_IN_A_ROW)
    sheet = Image.new("RGB", (across * width, down * height), "white")
    for at, image in enumerate(images):
        sheet.paste(image, (at % across * width, at // across * height))
    sheet.save(png, "png", dpi=(300, 300))
    return {f"{name}.pdf": pdf.getvalue(), f"{name}.png": png.getvalue()}


def _figure(
    height: float,
    rows: list[Row],
    count: int = 1,
    across: int = 1,
    *,
    suffixes: Sequence[str] = (),
    lines: bool = True,
) -> tuple[Figure, list[Axes]]:
    """Return a figure of `count` panels with one scale, above a legend of `rows`."""
    ends = suffixes or [""] * len(rows)
    names = [row.title_in_figures + end for row, end in zip(rows, ends, strict=True)]
    columns = max(1, min(_CHARACTERS_IN_A_LINE // (max(map(len, names), default=0) + 4), 3))
    names = [_wrapped(name, _CHARACTERS_IN_A_LINE) for name in names]
    below = _LINE * math.ceil(sum(name.count("\n") + 1 for name in names) / columns)
    figure = Figure(figsize=(_WIDTH, height + below), dpi=300)
    figure.set_layout_engine("constrained", w_pad=0.03, h_pad=0.03)
    grid = figure.subplots(
        math.ceil(count / across), across, sharex=True, sharey=True, squeeze=False
    )
    for spare in grid.flat[count:]:
        spare.remove()
    if rows:
        plain = {} if lines else _MARKER_ALONE
        keys = [Line2D([], [], **_style_of(row) | plain) for row in rows]
        spacing = {"handlelength": 3.2 if lines else 1, "labelspacing": 0.3, "columnspacing": 1.2}
        legend = figure.legend(
            keys,
            ["."] * len(keys),
            loc="outside lower center",
            ncols=columns,
            borderpad=0,
            **spacing,
        )
        # A legend drops a name that starts with an underscore.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set_text(name)
    return figure, list(grid.flat[:count])


def _style_of(row: Row) -> dict[str, Any]:
    place = row.style % MOST_DRAWN_ROWS
    dashes = _DASHES[place % len(_DASHES)]
    return {"color": _COLORS[place], "linestyle": dashes, "marker": _MARKERS[place]}


def _draw_line(
    axes: Axes, row: Row, x: np.ndarray, by_seed: np.ndarray, marks: int = _MOST_MARKS
) -> None:
    """Draw the mean over seeds and its interval, wherever all seeds have a value."""
    (known,) = np.nonzero(~np.isnan(by_seed).any(0))
    known = known[np.linspace(0, len(known) - 1, min(len(known), _MOST_POINTS)).round().astype(int)]
    x, (mean, low, high), style = x[known], mean_band(by_seed[:, known]), _style_of(row)
    every = math.ceil((len(x) - 1) / marks) or 1
    # Lines that coincide then still show a marker each.
    first = every * row.style // MOST_DRAWN_ROWS % every
    axes.plot(x, mean, **style, markevery=(first, every), clip_on=False, zorder=3)
    if len(by_seed) > 1:
        axes.fill_between(x, low, high, color=style["color"], alpha=0.16, linewidth=0)


def _frame_steps(axes: Axes, rows: list[Row], ticks: int = 6) -> None:
    axes.set_xlim(0, rows[0].runs[0].curves.tests.steps[-1])
    axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _label_steps(panels: list[Axes], across: int) -> None:
    for axes in panels[-across:]:
        axes.set_xlabel("training steps")
        axes.tick_params(labelbottom=True)
    if len(panels) % across:
        # It has the place of the missing panel, so it needs no gap between the rows.
        panels[-across].xaxis.set_in_layout(False)


def _frame_scores(axes: Axes, has_unit_scale: bool, ticks: int = 5) -> None:
    if has_unit_scale:
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, -0.04), max(high, 1.04))
    axes.yaxis.set_major_locator(MaxNLocator(ticks + 1, steps=[1, 2, 5, 10]))


def _round_places(count: int) -> list[int]:
    """Return a few round numbers below `count`."""
    ticks = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]).tick_values(0, count - 1)
    return [int(each) for each in ticks if 0 <= each < count]


def _periods_of(rows: list[Row]) -> list[tuple[float, float]]:
    """Return the stages that all runs share. Shuffled tasks of unequal lengths have none."""
    first, *others = (run.curves.periods for row in rows for run in row.runs)
    return first if first and all(each == first for each in others) else []


def _is_shuffled(board: Board) -> bool:
    return board.conditions.get("task_order") == "shuffled"


def _task_word(board: Board) -> str:
    return "task position" if _is_shuffled(board) else "task"


def _task_numbers(board: Board, rows: list[Row]) -> list[int]:
    order = rows[0].runs[0].task_order
    return sorted(order) if _is_shuffled(board) else order


def _test_unit(board: Board, words: str) -> str:
    raw = mean_score_name(board.conditions.get("score"), "test")
    return f"{words} (normalised)" if board.is_normalized else raw


def _ranked_unit(board: Board) -> str:
    return (
        f"{board.score_name} ({'normalised' if board.ranks_normalized_scores else board.raw_unit})"
    )


def _wrapped(text: str, width: int) -> str:
    """Break a name into lines. A long one is cut in the middle, since its end tells it apart."""
    text, half = printable(text), 3 * width // 2 - 4
    text = text if len(text) <= 3 * width else f"{text[:half]}...{text[-half:]}"
    return textwrap.fill(text, width, break_on_hyphens=False)
