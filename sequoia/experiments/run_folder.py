"""The folder that keeps a run. Nothing in it is ever overwritten by another configuration."""

import io
import json
import os
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sequoia.core.errors import RunError, UsageError
from sequoia.core.method import Method
from sequoia.core.values import check_range, read_int
from sequoia.experiments.checkpointing import Checkpointer
from sequoia.experiments.checkpoints import CHECKPOINT, PREVIOUS, latest_checkpoint
from sequoia.experiments.files import explaining_failure, read_json, write_atomically, write_json
from sequoia.experiments.loggers import monitors_for
from sequoia.experiments.rebuilding import recipe_of
from sequoia.experiments.stored_config import Difference, check_format, differences, refusal
from sequoia.experiments.train_log import LOG, LogFile, log_up_to, set_log_aside
from sequoia.results import Results
from sequoia.results.results import FORMAT_VERSION, PLOT_NAMES
from sequoia.settings import RLSetting
from sequoia.settings.monitor import Keeper, Monitor, SafePoint
from sequoia.settings.rl.attributes import attribute_digests, changed_attributes
from sequoia.settings.rl.plan import Plan, plan_run
from sequoia.settings.rl.resuming import can_resume

CONFIG, RESULTS = "config.json", "results.json"
_OWN_FILES = (RESULTS, LOG, CHECKPOINT, PREVIOUS, *(f"{name}.png" for name in PLOT_NAMES))


def run_in_folder(
    setting: RLSetting,
    method: Method,
    output: str | Path,
    *,
    monitors: Iterable[Monitor] = (),
    checkpoint_every: int | None = None,
    loggers: Any = (),
) -> Results:
    """Apply `method` to `setting`, and keep the run in `output`, or go on with it there.

    If the same run has finished there, return its Results, and leave `method` untrained.
    `loggers` lists Lightning loggers, or the names `tensorboard` and `wandb`.
    """
    if checkpoint_every is not None:
        checkpoint_every = read_int("checkpoint_every", checkpoint_every)
        check_range("checkpoint_every", checkpoint_every, at_least=1)
    path, plan = Path(os.path.expanduser(output)), plan_run(setting, method)
    monitors = [*monitors, *monitors_for(loggers, path)]
    if _holds_finished_run(path, plan, method):
        warnings.warn(f"{path} holds this run, finished. Nothing was trained.", stacklevel=2)
        return load_results(path)
    with ExitStack() as open_files:
        writer = _Writer(path, plan, method, checkpoint_every, open_files)
        with writer.checkpointer.interrupts:
            results = setting.apply(method, monitors=[writer, writer.checkpointer, *monitors])
            writer.finish(results)
    return results


def load_results(folder: str | Path) -> Results:
    """Read the Results of a finished run, with its training log."""
    path = Path(os.path.expanduser(folder))
    content = read_json(path / RESULTS)
    try:
        results = Results.from_json(content)
        if (path / LOG).exists():
            results.train_log.extend(map(json.loads, (path / LOG).read_text().splitlines()))
    except ValueError as error:
        raise UsageError(f"The run in {path} cannot be read. {error}") from None
    return results


class _Writer(Keeper):
    """Makes the folder, or cuts its log, only once the Method has accepted the Setting."""

    def __init__(
        self, path: Path, plan: Plan, method: Method, every: int | None, open_files: ExitStack
    ) -> None:
        self._path, self._plan, self._method, self._open_files = path, plan, method, open_files
        self.checkpointer = Checkpointer(path, method, every, self._header)
        self._recipe = recipe_of(plan.setting)
        self._kept_log: bytes | None = None
        with explaining_failure(path, UsageError):
            self._was_begun = (path / CONFIG).exists()
            if self._was_begun:
                self._lock()
                self._read_checkpoint()

    def on_start(self, train_steps: int) -> None:
        path = self._path
        self._first_attributes = attribute_digests(self._method)
        with explaining_failure(path, UsageError):
            if not self._was_begun:
                self._lock()
            if self.saved is None:
                write_json(path / CONFIG, self._record())
            old_log = set_log_aside(path) if self._kept_log is None else None
            self._log = LogFile(path, self._kept_log or b"")
            self._open_files.callback(self._log.close)
        if self._was_begun and self.saved is None:
            lack = "it has no checkpoint"
            if not can_resume(self._method):
                lack = f"{self._method.get_name()} has no state_dict and load_state_dict"
            kept = f" Its log is kept as {old_log}." if old_log else ""
            message = f"The run in {path} is unfinished, and starts over: {lack}.{kept}"
            warnings.warn(message, stacklevel=2)

    def on_log(self, line: dict[str, Any]) -> None:
        with explaining_failure(self._path, RunError):
            self._log.write(line)

    def on_safe_point(self, point: SafePoint) -> None:
        self.checkpointer.consider(point)

    def finish(self, results: Results) -> None:
        with explaining_failure(self._path, RunError):
            # results.json marks the run as finished, so it comes last; and it comes regardless.
            try:
                for name, figure in results.make_plots().items():
                    image = io.BytesIO()
                    figure.savefig(image, format="png")
                    write_atomically(self._path / f"{name}.png", image.getvalue())
            finally:
                write_json(self._path / RESULTS, results.to_json())
            (self._path / PREVIOUS).unlink(missing_ok=True)

    def _lock(self) -> None:
        path = self._path
        path.mkdir(parents=True, exist_ok=True)
        try:
            self._open_files.enter_context(FileLock(path / ".lock", timeout=0))
        except Timeout:
            raise UsageError(f"Another process is running in {path}.") from None
        if _holds_finished_run(path, self._plan, self._method):
            raise UsageError(f"Another process has just finished this run in {path}.")
        if not self._was_begun and (path / CONFIG).exists():
            raise UsageError(f"Another process has just begun this run in {path}. Try again.")

    def _read_checkpoint(self) -> None:
        path = self._path
        if not can_resume(self._method):
            return
        if (saved := latest_checkpoint(path, set_damaged_aside=True)) is None:
            return
        found = differences(saved["config"], self._plan, self._method)
        if not found and saved["recipe"]["tasks"] != self._recipe["tasks"]:
            found = [Difference("its tasks are other ones")]
        if found:
            # No flags: those that suit the checkpoint would not suit config.json.
            listed = [Difference(each.text) for each in found]
            raise UsageError(refusal(f"The checkpoint in {path} is of a different run", listed))
        self.saved, self._kept_log = saved, log_up_to(path, saved["log"])
        self.saved_log = tuple(map(json.loads, (self._kept_log or b"").splitlines()))
        if self._kept_log is None:
            steps = saved["train_budget"]["total_spent"]
            saved["tally"]["notes"].append(f"The log was damaged, and begins at step {steps:,}.")

    def _record(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "config": self._plan.config}

    def _header(self) -> dict[str, Any]:
        changed = changed_attributes(self._method, self._first_attributes)
        own = {"recipe": self._recipe, "log": self._log.mark(), "attributes": changed}
        return self._record() | own


def _holds_finished_run(path: Path, plan: Plan, method: Method) -> bool:
    """Tell whether this run has finished in `path`. Refuse a folder that holds anything else's."""
    with explaining_failure(path, UsageError):
        finished = (path / RESULTS).exists()
        record = path / (RESULTS if finished else CONFIG)
        if not record.exists():
            if foreign := [name for name in _OWN_FILES if (path / name).exists()]:
                raise UsageError(f"{path / foreign[0]} is of no known run. Choose another output.")
            return False
    content = read_json(record)
    check_format(content, record)
    if found := differences(content["config"], plan, method):
        raise UsageError(refusal(f"{path} holds a different run", found))
    return finished
