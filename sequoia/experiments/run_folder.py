"""The folder that keeps a run. Nothing in it is ever overwritten by another configuration."""

import itertools
import json
import math
import os
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sequoia.config.stored import Difference, differences, refusal
from sequoia.config.values import check_range, read_int
from sequoia.core.errors import RunError, UsageError, warn
from sequoia.core.files import explaining_failure, read_json, write_json
from sequoia.core.method import Method
from sequoia.experiments.checkpoints import CHECKPOINT, PREVIOUS, Checkpointer, latest_checkpoint
from sequoia.experiments.diagnostics import read_diagnostics
from sequoia.experiments.loggers import monitors_for
from sequoia.experiments.rebuilding import recipe_of
from sequoia.results import Results
from sequoia.results.fingerprints import PARTS, names_text
from sequoia.results.reading import read_fingerprints
from sequoia.results.results import (
    CONFIG,
    FORMAT_VERSION,
    LOG,
    PLOT_NAMES,
    RESULTS,
    check_format,
    load_results,
    restore_plots,
    write_plots,
)
from sequoia.settings.monitor import Keeper, Monitor, Probe, SafePoint
from sequoia.settings.plan import Plan, plan_run
from sequoia.settings.resuming import attribute_digests, can_resume, changed_attributes
from sequoia.settings.tree import AnySetting

_OWN_FILES = (RESULTS, LOG, CHECKPOINT, PREVIOUS, *(f"{name}.png" for name in PLOT_NAMES))


def run_in_folder(
    setting: AnySetting,
    method: Method,
    output: str | Path,
    *,
    monitors: Iterable[Monitor] = (),
    checkpoint_every: int | None = None,
    loggers: Any = (),
    notes: Iterable[str] = (),
    diagnostics: Any = (),
) -> Results:
    """Apply a Method to a Setting, and keep the run in a folder, or go on with it there.

    If the same run has finished there, return its Results, and leave the Method untrained.

    Args:
        setting: The Setting to train and test in.
        method: The Method. It resumes if it has `state_dict` and `load_state_dict`.
        output: The run's folder. One that holds another run is refused.
        monitors: Monitors that follow the run, as for `Setting.apply`.
        checkpoint_every: Training steps between checkpoints. Unset: about a minute's.
        loggers: Lightning loggers, or the names `tensorboard` and `wandb`.
        notes: Sentences to add to the `notes` of the Results.
        diagnostics: What to measure for each line of the log, as `Diagnostics` takes it.
    """
    if checkpoint_every is not None:
        checkpoint_every = read_int("checkpoint_every", checkpoint_every)
        check_range("checkpoint_every", checkpoint_every, at_least=1)
    path, plan = Path(os.path.expanduser(output)), plan_run(setting, method)
    monitors = [*monitors, *monitors_for(loggers, path), *read_diagnostics(diagnostics)]
    if _holds_finished_run(path, plan, method):
        return _finished_results(path, plan, monitors)
    with ExitStack() as open_files:
        writer = _Writer(path, plan, method, checkpoint_every, open_files)
        with writer.checkpointer.interrupts:
            results = setting.apply(method, monitors=[writer, writer.checkpointer, *monitors])
            fingerprints, notes = writer.fingerprints, [*results.notes, *notes]
            results = replace(results, fingerprints=fingerprints, notes=notes)
            writer.finish(results)
    return results


def run_differences(content: dict[str, Any], plan: Plan, method: Method) -> list[Difference]:
    """List where the run of a stored file is another, in its configuration or its fingerprints."""
    found = differences(content["config"], plan.config, plan.setting, method.components())
    return found or [
        Difference(f"setting.{name} has other arguments or values there, or another registration")
        for name in plan.fingerprints.other_inputs(read_fingerprints(content))
    ]


def _finished_results(path: Path, plan: Plan, monitors: list[Monitor]) -> Results:
    results = load_results(path)
    message = f"{path} holds this run, finished. Nothing was trained."
    if results.fingerprints is None and any(map(plan.fingerprints.has_code, PARTS)):
        message += " It has no fingerprints, so a change to your code or its values would not show."
    if not results.diagnostics and any(isinstance(each, Probe) for each in monitors):
        message += " It has no diagnostics, which need a new run in another folder."
    warn(message, stacklevel=3)
    restore_plots(path, lambda: results)
    if edits := plan.fingerprints.edits_since(results.fingerprints):
        note = f"These scores are from before an edit to {edits}."
        warn(f"{note} To train the present code, choose another output.", stacklevel=3)
        return replace(results, notes=[*results.notes, note])
    return results


