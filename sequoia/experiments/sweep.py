"""A sweep: propose some trials, store them, train them as a grid, and store their scores."""

import functools
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from rich.table import Table

from sequoia.config.extras import require_extra
from sequoia.config.names import fold, resolve_name
from sequoia.config.schedules import Schedule
from sequoia.config.stored import (
    Difference,
    defaults_of,
    dotted_options,
    options_by_component,
    refusal,
)
from sequoia.config.values import check_range, read_int
from sequoia.core.errors import RunError, UsageError, shown, warn
from sequoia.core.files import explaining_failure, write_atomically, write_json
from sequoia.core.notebook import reporting
from sequoia.experiments.config_files import MethodChoice
from sequoia.experiments.grid.options import BOARD_SEEDS, seed_range
from sequoia.experiments.grid.planning import (
    Grid,
    plan_pair,
    read_method,
    read_setting,
    split_options,
    with_options,
)
from sequoia.experiments.grid.pool import Pool
from sequoia.experiments.grid.running import Report, locked_folder, read_stored, run_grid
from sequoia.experiments.grid.runs import GridRun
from sequoia.experiments.search import Trial, flag_of, propose, search_space
from sequoia.reports.runs import RANKED_BY, RANKING_METRICS
from sequoia.results.measures import DRAWN, NOT_NORMALIZED
from sequoia.results.reading import read_fingerprints
from sequoia.results.results import FORMAT_VERSION, GRID, SWEEP, load_results

_DATA = int | float | str | tuple | Schedule | None
BEST = "best.yaml"
# So that `sweep.results`, an old path, can be imported.
__path__: list[str] = []


def best_of(trials: list[Trial]) -> Trial | None:
    """Return the trial with the highest score. The earliest wins a tie, so the presets do."""
    finished = [each for each in trials if each.score is not None]
    return max(finished, key=lambda each: each.score or 0.0, default=None)


@dataclass(frozen=True)
class SweepResults:
    """Every trial, the best of them, and the YAML file with its options."""

    trials: list[Trial]
    best: Trial
    best_file: Path
    seeds: list[int]
    #: The metric of the scores.
    ranked_by: str = RANKED_BY

    def summary(self) -> str:
        """Return the trials as a text table, best first."""
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([*lines, "", *self._notes()])

    def _repr_html_(self) -> str:
        from sequoia.results.notebook import cell_html

        headings, *rows = self._rows()
        table = Table(*headings)
        for row in rows:
            table.add_row(*row)
        return cell_html("", [table], self._notes())

    def _rows(self) -> list[list[str]]:
        ordered = sorted(self.trials, key=lambda each: (each.score is None, -(each.score or 0.0)))
        return [["Trial", "Score", "By seed", *self.best.options], *map(_cells, ordered)]

    def _notes(self) -> list[str]:
        return [
            *(f"Trial {each.number}: {each.error}" for each in self.trials if each.error),
            f"The score is the mean {self.ranked_by.replace('_', ' ')} over seeds "
            f"{_plain(self.seeds)}. Trial 0 has the presets and defaults.",
            f"The best is trial {self.best.number}: --method {self.best_file}",
            "It was picked by this score, which flatters it. Report it on other seeds.",
        ]


def _cells(trial: Trial) -> list[str]:
    score = trial.state if trial.score is None else f"{trial.score:.3f}"
    by_seed = " ".join(f"{each:.3f}" for each in trial.scores)
    return [str(trial.number), score, by_seed, *map(_plain, trial.options.values())]


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_plain, value))
    return value if isinstance(value, str) else json.dumps(value)


