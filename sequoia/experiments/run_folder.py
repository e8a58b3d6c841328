"""The folder that keeps a run. Nothing in it is ever overwritten by another configuration."""

import io
import itertools
import json
import os
import pickle
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from sequoia.core.errors import RunError, UsageError, shown
from sequoia.core.method import Method
from sequoia.experiments.files import explaining_failure, read_json, write_atomically, write_json
from sequoia.results import Results
from sequoia.results.results import FORMAT_VERSION, PLOT_NAMES
from sequoia.settings import RLSetting
from sequoia.settings.monitor import Monitor
from sequoia.settings.rl.plan import plan_run

CONFIG, RESULTS, LOG = "config.json", "results.json", "train_log.jsonl"
CHECKPOINT = "checkpoint.pt"
_OWN_FILES = (RESULTS, LOG, CHECKPOINT, *(f"{name}.png" for name in PLOT_NAMES))


def run_in_folder(
    setting: RLSetting, method: Method, output: str | Path, *, monitors: Iterable[Monitor] = ()
) -> Results:
    """Apply `method` to `setting`, and keep the run in `output`.

    If the same run has finished there, return its Results, and leave `method` untrained.
    """
    path, config = Path(os.path.expanduser(output)), plan_run(setting, method).config
    if _holds_finished_run(path, config):
        warnings.warn(f"{path} holds this run, finished. Nothing was trained.", stacklevel=2)
        return load_results(path)
    with ExitStack() as open_files:
        writer = _Writer(path, config, open_files)
        results = setting.apply(method, monitors=[writer, *monitors])
        writer.finish(results, method)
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


class _Writer(Monitor):
    """Touches the folder only once the Method has accepted the Setting."""

    def __init__(self, path: Path, config: dict[str, Any], open_files: ExitStack) -> None:
        self._path, self._config, self._open_files = path, config, open_files

    def on_start(self, train_steps: int) -> None:
        path = self._path
        with explaining_failure(path, UsageError):
            path.mkdir(parents=True, exist_ok=True)
            try:
                self._open_files.enter_context(FileLock(path / ".lock", timeout=0))
            except Timeout:
                raise UsageError(f"Another process is running in {path}.") from None
            if _holds_finished_run(path, self._config):
                raise UsageError(f"Another process has just finished this run in {path}.")
            write_json(path / CONFIG, {"format_version": FORMAT_VERSION, "config": self._config})
            if (path / LOG).exists():
                numbered = (path / f"train_log.{number}.jsonl" for number in itertools.count(1))
                kept = (path / LOG).rename(next(each for each in numbered if not each.exists()))
                warnings.warn(
                    f"The run in {path} is unfinished, and starts over. Its log is kept as {kept}.",
                    stacklevel=2,
                )
            self._log = self._open_files.enter_context((path / LOG).open("wb", buffering=0))

    def on_log(self, line: dict[str, Any]) -> None:
        with explaining_failure(self._path, RunError):
            self._log.write(json.dumps(line, allow_nan=False).encode() + b"\n")

    def finish(self, results: Results, method: Method) -> None:
        with explaining_failure(self._path, RunError):
            # results.json marks the run as finished, so it comes last; and it comes regardless.
            try:
                for name, figure in results.make_plots().items():
                    image = io.BytesIO()
                    figure.savefig(image, format="png")
                    write_atomically(self._path / f"{name}.png", image.getvalue())
                self._save_checkpoint(method)
            finally:
                write_json(self._path / RESULTS, results.to_json())

    def _save_checkpoint(self, method: Method) -> None:
        if not hasattr(method, "state_dict"):
            return
        state = {"format_version": FORMAT_VERSION, "config": self._config}
        content = io.BytesIO()
        try:
            torch.save(state | {"method": method.state_dict()}, content)
            torch.load(io.BytesIO(content.getvalue()), map_location="cpu", weights_only=True)
        except (pickle.PickleError, AttributeError, TypeError):
            warnings.warn(
                f"No checkpoint was saved: the state_dict of {method.get_name()} must hold only "
                "tensors, numbers, text, lists and dicts.",
                stacklevel=2,
            )
        else:
            write_atomically(self._path / CHECKPOINT, content.getvalue())


def _holds_finished_run(path: Path, config: dict[str, Any]) -> bool:
    """Tell whether this run has finished in `path`. Refuse a folder that holds anything else's."""
    with explaining_failure(path, UsageError):
        finished = (path / RESULTS).exists()
        record = path / (RESULTS if finished else CONFIG)
        if not record.exists():
            if foreign := [name for name in _OWN_FILES if (path / name).exists()]:
                raise UsageError(f"{path / foreign[0]} is of no known run. Choose another output.")
            return False
    content = read_json(record)
    if not (isinstance(content, dict) and "format_version" in content and "config" in content):
        raise UsageError(f"{record} was not written by Sequoia. Choose another output.")
    if difference := next(_differences(content["config"], config, "config"), None):
        raise UsageError(f"{path} holds a different run: {difference}. Choose another output.")
    return finished


def _differences(stored: Any, wanted: Any, name: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in {**wanted, **stored}:
            yield from _differences(stored.get(key), wanted.get(key), f"{name}.{key}")
    elif stored != wanted:
        yield f"{name.removeprefix('config.')} is {shown(stored)} there and {shown(wanted)} here"
