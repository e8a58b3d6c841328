"""Runs that are described by files and kept in folders, alone or as grids."""

from typing import TYPE_CHECKING

from sequoia.lazy import lazy_exports

if TYPE_CHECKING:
    from sequoia.experiments.certificates import certificate_text, certify_benchmark
    from sequoia.experiments.diagnostics import Diagnostics
    from sequoia.experiments.gifs import make_gifs
    from sequoia.experiments.grid.running import bench
    from sequoia.experiments.loading import evaluate_run, load_method
    from sequoia.experiments.loggers import LoggerMonitor
    from sequoia.experiments.reproduction import reproduce, reproduction_text
    from sequoia.experiments.run_folder import run_in_folder
    from sequoia.experiments.sweep import run_sweep
    from sequoia.reports.frames import load_curves, load_runs
    from sequoia.reports.leaderboard import build_leaderboard
    from sequoia.results.results import load_results
    from sequoia.settings.monitor import Monitor
    from sequoia.settings.progress import ProgressDisplay

__all__ = [
    "Diagnostics",
    "LoggerMonitor",
    "Monitor",
    "ProgressDisplay",
    "bench",
    "build_leaderboard",
    "certificate_text",
    "certify_benchmark",
    "evaluate_run",
    "load_curves",
    "load_method",
    "load_results",
    "load_runs",
    "make_gifs",
    "reproduce",
    "reproduction_text",
    "run_in_folder",
    "run_sweep",
]

# The commands' help and a grid's Ray actors use modules of this package, and need no torch.
__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "Diagnostics": "diagnostics",
        "LoggerMonitor": "loggers",
        "Monitor": ".settings.monitor",
        "ProgressDisplay": ".settings.progress",
        "bench": "grid.running",
        "build_leaderboard": ".reports.leaderboard",
        "certificate_text": "certificates",
        "certify_benchmark": "certificates",
        "evaluate_run": "loading",
        "load_curves": ".reports.frames",
        "load_method": "loading",
        "load_results": ".results.results",
        "load_runs": ".reports.frames",
        "make_gifs": "gifs",
        "reproduce": "reproduction",
        "reproduction_text": "reproduction",
        "run_in_folder": "run_folder",
        "run_sweep": "sweep",
    },
)
