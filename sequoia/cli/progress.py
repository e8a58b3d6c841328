"""Showing a run's progress: a bar on a terminal, and a line now and then in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sequoia.settings.monitor import History, Monitor

_SECONDS_BETWEEN_UPDATES = 0.1
_SECONDS_BETWEEN_LINES = 10.0


class ProgressDisplay(Monitor):
    """Writes to standard error. Its speed leaves out compiling, and counts testing."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False)
        self._bar = Progress(
            TextColumn("{task.description:<17}"),
            BarColumn(bar_width=None),
            TextColumn("{task.fields[figures]}"),
            console=self._console,
            disable=not self._console.is_interactive,
            refresh_per_second=4,
            expand=True,
            # Redirected, a Method's own prints would go to standard error.
            redirect_stdout=Console().is_terminal,
        )
        self._stage = ""
        self._steps = self._earlier_steps = 0
        self._last_update = 0.0
        self._has_told_of_compiling = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_class: object, *_: object) -> None:
        if self._stage and error_class is None:
            self._stage = "Finished"
            self._show(force_line=True)
        if not self._bar.disable:
            self._bar.stop()

    def on_start(self, train_steps: int) -> None:
        self._total = train_steps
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
        if not self._has_told_of_compiling:
            self._has_told_of_compiling = True
            self._console.print("Compiling. The first run of its kind takes up to a minute longer.")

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
        if self._bar.disable and (force_line or now - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = now
            self._console.print(f"{self._stage}  {figures}", soft_wrap=True)
