"""Showing a run's progress: a bar on a terminal, one line in a notebook, and lines in a log."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sequoia.core.notebook import StatusLine, is_in_notebook
from sequoia.results import Results
from sequoia.settings.monitor import History, Monitor

_SECONDS_BETWEEN_UPDATES = 0.1
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_STATUSES = 10.0, 0.5
_COMPILING = "Compiling. The first run of its kind takes up to a minute longer."


class ProgressDisplay(Monitor):
    """A Monitor that shows the steps, the speed and the time left, on standard error.

    Its speed leaves out compiling, and counts testing. In a notebook every run has one.
    """

    def __init__(self) -> None:
        self._status = StatusLine() if is_in_notebook() else None
        self._console = Console(stderr=True, markup=False, highlight=False, force_jupyter=False)
        self._bar = Progress(
            TextColumn("{task.description:<17}"),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[figures]}"),
            console=self._console,
            disable=self._status is not None or not self._console.is_interactive,
            refresh_per_second=4,
            expand=True,
            # Redirected, a Method's own prints would go to standard error.
            redirect_stdout=Console().is_terminal,
        )
        self._last_update = 0.0
        self._has_told_of_compiling = False

    def on_end(self, results: Results | None) -> None:
        if self._status is not None:
            self._status.clear()
        elif results is not None:
            self._stage = "Finished"
            self._show(force_line=True)
        if not self._bar.disable:
            self._bar.stop()

    def on_start(self, train_steps: int) -> None:
        self._total, self._stage = train_steps, ""
        self._steps = self._earlier_steps = 0
        self._started = self._last_line = time.perf_counter()
        self._capture_seconds = 0.0
        self._task = self._bar.add_task("", total=train_steps, figures="")
        self._bar.start()

    def on_resume(self, history: History) -> None:
        self._steps = self._earlier_steps = history.env_steps
        # The speed is this attempt's, and `on_steps` counts the capturing of all.
        self._capture_seconds = history.capture_seconds
        self._started -= history.capture_seconds
        self._console.print(f"Resuming from the checkpoint at step {history.env_steps:,}.")

    def on_stage(self, description: str) -> None:
        self._stage = description
        self._show()

    def on_compile(self) -> None:
        self._bar.update(self._task, description="Compiling")
        if self._status is not None:
            self._status(_COMPILING)
        elif not self._has_told_of_compiling:
            self._has_told_of_compiling = True
            self._console.print(_COMPILING)

    def on_steps(self, env_steps: int, capture_seconds: float) -> None:
        self._steps = env_steps
        self._capture_seconds = capture_seconds
        if time.perf_counter() - self._last_update >= _SECONDS_BETWEEN_UPDATES:
            self._show()

    def _show(self, *, force_line: bool = False) -> None:
        now = self._last_update = time.perf_counter()
        figures = f"{self._steps:,}/{self._total:,}"
        if steps := self._steps - self._earlier_steps:
            speed = steps / (now - self._started - self._capture_seconds)
            left = timedelta(seconds=round((self._total - self._steps) / speed))
            figures += f"  {speed:,.0f} steps/s  {left} left"
        self._bar.update(
            self._task, description=self._stage, completed=self._steps, figures=figures
        )
        if self._status is not None:
            if now - self._last_line >= _SECONDS_BETWEEN_STATUSES:
                self._last_line = now
                self._status(f"{self._stage}  {figures}")
        elif self._bar.disable and (force_line or now - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = now
            self._console.print(f"{self._stage}  {figures}", soft_wrap=True)


def with_notebook_progress(monitors: list[Monitor]) -> list[Monitor]:
    """Add a display in a notebook, where a long cell would show no sign of life."""
    has_one = any(isinstance(each, ProgressDisplay) for each in monitors)
    return [*monitors, ProgressDisplay()] if is_in_notebook() and not has_one else monitors
