"""A sweep's trials, and the files that keep them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import yaml

from sequoia.core.errors import RunError, UsageError, shown
from sequoia.core.names import fold
from sequoia.experiments.files import explaining_failure, write_atomically, write_json
from sequoia.experiments.grid.folder import GRID, read_stored
from sequoia.experiments.grid.runs import GridRun
from sequoia.experiments.stored_config import check_format
from sequoia.results.results import FORMAT_VERSION

SWEEP, BEST = "sweep.json", "best.yaml"


@dataclass
class Trial:
    """One setting of the searched options. Trial 0 has the presets and defaults."""

    number: int
    #: Each searched option's value, under names such as `ppo.lr`.
    options: dict[str, Any]
    #: The same as Optuna knows it.
    points: dict[str, float]
    #: A `failed` trial met an error that may not be its options' fault, so it is tried again.
    state: Literal["planned", "finished", "diverged", "refused", "failed"] = "planned"
    #: The final performance of each seed.
    scores: list[float] = field(default_factory=list)
    error: str | None = None

    @property
    def score(self) -> float | None:
        """The mean over the seeds, if all finished."""
        return fmean(self.scores) if self.state == "finished" else None


def load_trials(root: Path, usual_run: GridRun, header: Mapping[str, Any]) -> list[Trial]:
    """Return the trials so far. Refuse a folder that holds another sweep, or a bench."""
    path = root / SWEEP
    if not path.exists():
        if taken := [name for name in (GRID, BEST) if (root / name).exists()]:
            raise UsageError(f"{root / taken[0]} is of no known sweep. Choose another output.")
        return []
    stored = read_stored(path, *header, "trials")
    check_format(stored, path)
    if difference := _difference(stored, header, usual_run):
        raise UsageError(f"{root} holds a different sweep: {difference}. Choose another output.")
    try:
        return [Trial(**each) for each in stored["trials"]]
    except TypeError as error:
        raise UsageError(f"{path} is damaged: {error}.") from None


def _difference(stored: Mapping[str, Any], header: Mapping[str, Any], run: GridRun) -> str | None:
    if found := run.first_difference({SWEEP: stored["config"]}):
        return found[1]
    if stored["seeds"] != header["seeds"]:
        return f"its seeds are {shown(stored['seeds'])} there and {shown(header['seeds'])} here"
    there, here = dict(stored["space"]), header["space"]
    for name in {**there, **here}:
        if there.get(name) != here.get(name):
            return f"the search of {name} is {there.get(name)} there and {here.get(name)} here"
    return None


def save_trials(root: Path, header: Mapping[str, Any], trials: list[Trial]) -> None:
    content = {**header, "trials": list(map(asdict, trials))}
    with explaining_failure(root, RunError):
        write_json(root / SWEEP, {"format_version": FORMAT_VERSION, **content})


def options_by_component(described: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return every option in the `method` part of a run's config, under its flags' prefix."""
    strategies = described.get("strategies", {})
    learner = described["name"].removesuffix("".join(f"+{name}" for name in strategies))
    components = {learner: described["options"], **strategies}
    return {fold(name): dict(options) for name, options in components.items()}


def save_best(root: Path, described: Mapping[str, Any], best: Trial) -> Path:
    """Write a file for `--method`. It has every option, so no later preset can change it."""
    components = options_by_component(described)
    for name, value in best.options.items():
        prefix, _, option = name.rpartition(".")
        components[prefix][option] = value
    paths = described.get("strategy_classes", {})
    names = [described.get("class", next(iter(components)))]
    names += [paths.get(name, name) for name in described.get("strategies", {})]
    content = {"method": "+".join(names)} | {k: v for k, v in components.items() if v}
    heading = f"# The best of a sweep: trial {best.number}, which scored {best.score:.4g}.\n"
    with explaining_failure(root, RunError):
        write_atomically(root / BEST, (heading + yaml.safe_dump(content, sort_keys=False)).encode())
    return root / BEST
