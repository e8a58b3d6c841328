"""Writing a leaderboard's files."""

from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from sequoia.core.errors import RunError, UsageError
from sequoia.experiments.files import explaining_failure, write_atomically
from sequoia.experiments.leaderboard.board import Leaderboard
from sequoia.experiments.leaderboard.data_formats import as_csv, as_json
from sequoia.experiments.leaderboard.page import as_html
from sequoia.experiments.leaderboard.picture import as_png
from sequoia.experiments.leaderboard.text_formats import as_latex, as_markdown

_TEXT_FORMATS = {
    "html": as_html,
    "md": as_markdown,
    "csv": as_csv,
    "tex": as_latex,
    "json": as_json,
}


def write_files(leaderboard: Leaderboard, folder: Path) -> list[Path]:
    """Replace each file whole, or leave it as it was."""
    with explaining_failure(folder, UsageError):
        folder.mkdir(parents=True, exist_ok=True)
    contents = {suffix: write(leaderboard).encode() for suffix, write in _TEXT_FORMATS.items()}
    contents["png"] = as_png(leaderboard)
    files = {folder / f"leaderboard.{suffix}": content for suffix, content in contents.items()}
    lock = folder / ".leaderboard.lock"
    with explaining_failure(folder, RunError):
        try:
            with FileLock(lock, timeout=0), ExitStack() as cleanup:
                # The folder is often published as it is.
                cleanup.callback(lock.unlink, missing_ok=True)
                for path, content in files.items():
                    write_atomically(path, content)
        except Timeout:
            raise UsageError(f"Another process is writing a leaderboard to {folder}.") from None
    return list(files)
