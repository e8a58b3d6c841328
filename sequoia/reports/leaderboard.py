"""A leaderboard as its users hold it: its tables, its figures and its files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from sequoia.core.errors import RunError, UsageError
from sequoia.core.files import explaining_failure, write_atomically
from sequoia.reports import board, columns, comparisons, formats
from sequoia.reports.board import Row, Standings
from sequoia.reports.figure import as_png
from sequoia.reports.frames import runs_csv
from sequoia.reports.latex import as_latex
from sequoia.reports.page import as_html
from sequoia.reports.ranking import rank_runs
from sequoia.reports.runs import RANKED_BY
from sequoia.results.notebook import Figure, cell_html

__all__ = ["Board", "Leaderboard", "Row", "build_leaderboard"]

#: Those whose figures the files hold, and a notebook shows unasked.
_MOST_DRAWN_BOARDS, _MOST_SHOWN_BOARDS = 12, 4


class Board(board.Board):
    """The rows that met the same Setting, tasks and budget, best first."""

    def make_plots(self) -> dict[str, Figure]:
        """Return `curves`, `task_curves`, `profile` and `memory`, as matplotlib figures."""
        names = comparisons.FIGURES if self.ranked_rows else ()
        return {name: comparisons.compare(self, name) for name in names}

    def to_latex(self, *, columns: Sequence[str] = ()) -> str:
        """Return the board as a LaTeX table.

        Args:
            columns: As for `Leaderboard.write`.
        """
        return as_latex(Standings(boards=[self], not_applicable=[], skipped_files=[]), columns)

    def _repr_html_(self, *, has_figure: bool = True) -> str:
        tables = map(columns.as_table, columns.tables_of(self))
        drawn = ["curves"] * (has_figure and bool(self.ranked_rows))
        figures = {name: comparisons.compare(self, name) for name in drawn}
        return cell_html(self.title, tables, [columns.caption(self), *self.notes], figures)


class Leaderboard(Standings):
    """What `build_leaderboard` returns: its `boards`, and the ways to show them."""

    boards: list[Board]  # type: ignore[assignment]

    def summary(self) -> str:
        """Return the boards as text tables."""
        return formats.as_terminal_text(self)

    def write(self, folder: str | Path, *, columns: Sequence[str] = ()) -> list[Path]:
        """Write the boards in every format, runs.csv and the figures, and return their paths.

        Args:
            folder: Made if it is missing. Each file in it is replaced whole, or left as it was.
            columns: The metrics and costs that leaderboard.tex shows, in order. Unset: all.
        """
        folder, latex = Path(os.path.expanduser(folder)), as_latex(self, columns)
        with explaining_failure(folder, UsageError):
            folder.mkdir(parents=True, exist_ok=True)
        files = {
            "leaderboard.html": as_html(self).encode(),
            "leaderboard.md": formats.as_markdown(self).encode(),
            "leaderboard.csv": formats.as_csv(self).encode(),
            "leaderboard.tex": latex.encode(),
            "leaderboard.json": formats.as_json(self).encode(),
            "leaderboard.png": as_png(self),
            "runs.csv": runs_csv(self).encode(),
        }
        drawn = [each for each in self.boards if each.ranked_rows][:_MOST_DRAWN_BOARDS]
        for name in comparisons.FIGURES:
            files |= comparisons.files_of(drawn, name)
        lock = folder / ".leaderboard.lock"
        with explaining_failure(folder, RunError):
            try:
                with FileLock(lock, timeout=0), ExitStack() as cleanup:
                    # The folder is often published as it is.
                    cleanup.callback(lock.unlink, missing_ok=True)
                    for name, content in files.items():
                        write_atomically(folder / name, content)
            except Timeout:
                raise UsageError(f"Another process is writing a leaderboard to {folder}.") from None
        return [folder / name for name in files]

    def _repr_html_(self) -> str:
        has_figures = len(self.boards) <= _MOST_SHOWN_BOARDS
        parts = [each._repr_html_(has_figure=has_figures) for each in self.boards]
        for each in self.overalls:
            table = columns.as_table(columns.overall_columns(each))
            parts.append(cell_html(each.title, [table], [columns.overall_caption(each)]))
        sections = columns.closing_sections(self).items()
        return "".join([*parts, *(cell_html(heading, notes=lines) for heading, lines in sections)])


def build_leaderboard(
    folders: str | Path | Iterable[str | Path],
    *,
    rank_by: str = RANKED_BY,
    merge_edits: bool = False,
    rows: Sequence[str] = (),
    rename: Mapping[str, str] | Sequence[str] = (),
) -> Leaderboard:
    """Rank runs, on one board for each Setting, sequence of tasks and budget.

    Args:
        folders: One folder or several. Runs are found anywhere under them.
        rank_by: `final_performance`, `generalization`, `online_performance`, `learning_curve_area`
            or `cl_score`.
        merge_edits: Pool the runs from before and after an edit to your own code.
        rows: Keep only these rows, each named by its label or by its Method. Unset: all.
        rename: New names, by label or by Method: a dict, or texts such as `ppo+ewc=EWC`.
    """
    ranked = rank_runs(folders, rank_by=rank_by, merge_edits=merge_edits, rows=rows, rename=rename)
    ranked.boards = [Board(**vars(each)) for each in ranked.boards]
    return Leaderboard(**vars(ranked))