class _Writer(Keeper):
    """Makes the folder, or cuts its log, only once the Method has accepted the Setting."""

    def __init__(
        self, path: Path, plan: Plan, method: Method, every: int | None, open_files: ExitStack
    ) -> None:
        self._path, self._plan, self._method, self._open_files = path, plan, method, open_files
        self.checkpointer = Checkpointer(path, method, every, self._header)
        self._recipe = recipe_of(plan)
        self._kept_log: bytes | None = None
        self.fingerprints = plan.fingerprints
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
            warn(message, stacklevel=2)

    def on_log(self, line: dict[str, Any]) -> None:
        with explaining_failure(self._path, RunError):
            self._log.write(line)

    def on_safe_point(self, point: SafePoint) -> None:
        self.checkpointer.consider(point)

    def finish(self, results: Results) -> None:
        with explaining_failure(self._path, RunError):
            # results.json marks the run as finished, so it comes last; and it comes regardless.
            try:
                write_plots(self._path, results)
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
        found = run_differences(saved, self._plan, self._method)
        if not found and saved["recipe"]["tasks"] != self._recipe["tasks"]:
            found = [Difference("its tasks are other ones")]
        if found:
            # No flags: those that suit the checkpoint would not suit config.json.
            listed = [Difference(each.text) for each in found]
            raise UsageError(refusal(f"The checkpoint in {path} is of a different run", listed))
        self.saved, self._kept_log = saved, log_up_to(path, saved["log"])
        self.saved_log = tuple(map(json.loads, (self._kept_log or b"").splitlines()))
        steps = saved["train_budget"]["total_spent"]
        if self._kept_log is None:
            saved["tally"]["notes"].append(f"The log was damaged, and begins at step {steps:,}.")
        earlier = read_fingerprints(saved)
        if edits := self.fingerprints.edits_since(earlier):
            note = f"Resumed at step {steps:,} after an edit to {edits}: it mixes old code and new."
            saved["tally"]["notes"].append(note)
            warn(f"{note} To train one code alone, choose another output.", stacklevel=4)
        self.fingerprints = self.fingerprints.resuming(earlier)

    def _record(self) -> dict[str, Any]:
        record = {"config": self._plan.config, "fingerprints": asdict(self.fingerprints)}
        return {"format_version": FORMAT_VERSION, **record}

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
    content = read_json(record, most_bytes=math.inf)
    check_format(content, record)
    found = run_differences(content, plan, method)
    edited = plan.fingerprints.edited(read_fingerprints(content), "environment")
    if finished and edited and not found:
        # Nothing tells an edit from another environment of the same name.
        found = [Difference(f"the code of its dataset or tasks differs, in {names_text(edited)}")]
    if found:
        raise UsageError(refusal(f"{path} holds a different run", found))
    return finished


class LogFile:
    """Appends lines to the first `kept` bytes. Its `mark` can tell later that they are intact."""

    def __init__(self, folder: Path, kept: bytes) -> None:
        self._file = (folder / LOG).open("ab", buffering=0)
        self._file.truncate(len(kept))
        self._size, self._checksum = len(kept), zlib.crc32(kept)

    def write(self, line: dict[str, Any]) -> None:
        rest = content = json.dumps(line, allow_nan=False).encode() + b"\n"
        # On a disk that is nearly full, a write may take only a part.
        while rest:
            rest = rest[self._file.write(rest) :]
        self._size += len(content)
        self._checksum = zlib.crc32(content, self._checksum)

    def mark(self) -> dict[str, int]:
        """Put the lines so far on the disk, and describe them."""
        os.fsync(self._file.fileno())
        return {"bytes": self._size, "crc32": self._checksum}

    def close(self) -> None:
        self._file.close()


def log_up_to(folder: Path, mark: dict[str, int]) -> bytes | None:
    """Return the log as it was at `mark`, or None if it has been changed or lost."""
    path = folder / LOG
    kept = path.read_bytes()[: mark["bytes"]] if path.exists() else b""
    return kept if (len(kept), zlib.crc32(kept)) == (mark["bytes"], mark["crc32"]) else None


def set_log_aside(folder: Path) -> Path | None:
    """Give the log, if it has any lines, a numbered name."""
    if not (folder / LOG).exists() or not (folder / LOG).stat().st_size:
        return None
    numbered = (folder / f"train_log.{number}.jsonl" for number in itertools.count(1))
    return (folder / LOG).rename(next(each for each in numbered if not each.exists()))