def run_sweep(
    *,
    setting: Any,
    method: Any,
    trials: int,
    output: str | Path,
    benchmark: Any = None,
    search: Sequence[str] | Mapping[str, Any] = (),
    rank_by: str = RANKED_BY,
    seeds: int = 2,
    first_seed: int = 100,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    together: int | None = None,
    ray: str | None = None,
    report: Report | None = None,
    **run_options: Any,
) -> SweepResults:
    """Try a Method's options until `output` holds `trials` trials, and write the best.

    Args:
        setting: A Setting's name, YAML file or class.
        method: A Method's name, YAML file or class. What a file gives is held fixed.
        trials: How many there should be, counting those already in `output`.
        output: The sweep's folder, which gets best.yaml and a folder for each trial.
        benchmark: A name, a YAML file or a `Benchmark`.
        search: Components or options, each with any range or choices, as in `["ewc",
            "ppo.gamma=0.9:0.999"]` or `{"ppo.gamma": Range(0.9, 0.999), "ppo.epochs": [2, 4]}`.
            Unset: every option that declares a search.
        rank_by: The metric that scores a trial, as for `build_leaderboard`.
        seeds: How many seeds each trial is scored on.
        first_seed: The lowest of them. The default keeps clear of those that boards report.
        options: What flags would give, as in `{"ppo.lr": 0.001}`. These are held fixed.
        jobs, together, ray, report, **run_options: As for `bench`.
    """
    require_extra("sweep", "A sweep")
    trials = read_int("trials", trials)
    check_range("trials", trials, at_least=1)
    only = [search] if isinstance(search, str) else search or ()
    rank_by = resolve_name(rank_by, RANKING_METRICS, "metric to rank by")
    scored_on = seed_range(seeds, first_seed)
    sweep = _Sweep(setting, benchmark, method, options or {}, only, scored_on, rank_by)
    with (
        Pool(jobs, ray, run_options, together) as pool,
        locked_folder(output) as root,
        reporting(report) as tell,
    ):
        done = sweep.stored_trials(root) or [sweep.first_trial()]
        places = pool.size_for(sweep.usual_run) * (pool.together or 1)
        at_once = math.ceil(places / len(sweep.seeds))
        batch = [each for each in done if each.state in ("planned", "failed")]
        while True:
            while len(batch) < at_once and len(done) < trials:
                if (trial := propose(sweep.space, done)) is None:
                    warn(f"The search has only {len(done)} trials to offer.", stacklevel=2)
                    trials = len(done)
                else:
                    done.append(trial)
                    batch.append(trial)
            # Before they train, so that a kill loses none.
            save_trials(root, sweep.header, done)
            if best := best_of(done):
                best_file = save_best(root, sweep.usual_run, best, rank_by)
            if not batch:
                break
            sweep.train(batch, root, pool, tell)
            batch = []
    if best is None:
        raise RunError(f"No trial finished. Trial 0: {done[0].error}")
    return SweepResults(done, best, best_file, list(sweep.seeds), rank_by)


