"""A run's figures. They are made without pyplot, so they need no display.

Margins are in inches, and set by hand: a layout engine would draw each figure three times.
"""

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, PercentFormatter

from sequoia.core.errors import printable
from sequoia.results.measures import MeasuredRun, Scale, reference_areas, scores_by_step
from sequoia.results.metrics import Undefined
from sequoia.results.notebook import Figure
from sequoia.results.records import UNIT_SCORES, stage_curves, total_steps, training_periods
from sequoia.results.summary import decimals_for, labelled_rows, mean_score_name, title_of

_MOST_NAMED_TASKS, _MOST_WRITTEN_ROWS = 10, 32
_LEGEND_WIDTH, _BAR_GAP, _BAR_WIDTH = 1.2, 0.25, 0.18
_MOST_PANELS, _MOST_COLUMNS, _ROWS_BEFORE_A_NEW_COLUMN = 100, 5, 6
# A test gets a dot where a column of panels has room for this many.
_MOST_DOTS = 60
_MOST_DIAGNOSTICS = 12
_SHADING = {
    "stepwise": "shaded: the task's training period",
    "smooth": "shaded: training is nearest to this task",
    "drawn": "tasks are drawn for each episode, so all train throughout",
}
_TITLE_CHARACTERS_PER_INCH = 9
#: The room for a line of text, and for a digit.
LINE, DIGIT = 0.2, 0.09
#: The room for a tick and its padding, and that at a figure's edge.
TICK, EDGE = 0.15, 0.1
#: The room below a panel, for its numbers and its label.
BELOW = EDGE + 2 * LINE + 0.05


def learning_curves(results: MeasuredRun) -> Figure:
    """Plot each task's training score against the step of the schedule."""
    figure, above = titled_figure(results, 9, 4.2)
    axes, bar = figure.add_subplot(), None
    count = len(results.training_curves)
    named = count <= _MOST_NAMED_TASKS
    shades = ScalarMappable(Normalize(0, count - 1), "viridis")
    for stage, curve in enumerate(stage_curves(results)):
        task = stage % count
        color = colormaps["tab10"](task) if named else shades.cmap(task / (count - 1))
        label = f"task {results.task_order[task]}" if stage == task else None
        axes.plot(curve.steps, curve.mean_returns, color=color, label=label, linewidth=1)
        # Long episodes end together, so some points stand for far more of them than others.
        areas = 2 + 40 * np.array(curve.episodes) / max(curve.episodes, default=1)
        axes.scatter(curve.steps, curve.mean_returns, areas, color=color, lw=0, clip_on=False)
    if named:
        figure.legend(loc="center right", frameon=False)
        for start in (results.task_starts or [])[1:]:
            axes.axvline(start, color="0.7", linestyle=":", zorder=0)
    else:
        label = "task" if results.task_order == list(range(count)) else "task position"
        bar = _add_colorbar(figure, shades, label=label, ticks=MaxNLocator(integer=True))
    if not any(curve.steps for curve in results.training_curves):
        axes.text(0.5, 0.5, "No training episode ended", ha="center", transform=axes.transAxes)

    axes.set_xlim(0, total_steps(results))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    unit = mean_score_name(results.score, "training")
    counted = "examples" if results.score == "accuracy" else "episodes"
    axes.set(xlabel="training steps", ylabel=f"{unit} (larger dot: more {counted})")
    if results.score in UNIT_SCORES:
        axes.set_ylim(-0.03, 1.03)
    axes.spines[["top", "right"]].set_visible(False)
    _lay_out(figure, above, bar)
    return figure


