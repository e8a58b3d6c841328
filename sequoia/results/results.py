"""The Results of applying a Method to a Setting, and the files that keep them."""

from __future__ import annotations

import contextlib
import json
import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sequoia.core.errors import UsageError, shown, warn
from sequoia.core.files import read_json, write_atomically
from sequoia.results.measures import MeasuredRun
from sequoia.results.reading import check_consistency, read_results
from sequoia.results.summary import summary_parts, summary_text, title_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
#: The files of a run, a grid and a sweep, which are also read without the code that writes them.
CONFIG, RESULTS, LOG = "config.json", "results.json", "train_log.jsonl"
GRID, FAILURE, SWEEP = "grid.json", "failure.json", "sweep.json"
#: Every name that `Results.make_plots` can return.
PLOT_NAMES = (
    "learning_curves",
    "task_matrix",
    "task_scores",
    "plasticity",
    "held_out",
    "diagnostics",
)
# results.json holds these for its readers. `from_json` computes them anew.
_DERIVED = (
    "objective",
    "objective_matrix",
    "initial_scores",
    "held_out_scores",
    "is_normalized",
    "metrics",
    "undefined_metrics",
    "learning_curve_areas",
    "isolated_forgetting",
    "zero_shot_transfer",
)


@dataclass(frozen=True, kw_only=True)
class Results(MeasuredRun):
    """The raw scores of a run. Every other figure is computed from them.

    Its fields are described in `RunRecord`, and its figures in `MeasuredRun`.
    Two Results are equal when they differ only in their times, costs, logs and fingerprints.
    """

    def summary(self) -> str:
        """Return the task matrix and the metrics as a text table."""
        return summary_text(self)

    def make_plots(self) -> dict[str, Figure]:
        """Return a figure for each of `PLOT_NAMES` that this run has something to show in."""
        from sequoia.results import plots

        figures: dict[str, Figure | None] = {
            "learning_curves": plots.learning_curves(self),
            "task_matrix": plots.task_matrix(self),
            "task_scores": plots.task_scores(self),
            "plasticity": plots.plasticity(self),
            "held_out": plots.held_out(self),
            "diagnostics": plots.diagnostics(self),
        }
        return {name: figure for name, figure in figures.items() if figure is not None}

    def _repr_html_(self) -> str:
        from sequoia.results import notebook, plots

        figures = {"task_scores": plots.task_scores(self), "diagnostics": plots.diagnostics(self)}
        drawn = {name: each for name, each in figures.items() if each is not None}
        return notebook.cell_html(title_of(self), *summary_parts(self), drawn)

    def to_json(self) -> dict[str, Any]:
        """Return the content of results.json."""
        stored = [each.name for each in fields(self) if each.name != "train_log"]
        return {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in (*_DERIVED, *stored)},
            "training_curves": [asdict(curve) for curve in self.training_curves],
            "benchmark": self.benchmark and asdict(self.benchmark),
            "fingerprints": self.fingerprints and asdict(self.fingerprints),
        }

    @classmethod
    def from_json(cls, content: Any) -> Results:
        """Rebuild Results, or raise `UsageError` if they are damaged.

        Args:
            content: What `to_json` returned, or the parsed results.json.
        """
        version = content.get("format_version") if isinstance(content, dict) else None
        if version != FORMAT_VERSION:
            raise UsageError(
                f"These results have format_version {shown(version)}, "
                f"and this version of Sequoia reads {FORMAT_VERSION}."
            )
        return read_results(cls, content)


def check_format(content: Any, path: Path, keys: Sequence[str] = ("config",)) -> None:
    """Refuse the content of a file that is a later release's, or another program's."""
    foreign = UsageError(f"{path} was not written by Sequoia. Choose another output.")
    if not (isinstance(content, dict) and "format_version" in content):
        raise foreign
    if content["format_version"] != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {shown(content['format_version'])}, and this version of "
            f"Sequoia reads {FORMAT_VERSION}. Upgrade Sequoia."
        )
    if not (content.keys() >= {*keys} and isinstance(content.get("config", {}), dict)):
        raise foreign


def load_results(folder: str | Path) -> Results:
    """Read the Results of a finished run, with its training log.

    Args:
        folder: The folder that holds its results.json. A damaged file raises `UsageError`.
    """
    path = Path(os.path.expanduser(folder))
    content = read_json(path / RESULTS, most_bytes=math.inf)
    try:
        results = Results.from_json(content)
        check_consistency(results)
        if (path / LOG).exists():
            results.train_log.extend(map(json.loads, (path / LOG).read_text().splitlines()))
    except ValueError as error:
        raise UsageError(f"The run in {path} cannot be read. {error}") from None
    return results


def _missing_plots(folder: Path, results: Results) -> list[str]:
    has_data = {"held_out": results.test_tasks, "diagnostics": results.diagnostics}
    names = [name for name in PLOT_NAMES if has_data.get(name, True)]
    return [name for name in names if not (folder / f"{name}.png").exists()]


def write_plots(folder: Path, results: Results) -> None:
    """Write those of a run's plots that its folder lacks."""
    if not _missing_plots(folder, results):
        return
    from sequoia.results.notebook import png_of

    for name, figure in results.make_plots().items():
        if not (path := folder / f"{name}.png").exists():
            write_atomically(path, png_of(figure))


def serve_plots(connection: Connection) -> None:
    """As a worker: get matplotlib ready, then write the plots of the one run that is sent."""
    # The parent draws whatever is missing, and reports any error then.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        from sequoia.results import notebook, plots

        figure = plots.Figure(figsize=(1, 1))
        figure.subplots()
        notebook.png_of(figure)
        folder, content = connection.recv()
        write_plots(folder, Results.from_json(content))
    connection.send(None)


def restore_plots(folder: Path, read: Callable[[], Results]) -> None:
    """Make the plots that a finished run has lost, as to a full disk. Its scores matter more."""
    try:
        results = read()
        if not (missing := _missing_plots(folder, results)):
            return
        from sequoia.results.plots import plasticity

        if missing != ["plasticity"] or plasticity(results) is not None:
            write_plots(folder, results)
    except (OSError, UsageError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else error
        warn(f"The plots in {folder} are missing, and cannot be made. {cause}")
