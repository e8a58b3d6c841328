"""A leaderboard as one HTML page that loads nothing. Its markup is in templates/."""

import base64
import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.image import imsave
from matplotlib.ticker import EngFormatter, MaxNLocator

from sequoia.core.errors import printable
from sequoia.reports import columns
from sequoia.reports.board import Board, Row, Standings
from sequoia.reports.runs import FinishedRun, mean_where_known
from sequoia.results.records import by_number
from sequoia.results.summary import seeds_text

_COLORS = _MOST_COMPARED_ROWS = 12
_MOST_DOTS = 25
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 16, 8, 22
_SHADES = colormaps["YlGnBu"]


def as_html(standings: Standings) -> str:
    script = (files("sequoia.reports") / "templates" / "sorting.js").read_text(encoding="utf-8")
    return _template().render(
        views=[BoardView(board) for board in standings.boards],
        overalls=[
            (each.title, columns.overall_caption(each), columns.overall_columns(each))
            for each in standings.overalls
        ],
        runs=sum(len(row.runs) for board in standings.boards for row in board.rows),
        legend=columns.LEGEND,
        closing_sections=columns.closing_sections(standings),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sequoia.reports"),
        autoescape=True,
        # Escaping leaves the characters that would hide or reorder a user's text.
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["fixed"] = lambda number, decimals=1: f"{number:z.{decimals}f}"
    environment.globals.update(
        colors=_COLORS,
        most_compared_rows=_MOST_COMPARED_ROWS,
        most_dots=_MOST_DOTS,
        seeds_text=seeds_text,
        shade=_shade,
        shaded_png=_shaded_png,
    )
    return environment.get_template("page.html")


class BoardView:
    """The figures of one board's part of the page. Lists follow the order of its ranked rows."""

    def __init__(self, board: Board) -> None:
        self.board, self.caption = board, columns.caption(board)
        self.columns = columns.in_brief(
            [*columns.ranking_columns(board), *columns.detail_columns(board)[1:]]
        )
        self.decimals = columns.decimals_for(board)
        ranked = board.ranked_rows
        steps = int(ranked[0].runs[0].curves.tests.steps[-1]) if ranked else 0
        self.training = [_training_curve(row, steps) for row in ranked]
        self.tested = [_test_curve(row) for row in ranked[:_COLORS]]
        self.matrices = [MeanMatrix(row) for row in ranked]
        self.score_span = Span.around([row.scores for row in ranked], board)
        self.matrix_span = Span.around([each.scores for each in self.matrices], board)
        if ranked:
            edges = [edge for curve in self.training for edge in (curve.low, curve.high)]
            span = Span.around([*edges, *(curve.mean for curve in self.tested)], board)
            self.large_axes, self.small_axes = (Axes(steps, span, 560, high) for high in (250, 210))


@dataclass(frozen=True)
class Span:
    """The range of an axis, or of a scale of colours."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Sequence[Any], board: Board) -> Self:
        """Return a range that holds the values, and 0 to 1 where those mean something."""
        known = np.concatenate([*map(np.ravel, values), [0, 1] if board.has_unit_scale else []])
        known = known[~np.isnan(known)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        margin = 0 if high - low > 1e-9 * abs(low) else max(abs(low) / 10, 0.5)
        return cls(low - margin, high + margin)

    def share(self, value: Any) -> Any:
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(self.low, self.high)
        return [float(tick) for tick in ticks if -1e-9 <= self.share(tick) <= 1 + 1e-9]


class Axes:
    """Axes of training steps and scores. They are laid out once, and drawn for many rows."""

    def __init__(self, total_steps: int, scores: Span, width: int, height: int) -> None:
        self._steps, self._scores = Span(0, total_steps), scores
        self.width, self.height, self.left, self.right = width, height, _LEFT, width - _RIGHT
        self.score_ticks = [(self._y(each), f"{each:z.4g}") for each in scores.ticks()]
        label = EngFormatter(sep="")
        self.step_ticks = [(self._x(each), label(each)) for each in self._steps.ticks()]

    def points(self, steps: np.ndarray, scores: np.ndarray) -> str:
        pairs = zip(self._x(steps).tolist(), self._y(scores).tolist(), strict=True)
        return " ".join(f"{x:.1f},{y:.1f}" for x, y in pairs)

    def _x(self, step: Any) -> Any:
        return self.left + self._steps.share(step) * (self.right - self.left)

    def _y(self, score: Any) -> Any:
        return _TOP + (1 - self._scores.share(score)) * (self.height - _TOP - _BOTTOM)


class Curve:
    """The mean over seeds at each step, between their lowest and their highest."""

    def __init__(self, steps: np.ndarray, by_seed: np.ndarray) -> None:
        known = np.isfinite(by_seed).any(axis=0)
        values = by_seed[:, known]
        self.steps, self.mean = steps[known], mean_where_known(values)
        self.low, self.high = np.fmin.reduce(values), np.fmax.reduce(values)


def _training_curve(row: Row, total_steps: int) -> Curve:
    by_seed = np.array([run.training_curve for run in row.runs])
    bins = by_seed.shape[1]
    return Curve((np.arange(bins) + 0.5) * total_steps / bins, by_seed)


def _test_curve(row: Row) -> Curve:
    curves = [run.test_curve for run in row.runs]
    steps = sorted(set.intersection(*map(set, curves)))
    return Curve(np.array(steps), np.array([[each[step] for step in steps] for each in curves]))


class MeanMatrix:
    """A row's test scores by evaluation and task, as a mean over its seeds."""

    def __init__(self, row: Row) -> None:
        first = row.runs[0]
        runs = [run for run in row.runs if run.matrix.shape == first.matrix.shape]
        self.tasks, matrices = first.task_order, [run.matrix for run in runs]
        self.names = [name.replace("task ", "") for name in first.test_names]
        #: Whether each row but the first follows one task's training, the same in every seed.
        self.has_stages = len(first.matrix) > 2
        self.is_shuffled = any(run.task_order != self.tasks for run in runs)
        if self.is_shuffled:
            matrices = [np.transpose(by_number(_landmarks(x), x.task_order)) for x in runs]
            self.names = ["untrained", *["just trained"] * self.has_stages, "final"]
            self.tasks, self.has_stages = sorted(self.tasks), False
        self.scores = np.mean(matrices, axis=0)


def _landmarks(run: FinishedRun) -> list[tuple[float, ...]]:
    """Return each task's scores at the moments that every order has."""
    matrix = run.matrix
    just_trained = [matrix[-len(run.task_order) :].diagonal()] if len(matrix) > 2 else []
    return list(zip(matrix[0], *just_trained, matrix[-1], strict=True))


def _shade(share: float) -> str:
    """Return the style of a cell whose value lies at `share` of its scale."""
    red, green, blue, _ = _SHADES(0.05 + 0.8 * share, bytes=True)
    return f"background:#{red:02x}{green:02x}{blue:02x};color:#{'fff' if share > 0.66 else '111'}"


def _shaded_png(shares: np.ndarray) -> str:
    image = io.BytesIO()
    imsave(image, _SHADES(0.05 + 0.8 * shares), format="png")
    return base64.b64encode(image.getvalue()).decode()