def task_matrix(results: MeasuredRun) -> Figure:
    """Plot the test score on each task, untrained and after each `fit` call."""
    rows = labelled_rows(results)
    scores = np.array(list(rows.values()), dtype=float)
    height, width = scores.shape
    size = (min(max(3 + 0.8 * width, 7), 11), min(max(1.1 + 0.55 * height, 2.6), 7.6))
    figure, above = titled_figure(results, *size)
    axes = figure.add_subplot()
    low, high = (0, 1) if results.score in UNIT_SCORES else (np.nanmin(scores), np.nanmax(scores))
    image = axes.imshow(
        scores,
        cmap="viridis",
        aspect="auto",
        vmin=low,
        vmax=high,
        interpolation="nearest",
        interpolation_stage="data",
    )
    bar = _add_colorbar(figure, image, label=mean_score_name(results.score, "test"))

    if width <= _MOST_NAMED_TASKS and height <= _MOST_WRITTEN_ROWS:
        decimals = decimals_for(results)
        light = low + 0.6 * (high - low)
        for (row, task), score in np.ndenumerate(scores):
            color = "black" if score > light else "white"
            text = "" if math.isnan(score) else f"{score:z.{decimals}f}"
            axes.text(task, row, text, ha="center", va="center", color=color)
        for stage in range(height - 1 if height > 2 else 0):
            corner = (stage % width - 0.5, stage + 0.5)
            axes.add_patch(
                Rectangle(corner, 1, 1, fill=False, edgecolor="tab:red", linewidth=2, clip_on=False)
            )
    every = -(-width // _MOST_NAMED_TASKS)
    axes.set_xticks(range(0, width, every), map(str, results.task_order[::every]))
    named_rows = range(0, height, max(every, -(-height // _MOST_WRITTEN_ROWS)) if height > 2 else 1)
    axes.set_yticks(named_rows, [list(rows)[row] for row in named_rows])
    keys = ["outlined: the task just trained"] if axes.patches else []
    keys += ["blank: not tested"] if np.isnan(scores).any() else []
    axes.set_xlabel("task tested" + (f" ({'; '.join(keys)})" if keys else ""))
    _lay_out(figure, above, bar)
    return figure


def _add_colorbar(figure: Figure, colors: ScalarMappable, **options: Any) -> Axes:
    bar = figure.add_axes((0, 0, 1, 1))
    figure.colorbar(colors, bar, **options)
    return bar


def _lay_out(figure: Figure, above: float, bar: Axes | None) -> None:
    """Place a figure's one panel, with its colour bar or else its legend to the right."""
    axes, width = figure.axes[0], figure.get_figwidth()
    numbers = numbers_width([axes.yaxis])
    left = EDGE + numbers + (LINE if axes.get_ylabel() else 0)
    bar_width = _BAR_WIDTH + numbers_width([bar.yaxis]) if bar else 0
    right = _BAR_GAP + bar_width + LINE + EDGE if bar else _LEGEND_WIDTH
    set_margins(figure, left=left, right=right, above=above, below=BELOW)
    place_labels(axes, numbers)
    if bar:
        box = axes.get_position()
        bar.set_position((box.x1 + _BAR_GAP / width, box.y0, _BAR_WIDTH / width, box.height))
        place_labels(bar, -bar_width)


def task_scores(results: MeasuredRun) -> Figure:
    """Plot each task's test score through training, in a panel of its own."""
    tests, scale = scores_by_step(results), Scale(results)
    scores = np.array([scale.partial_row(row) for row in tests.values()], dtype=float)
    periods, total, count = training_periods(results), total_steps(results), scores.shape[1]
    every = math.ceil(count / _MOST_PANELS)
    tasks = range(0, count, every)
    columns = min(math.ceil(len(tasks) / _ROWS_BEFORE_A_NEW_COLUMN), _MOST_COLUMNS)
    rows = math.ceil(len(tasks) / columns)
    height = 0.9 + min(max(1.15 * rows, 2.8), 13)
    figure, above = titled_figure(results, 9 if columns <= 2 else 13, height)
    grid = figure.add_gridspec(rows, columns, hspace=0.5 if rows > 10 else 0.3, wspace=0.12)
    panels = [figure.add_subplot(grid[at % rows, at // rows]) for at in range(len(tasks))]

    has_ends = scale.is_normalized or results.score in UNIT_SCORES
    span = [np.nanmin(scores), np.nanmax(scores), *([0, 1] if has_ends else [])]
    margin = 0.08 * (np.ptp(span) or abs(span[0]) or 1)
    dot = "o" if len(tests) * columns <= _MOST_DOTS else ""
    for place, (task, axes) in enumerate(zip(tasks, panels, strict=True)):
        axes.set(xlim=(0, total), ylim=(min(span) - margin, max(span) + margin))
        for period in (periods or [])[task::count]:
            # The outline keeps a period that is thinner than a pixel in sight.
            axes.axvspan(*period, color="#fdd9a5", linewidth=1)
        known = ~np.isnan(scores[:, task])
        points = np.array(list(tests))[known], scores[known, task]
        axes.plot(*points, marker=dot, ms=3, lw=1.3, clip_on=False, zorder=3)
        name = f"task {results.task_order[task]}"
        axes.text(0, 1.03, name, transform=axes.transAxes, va="bottom", size=9)
        if has_ends:
            axes.hlines([0, 1], 0, total, color="0.8", linewidth=0.6)
        is_lowest = place % rows == rows - 1 or task == tasks[-1]
        _set_ticks(axes, steps=is_lowest, scores=place < rows, roomy=rows <= 10)

    caption = _SHADING[results.task_change if periods else "drawn"]
    if every > 1:
        caption += f"; one task in {every} is shown"
    if not results.periodic_steps:
        caption += "; eval_every adds more tests"
    figure.supxlabel(f"training steps ({caption})", size=10)
    figure.supylabel(_test_unit(results, scale), size=10, x=0.1 / figure.get_figwidth())
    numbers = numbers_width([panels[0].yaxis])
    left = max(1, EDGE + LINE + numbers)
    set_margins(figure, left=left, right=0.3, above=above + LINE, below=0.7)
    for axes in panels:
        place_labels(axes, numbers)
    return figure


def plasticity(results: MeasuredRun) -> Figure | None:
    """Plot how well each task in turn was learned, and the dormant units; None with no series."""
    areas, shares = results.learning_curve_areas, results.dormant_shares or []
    shows_areas, shows_shares = len(areas) - areas.count(None) > 1, len(shares) > 1
    if not (shows_areas or shows_shares):
        return None
    rows = shows_areas + shows_shares
    figure, above = titled_figure(results, 9, 1.1 + 2.3 * rows)
    panels = figure.subplots(rows, sharex=True, squeeze=False, gridspec_kw={"hspace": 0.1})[:, 0]
    if shows_areas:
        _draw_areas(panels[0], results)
    if shows_shares:
        panels[-1].plot(shares, marker="o", ms=4, color="tab:red", clip_on=False)
        panels[-1].set(
            ylabel="dormant units\nafter the task", ylim=(0, max(0.1, 1.1 * max(shares)))
        )
        panels[-1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    position = "task position" + (", through all cycles" if results.cycles > 1 else "")
    panels[-1].set(xlabel=position, xlim=(-0.5, len(areas) - 0.5))
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    numbers = numbers_width(axes.yaxis for axes in panels)
    above += LINE if panels[0].get_legend() else 0
    set_margins(figure, left=EDGE + 2 * LINE + numbers, right=2 * EDGE, above=above, below=BELOW)
    for axes in panels:
        place_labels(axes, numbers)
    return figure


def held_out(results: MeasuredRun) -> Figure | None:
    """Plot the held-out tasks' test scores through training; None with no such tasks."""
    if not results.test_tasks:
        return None
    scale = Scale(results, held_out=True)
    tests = scores_by_step(results, held_out=True)
    known = {step: scale.row(row) for step, row in tests.items() if None not in row}
    steps, scores = list(known), np.array(list(known.values()))
    figure, above = titled_figure(results, 9, 4.2)
    axes, dot = figure.add_subplot(), "o" if len(steps) <= _MOST_DOTS else ""
    named = len(results.test_tasks) <= _MOST_NAMED_TASKS
    for task, curve in enumerate(scores.T):
        color = colormaps["tab10"](task) if named else "0.8"
        label = f"task {task}" if named else None if task else "each"
        axes.plot(steps, curve, color=color, label=label, lw=1, marker=dot, ms=3, clip_on=False)
    if scores.shape[1] > 1:
        axes.plot(steps, scores.mean(1), "k", label="mean", lw=2, marker=dot, ms=4, clip_on=False)
    figure.legend(loc="center right", frameon=False, title="held out")
    axes.set(xlim=(0, total_steps(results)), xlabel="training steps")
    axes.set_ylabel(_test_unit(results, scale))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    _lay_out(figure, above, None)
    return figure


def diagnostics(results: MeasuredRun) -> Figure | None:
    """Plot each diagnostic of the log in a panel of its own; None with no such lines."""
    series = {
        name: points
        for name in results.diagnostics[:_MOST_DIAGNOSTICS]
        if (points := [(x["env_steps"], x[name]) for x in results.train_log if name in x])
    }
    if not series:
        return None
    figure, above = titled_figure(results, 9, 1.1 + 1.7 * len(series))
    panels = figure.subplots(len(series), sharex=True, squeeze=False, gridspec_kw={"hspace": 0.3})
    # Beyond this, the lines between tasks would hide the curves.
    starts = (results.task_starts or [])[1:] if len(results.task_starts or []) <= _MOST_DOTS else []
    for axes, (name, points) in zip(panels[:, 0], series.items(), strict=True):
        dot = "o" if len(points) <= _MOST_DOTS else ""
        axes.plot(*zip(*points, strict=True), marker=dot, ms=3, lw=1.2, clip_on=False)
        axes.text(0, 1.03, printable(name), transform=axes.transAxes, parse_math=False)
        axes.vlines(starts, 0, 1, "0.7", ":", transform=axes.get_xaxis_transform(), zorder=0)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
        axes.spines[["top", "right"]].set_visible(False)
    keys = ["dotted: a task starts"] if starts else []
    if results.diagnostics[_MOST_DIAGNOSTICS:]:
        keys.append(f"the first {_MOST_DIAGNOSTICS} of {len(results.diagnostics)} terms")
    label = "training steps" + (f" ({'; '.join(keys)})" if keys else "")
    axes.set(xlim=(0, total_steps(results)), xlabel=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    left = EDGE + numbers_width(axes.yaxis for axes in panels[:, 0])
    set_margins(figure, left=left, right=3 * EDGE, above=above + LINE, below=BELOW)
    return figure


def _test_unit(results: MeasuredRun, scale: Scale) -> str:
    raw = mean_score_name(results.score, "test")
    return "test score (random 0, solved 1)" if scale.is_normalized else raw


def _draw_areas(axes: Axes, results: MeasuredRun) -> None:
    areas = [math.nan if area is None else area for area in results.learning_curve_areas]
    axes.plot(areas, marker="o", ms=4, label="this run")
    reference = reference_areas(results)
    if not isinstance(reference, Undefined):
        axes.plot(
            reference, marker="o", ms=3, ls="--", color="0.5", label="certificate: from scratch"
        )
        axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2)
    if results.is_normalized or results.score in UNIT_SCORES:
        axes.axhline(0, color="0.8", linewidth=0.6)
        axes.axhline(1, color="0.8", linewidth=0.6)
    raw = mean_score_name(results.score, "training")
    unit = "random 0, solved 1" if results.is_normalized else raw
    axes.set_ylabel(f"learning-curve area\n({unit})")


def _set_ticks(axes: Axes, *, steps: bool, scores: bool, roomy: bool) -> None:
    """Mark the outer panels alone, since all share their scales."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9 if roomy else 8)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]) if steps else NullLocator())
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    levels = MaxNLocator(3 if roomy else 2, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_locator(levels if scores else NullLocator())


def titled_figure(results: MeasuredRun, width: float, height: float) -> tuple[Figure, float]:
    """Return a figure with the run's name above `height`, and the room that the name takes."""
    characters = int(width * _TITLE_CHARACTERS_PER_INCH)
    title = textwrap.fill(title_of(results), characters, max_lines=4, break_on_hyphens=False)
    above = EDGE + LINE * (title.count("\n") + 2)
    figure = Figure(figsize=(width, height + above), dpi=120)
    figure.set_layout_engine("none")
    figure.suptitle(title, y=1 - EDGE / (height + above), parse_math=False)
    return figure, above


def set_margins(figure: Figure, *, left: float, right: float, above: float, below: float) -> None:
    """Fit a figure's panels within these margins."""
    width, height = figure.get_size_inches()
    figure.subplots_adjust(left / width, below / height, 1 - right / width, 1 - above / height)


def numbers_width(axes: Iterable[Axis]) -> float:
    """Return the room that the ticks of some upright axes take, with their text."""
    texts = [
        text
        for axis in axes
        for text in axis.get_major_formatter().format_ticks(list(axis.get_majorticklocs()))
    ]
    return TICK + DIGIT * max(map(len, texts), default=0)


def place_labels(axes: Axes, numbers: float) -> None:
    """Put a placed panel's labels beside its numbers, which matplotlib would measure again."""
    width, height = axes.get_position().size * axes.figure.get_size_inches()  # type: ignore[union-attr]
    axes.xaxis.set_label_coords(0.5, -(LINE + 0.1) / height)
    axes.yaxis.set_label_coords(-numbers / width, 0.5)
    # An explicit height spares the search for room above the panel.
    axes.set_title("", y=1)
