"""Certificates: measuring whether a benchmark shows what it is meant to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sequoia.config.names import resolve_keys, resolve_name
from sequoia.config.schedules import Schedule
from sequoia.config.yaml_files import is_path
from sequoia.core.errors import RunError, UsageError, warn
from sequoia.core.files import explaining_failure, write_json
from sequoia.core.notebook import reporting
from sequoia.experiments.certificates.criteria import make_certificate
from sequoia.experiments.certificates.headroom import (
    Candidate,
    judge_headroom,
    measured,
    read_candidates,
    retention_methods,
    shortfall,
)
from sequoia.experiments.certificates.text import certificate_text
from sequoia.experiments.config_files import choose_method
from sequoia.experiments.grid.options import CERTIFY_OPTIONS, seed_range
from sequoia.experiments.grid.planning import Grid, plan_grid, safe_name
from sequoia.experiments.grid.pool import Pool
from sequoia.experiments.grid.running import Report, holds_other_options, locked_folder, run_grid
from sequoia.experiments.grid.runs import GridRun
from sequoia.results.results import load_results
from sequoia.settings.benchmarks import Benchmark, read_benchmark
from sequoia.settings.benchmarks.catalog import certificate_path
from sequoia.settings.rl.tree import SETTINGS

__all__ = ["certificate_text", "certify_benchmark", "make_certificate"]


def certify_benchmark(
    benchmark: Any,
    *,
    setting: str | None = None,
    seeds: int = 5,
    first_seed: int = 0,
    output: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    together: int | None = None,
    ray: str | None = None,
    report: Report | None = None,
    candidates: Sequence[str] | None = None,
    **run_options: Any,
) -> dict[str, Any]:
    """Measure a benchmark's certificate as a grid, store it, and return it.

    Args:
        benchmark: A name, a YAML file or a `Benchmark`. A file's certificate is kept beside it too.
        setting: The name of the Setting to measure in. Unset: the benchmark's `certify_in`.
        seeds: How many seeds each kind of run gets. Fewer than 5 earn no certificate.
        first_seed: The lowest of them.
        output: The grid's folder. Unset: runs/certify_NAME.
        options: Any of `eval_every`, `full_test_every`, `num_workers`, `env_timeout`, `device`
            and `backend`.
        candidates: The Methods that headroom is measured against, in turn, such as `ppo+clone`.
            Unset: the learner with each retention strategy that applies and has a tuned preset.
        jobs, together, ray, report, **run_options: As for `bench`.
    """
    benchmark = _read_certifiable(benchmark)
    given = resolve_keys(options or {}, CERTIFY_OPTIONS, "option")
    planner = _Planner(benchmark, seed_range(seeds, first_seed), given)
    roles = _roles(benchmark, setting or benchmark.certify_in)
    runs = {
        role: planner.runs(*pair, restarting=role == "fine_tuning") for role, pair in roles.items()
    }
    rivals = planner.candidates(roles["scratch"][0], candidates)
    name = safe_name(benchmark.name)
    with (
        Pool(jobs, ray, run_options, together) as pool,
        locked_folder(output or Path("runs", f"certify_{name}")) as root,
        reporting(report) as tell,
    ):
        folders = dict(zip(runs, _train(list(runs.values()), root, pool, tell), strict=True))
        results = {role: list(map(load_results, each)) for role, each in folders.items()}
        certificate = make_certificate(benchmark, results)
        if benchmark.measures == "retention":
            tried = []
            for rival in (each for each in rivals if each.runs):
                tried.append(measured(rival, *_train([rival.runs], root, pool, tell)))
                if shortfall(certificate["figures"]["scratch"], tried[-1]) == "none":
                    break
            certificate["headroom"] = judge_headroom(certificate, rivals, tried)
        paths = [root / f"{name}.certificate.json"]
        with explaining_failure(root, RunError):
            write_json(paths[0], certificate)
    paths += _store_beside_file(benchmark, certificate)
    if report:
        report(f"Written: {' and '.join(map(str, paths))}")
    return certificate


def _read_certifiable(given: Any) -> Benchmark:
    benchmark = read_benchmark(given)
    if benchmark is None:
        raise UsageError("A certificate needs a benchmark.")
    if benchmark.random_score is None:
        raise UsageError(
            f"{benchmark.name} has no random_score and solved_score, and a certificate is in "
            "normalised score. For random_score, take the mean returns that `sequoia --setting "
            f"incremental_rl --method random --benchmark {benchmark.source} "
            "--test_episodes_per_task 200` prints. For solved_score, take the most that an "
            "episode can earn, or what a well-trained agent does."
        )
    if len(benchmark.tasks) < 2:
        raise UsageError(f"{benchmark.name} has one task, and a certificate needs a sequence.")
    return benchmark


def _roles(benchmark: Benchmark, setting: str) -> dict[str, tuple[str, str]]:
    """Return the Setting and the Method of each kind of run."""
    setting = resolve_name(setting, SETTINGS, "Setting")
    assumptions = SETTINGS[setting].assumptions
    if not assumptions.fits_each_task:
        fitting = [name for name, each in SETTINGS.items() if each.assumptions.fits_each_task]
        raise UsageError(
            f"A certificate needs a fresh learner and a test for each task, which {setting} has "
            f"no place for. Choose {' or '.join(fitting)}."
        )
    learner = benchmark.certify_with
    roles = {"fine_tuning": (setting, learner), "scratch": (setting, f"{learner}+reset")}
    if benchmark.measures == "retention":
        joint = "multi_task_rl" if assumptions.labels_in_testing else "traditional_rl"
        roles["joint"] = (joint, learner)
    return roles


@dataclass(frozen=True)
class _Planner:
    """What all runs of a certificate share."""

    benchmark: Benchmark
    seeds: range
    options: Mapping[str, Any]

    def runs(self, setting: str, method: str, *, restarting: bool) -> list[GridRun]:
        """Plan a run for each seed. With `restarting`, any schedules run anew in each task."""
        # Scratch's do. Against a learning rate that had annealed, it would lead for that alone.
        grid = self._grid(setting, method, self._restart_option(method) if restarting else {})
        if grid.skipped:
            raise UsageError(f"A certificate needs {method} in {setting}. {grid.skipped[0].reason}")
        return grid.runs

    def candidates(self, setting: str, given: Sequence[str] | None) -> list[Candidate]:
        """List the Methods that could close the gap. Those to be tried have their runs."""
        chosen = read_candidates(given, self.benchmark)
        if self.benchmark.measures != "retention":
            return []
        found = []
        shipped = retention_methods(self.benchmark.certify_with)
        for method in dict.fromkeys([*(chosen or ()), *shipped]):
            plain = self._grid(setting, method, {}).runs
            if not plain and method not in (chosen or ()):
                continue
            presets = (plain[0].benchmark or {})["presets"] if plain else "none"
            is_tried = presets == "tuned" if chosen is None else method in chosen
            runs = self.runs(setting, method, restarting=True) if is_tried else []
            found.append(Candidate(method, presets, runs))
        return found

    def _grid(self, setting: str, method: str, more: Mapping[str, Any]) -> Grid:
        options = {**self.options, **more}
        return plan_grid([setting], [self.benchmark], [method], self.seeds, options)

    def _restart_option(self, method: str) -> dict[str, bool]:
        choice = choose_method(method)
        learner, name = choice.build({}), f"{next(iter(choice.hparams_classes))}.restart_schedules"
        learner.adopt_presets(self.benchmark.presets)
        options = vars(learner.hparams).values()
        varies = any(isinstance(each, Schedule) and each.kind != "constant" for each in options)
        return {name: True} if varies and name in choice.option_names else {}


def _train(
    rows: Sequence[list[GridRun]], root: Path, pool: Pool, report: Report | None
) -> list[list[Path]]:
    """Train what each Method's seeds lack, and return their folders."""
    rows = [
        list(map(_set_aside, row)) if holds_other_options(root, row[0]) else row for row in rows
    ]
    grid = Grid([run for same_seed in zip(*rows, strict=True) for run in same_seed])
    if failed := run_grid(grid, root, pool, report).failed:
        folder, error = next(iter(failed.items()))
        raise RunError(
            f"There is no certificate, since {len(failed)} of {len(grid.runs)} runs "
            f"failed. The first is {folder}: {error}"
        )
    return [[root / run.folder for run in row] for row in rows]


def _set_aside(run: GridRun) -> GridRun:
    """Move a run out of the way of a bench that gave its Method other options."""
    folder = Path(run.folder)
    return replace(run, folder=f"{folder.parent}@certify/{folder.name}")


def _store_beside_file(benchmark: Benchmark, certificate: dict[str, Any]) -> list[Path]:
    """Store the certificate of a user's file where the benchmark will look for it."""
    path = certificate_path(benchmark)
    if path is None or not is_path(benchmark.source):
        return []
    earlier = (benchmark.valid_certificate or {}).get("seeds")
    if isinstance(earlier, list) and len(earlier) > len(certificate["seeds"]):
        warn(f"{path} is kept, since it was measured on more seeds.", stacklevel=3)
        return []
    try:
        write_json(path, certificate)
    except OSError as error:
        warn(f"{path} cannot be written: {error.strerror}.", stacklevel=3)
        return []
    return [path]