class _Sweep:
    """What all trials share."""

    def __init__(
        self,
        setting: Any,
        benchmark: Any,
        method: Any,
        options: Mapping[str, Any],
        only: Sequence[str] | Mapping[str, Any],
        seeds: range,
        rank_by: str,
    ) -> None:
        choice = read_method(method)
        if not isinstance(choice, MethodChoice):
            raise UsageError("A sweep builds its Methods, so give it a name, a file or a class.")
        if seeds.start < BOARD_SEEDS:
            warn(
                f"Boards report seeds 0 to {BOARD_SEEDS - 1} by default, and tuning on them "
                "would flatter the Method there.",
                stacklevel=3,
            )
        setting_options, self._given = split_options(options, [choice])
        self._setting = with_options(read_setting(setting), benchmark, setting_options)
        self._choice, self._only, self.seeds = choice, only, seeds
        self._fixed = {*choice.options, *self._given}
        self._notes: tuple[str, ...] = ()
        self._rank_by = rank_by
        self._settle({})
        if reason := self._why_unranked():
            raise UsageError(f"These runs would have no {rank_by} to rank by: {reason}.")

    def stored_trials(self, root: Path) -> list[Trial]:
        """Return the trials so far, and go on with the presets and defaults that they had."""
        if (stored := read_sweep(root)) is None:
            return []
        if kept := self._changed_since(stored):
            self._settle(kept)
        check_same_sweep(root, stored, self.header, self.usual_run, self._choice)
        self.header["given"] = stored["given"]
        if earlier := read_fingerprints(stored):
            # They stay those of the first trial, so that every later call tells of the edit.
            self.header["fingerprints"] = asdict(earlier)
        if edits := self.usual_run.fingerprints.edits_since(earlier):
            self._notes = (f"The sweep began before an edit to {edits}.",)
            mixed = "Its best trial is chosen among those of old code and new"
            warn(f"{root}: {self._notes[0]} {mixed}. Choose another output.", stacklevel=3)
        if kept:
            values = ", ".join(f"{name}={value}" for name, value in kept.items())
            message = f"Presets or defaults have changed. The sweep in {root} keeps {values}."
            warn(message, stacklevel=3)
        return stored["trials"]

    def first_trial(self) -> Trial:
        points = {name: each.usual_point for name, each in self.space.items()}
        inside = {name: point for name, point in points.items() if point is not None}
        return Trial(0, {name: self._usual[name] for name in self.space}, inside)

    def train(self, trials: list[Trial], root: Path, pool: Pool, report: Report | None) -> None:
        """Train what these trials lack, and note in each how it went."""
        runs: dict[int, list[GridRun]] = {}
        for trial in trials:
            try:
                run = replace(self._plan(trial.options), folder=f"trial{trial.number}/seed0")
                runs[trial.number] = [run.with_seed(seed) for seed in self.seeds]
            except UsageError as error:
                trial.state, trial.error = "refused", str(error)
        grid = Grid([run for each in runs.values() for run in each])
        failed = run_grid(grid, root, pool, None).failed
        for trial in trials:
            if trial.number in runs:
                folders = [root / run.folder for run in runs[trial.number]]
                _note_outcome(trial, folders, failed, self._rank_by)
            if report:
                ending = f": {trial.error}" if trial.score is None else f" at {trial.score:.3f}"
                report(f"Trial {trial.number} {trial.state}{ending}")

    def _why_unranked(self) -> str | None:
        setting, benchmark = self._setting.build({"seed": 0}), self.usual_run.benchmark
        if self._rank_by == "generalization" and not getattr(setting, "held_out", None):
            return "they have no test_tasks"
        if self._rank_by == "learning_curve_area" and setting.assumptions.task_change == "drawn":
            return DRAWN.reason
        has_scale = setting.assumptions.supervised or (benchmark and benchmark["random_scores"])
        if self._rank_by == "cl_score" and not has_scale:
            return NOT_NORMALIZED.reason
        return None

    def _settle(self, kept: Mapping[str, Any]) -> None:
        """Plan the usual run and the search, with `kept` in place of presets and defaults."""
        self._kept = kept
        self.usual_run = self._plan({})
        config = self.usual_run.with_seed(self.seeds.start).config
        self._usual = dotted_options(config["method"])
        self.space = search_space(self._choice, self._usual, self._fixed, self._only)
        self.header: dict[str, Any] = {
            "config": config,
            "fingerprints": asdict(self.usual_run.fingerprints),
            "given": sorted(self._fixed),
            "seeds": list(self.seeds),
            "ranked_by": self._rank_by,
            "space": {name: each.to_json() for name, each in self.space.items()},
        }

    def _changed_since(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the stored values of the options that no one has given, where they differ."""
        kept, given = {}, [*self._fixed, *stored["given"]]
        for prefix, hparams in self._choice.hparams_classes.items():
            for option, default in defaults_of(hparams).items():
                name = f"{prefix}.{option}"
                value = stored["usual"].get(name, default)
                # A config holds only a description of a function or another object.
                is_data = isinstance(getattr(hparams, option, None), _DATA)
                if is_data and name not in given and value != self._usual.get(name, value):
                    kept[name] = value
        return kept

    def _plan(self, searched: Mapping[str, Any]) -> GridRun:
        make = functools.partial(self._choice.build, {**self._kept, **self._given, **searched})
        return replace(plan_pair(self._setting, make), notes=self._notes)


def _note_outcome(
    trial: Trial, folders: list[Path], failed: Mapping[Path, str], metric: str
) -> None:
    errors = [failed[folder] for folder in folders if folder in failed]
    if diverged := [error for error in errors if error.startswith("Training diverged")]:
        trial.state, trial.error = "diverged", diverged[0]
    elif errors:
        trial.state, trial.error = "failed", errors[0]
    else:
        runs = list(map(load_results, folders))
        scores: list[Any] = [run.metrics[metric] for run in runs]
        if None in scores:
            reason = runs[scores.index(None)].undefined_metrics[metric]
            trial.state, trial.error = "refused", f"It has no {metric}: {reason}."
        else:
            trial.state, trial.scores, trial.error = "finished", scores, None


def read_sweep(root: Path) -> dict[str, Any] | None:
    """Return what the folder holds of a sweep, if anything. Refuse one that holds a bench."""
    path = root / SWEEP
    if not path.exists():
        if taken := [name for name in (GRID, BEST) if (root / name).exists()]:
            raise UsageError(f"{root / taken[0]} is of no known sweep. Choose another output.")
        return None
    stored = read_stored(path, "config", "seeds", "space", "trials")
    try:
        return stored | {
            "trials": [Trial(**each) for each in stored["trials"]],
            "usual": dotted_options(stored["config"]["method"]),
            "given": list(stored.get("given", [])),
            "seeds": list(stored["seeds"]),
            "ranked_by": str(stored.get("ranked_by", RANKED_BY)),
            "space": dict(stored["space"]),
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: {error}.") from None


def check_same_sweep(
    root: Path,
    stored: Mapping[str, Any],
    header: Mapping[str, Any],
    usual_run: GridRun,
    choice: MethodChoice,
) -> None:
    """Refuse to add to a sweep with another configuration, seeds, metric or search."""
    _, found = usual_run.first_other({SWEEP: stored}) or (None, [])
    if (seeds := stored["seeds"]) != header["seeds"]:
        text = f"its seeds are {shown(seeds)} there and {shown(header['seeds'])} here"
        flags = f"--seeds {len(seeds)} --first_seed {shown(seeds[0])}" if seeds else None
        found.append(Difference(text, flags))
    if (metric := stored["ranked_by"]) != header["ranked_by"]:
        text = f"it ranks by {metric} there and {header['ranked_by']} here"
        found.append(Difference(text, shlex.join(["--rank_by", metric])))
    there, here = stored["space"], header["space"]
    for name in {**there, **here}:
        if there.get(name) != here.get(name):
            text = f"the search of {name} is {there.get(name)} there and {here.get(name)} here"
            flags = shlex.join(["--search", *(flag_of(x, there[x], choice) for x in there)])
            # No flag frees an option that is given a value.
            found.append(
                Difference(text, None if name in there and name in header["given"] else flags)
            )
    if found:
        raise UsageError(refusal(f"{root} holds a different sweep", found))


def save_trials(root: Path, header: Mapping[str, Any], trials: list[Trial]) -> None:
    content = {**header, "trials": list(map(asdict, trials))}
    with explaining_failure(root, RunError):
        write_json(root / SWEEP, {"format_version": FORMAT_VERSION, **content})


def save_best(root: Path, usual_run: GridRun, best: Trial, metric: str) -> Path:
    """Write a file for `--method`. It has every option, so no later preset can change it."""
    described = usual_run.config["method"]
    components = options_by_component(described)
    for name in described["name"].split("+"):
        for option in usual_run.fingerprints.python_options(name):
            # Its bare name could be read as a built-in one's. This is refused until it is edited.
            components[fold(name)][option] = "<given in Python: write its package.module:name>"
    for name, value in best.options.items():
        prefix, _, option = name.rpartition(".")
        components[prefix][option] = value
    paths = described.get("strategy_classes", {})
    names = [described.get("class", next(iter(components)))]
    names += [paths.get(name, name) for name in described.get("strategies", {})]
    content = {"method": "+".join(names)} | {k: v for k, v in components.items() if v}
    heading = f"# The best of a sweep: trial {best.number}, with a {metric} of {best.score:.4g}.\n"
    with explaining_failure(root, RunError):
        write_atomically(root / BEST, (heading + yaml.safe_dump(content, sort_keys=False)).encode())
    return root / BEST
