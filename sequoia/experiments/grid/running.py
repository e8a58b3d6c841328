"""Training what a grid lacks, in a folder that lists its runs and records their failures."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sequoia.config.stored import are_same, refusal
from sequoia.core.errors import RunError, UsageError, printable, warn
from sequoia.core.files import explaining_failure, read_json, write_json
from sequoia.core.notebook import reporting
from sequoia.experiments.grid.options import BOARD_SEEDS, seed_range
from sequoia.experiments.grid.planning import Grid, Skipped, plan_grid
from sequoia.experiments.grid.pool import Pool
from sequoia.experiments.grid.runs import GridRun
from sequoia.experiments.grid.worker import Outcome
from sequoia.results.reading import read_fingerprints
from sequoia.results.results import (
    CONFIG,
    FAILURE,
    FORMAT_VERSION,
    GRID,
    RESULTS,
    check_format,
    load_results,
    restore_plots,
)
from sequoia.results.summary import seeds_text

#: Hears a line of text for each step of a grid's progress.
Report = Callable[[str], object]


@dataclass(frozen=True)
class GridResults:
    """What became of a grid's runs. `load_results` reads a finished run's folder."""

    #: The folders of the finished runs, whether this call trained them or an earlier one.
    finished: list[Path]
    #: The folder of each failed run, with its error.
    failed: dict[Path, str]
    skipped: list[Skipped]

    def _repr_html_(self) -> str:
        from sequoia.results.notebook import cell_html

        notes = [f"{folder} failed: {error}" for folder, error in self.failed.items()]
        notes += [f"Skipped {x.method} in {x.setting}: {x.reason}" for x in self.skipped]
        title = f"{len(self.finished):,} of {len(self.finished) + len(self.failed):,} runs finished"
        return cell_html(title, notes=notes)


def bench(
    *,
    settings: Any,
    methods: Any,
    output: str | Path,
    benchmarks: Any = (),
    seeds: int = BOARD_SEEDS,
    first_seed: int = 0,
    options: Mapping[str, Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    jobs: int | None = None,
    together: int | None = None,
    ray: str | None = None,
    report: Report | None = None,
    **run_options: Any,
) -> GridResults:
    """Train each Method on each Setting and benchmark for each seed, unless `output` has the run.

    A run that fails is recorded, and the rest go on.

    Args:
        settings: One or several Settings, each a name, a YAML file or a class.
        methods: One or several Methods, each a name, a YAML file, a class or an instance.
        output: The grid's folder, which gets a folder for each run.
        benchmarks: One or several, each a name, a YAML file or a `Benchmark`.
        seeds: How many seeds each combination gets.
        first_seed: The lowest of them.
        options: What flags would give, as in `{"nb_tasks": 3, "ppo.lr": 0.001}`.
        vary: Values to try, as in `{"ewc.strength": [1, 10]}`. Each combination is a row, for
            the Methods that have those options.
        jobs: Worker processes. Unset: one for each core, as far as GPU memory allows.
        together: Runs that a worker trains as one batched computation. Unset: 1 on the CPU, and
            on a GPU up to 32, halved while they do not fit.
        ray: Train on Ray: `local`, `auto`, or a cluster's HOST:PORT.
        report: Called with a line of text for each step of progress, as `print` can be.
            Unset: silent, but for one changing line in a notebook.
        **run_options: `gif`, and `run_in_folder`'s `checkpoint_every`, `loggers` and `diagnostics`.
    """
    axes = [_as_list(each) for each in (settings, benchmarks, methods)]
    if not axes[0] or not axes[2]:
        raise UsageError("A grid needs at least one Setting and one Method.")
    grid = plan_grid(axes[0], axes[1], axes[2], seed_range(seeds, first_seed), options or {}, vary)
    if not grid.runs:
        reasons = dict.fromkeys(each.reason for each in grid.skipped)
        raise UsageError(" ".join(["There is nothing to run.", *reasons]))
    with (
        Pool(jobs, ray, run_options, together) as pool,
        locked_folder(output) as root,
        reporting(report) as tell,
    ):
        return run_grid(grid, root, pool, tell)


def run_grid(grid: Grid, root: Path, pool: Pool, report: Report | None) -> GridResults:
    """Train the runs that have not finished in `root`, which the caller has locked."""

    def tell(line: str) -> None:
        if report:
            report(printable(line))

    pool.check(grid.runs)
    runs = admit(root, grid)
    for each in grid.skipped:
        tasks = f" on {each.benchmark}" if each.benchmark else ""
        tell(f"Skipped {each.method} in {each.setting}{tasks}: {each.reason}")
    missing = [run for run in runs if not is_finished(root, run)]
    for run in grid.runs:
        if is_finished(root, run):
            # A kill may have come between its end and the removal of an earlier failure.
            record(root, run, Outcome())
            restore_plots(root / run.folder, partial(load_results, root / run.folder))
    ended, failed, notes = len(grid.runs) - len(missing), {}, set()
    tell(f"Runs: {len(grid.runs)} in all, {ended} finished earlier, {len(missing)} to train.")

    def on_end(run: GridRun, outcome: Outcome) -> None:
        nonlocal ended
        ended += 1
        if is_finished(root, run) and outcome.error is not None:
            # Its scores stand, although something after them went wrong.
            outcome = Outcome(notes=(*outcome.notes, f"{run.folder}: {outcome.error}"))
        record(root, run, outcome)
        for note in outcome.notes:
            if note not in notes:
                notes.add(note)
                warn(note, stacklevel=2)
        if outcome.error is not None:
            failed[root / run.folder] = outcome.error
        state = "finished" if outcome.error is None else f"FAILED: {outcome.error}"
        tell(f"[{ended}/{len(grid.runs)}] {run.folder} {state}")

    pool.train(root, missing, on_end)
    finished = [root / run.folder for run in grid.runs if root / run.folder not in failed]
    return GridResults(finished, failed, grid.skipped)


def _as_list(given: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | os.PathLike)
    return list(given) if is_many else [] if given is None else [given]


@contextmanager
def locked_folder(output: str | Path) -> Iterator[Path]:
    """Make the folder, and keep any other grid out of it."""
    path = Path(os.path.expanduser(output))
    with ExitStack() as held:
        with explaining_failure(path, UsageError):
            path.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(path / ".grid.lock", timeout=0))
            except Timeout:
                raise UsageError(f"Another process is running a grid in {path}.") from None
        yield path


def read_stored(path: Path, *keys: str) -> dict[str, Any]:
    """Read a file that Sequoia wrote, with these keys. Refuse a foreign or a newer one."""
    content = read_json(path, most_bytes=math.inf)
    check_format(content, path, keys)
    return content


def admit(root: Path, grid: Grid) -> list[GridRun]:
    """Add a grid to the folder's list of runs, unless the folder holds others in their places.

    Return its runs, each with a note if other code has trained some of its fellow seeds.
    """
    pairs = {Path(run.folder).parent: run for run in grid.runs}
    started = {pair: _started_seeds(root / pair) for pair in pairs}
    if refusals := [text for pair, run in pairs.items() if (text := _refusal(started[pair], run))]:
        raise UsageError("\n".join(refusals))
    notes = {pair: _edit_notes(started[pair], run) for pair, run in pairs.items()}
    path = root / GRID
    stored = read_stored(path, "runs", "skipped") if path.exists() else {"runs": [], "skipped": []}
    try:
        runs = {each["folder"]: each for each in stored["runs"] if _still_holds(each, pairs)}
        skipped = {_pair_of(each): each for each in stored["skipped"]}
    except (LookupError, TypeError, UsageError):
        raise UsageError(f"{path} is damaged. Delete it, and the grid will list anew.") from None
    runs |= {run.folder: {"folder": run.folder, **run.identity} for run in grid.runs}
    for run in pairs.values():
        names = run.config["setting"]["name"], run.config["method"]["name"]
        skipped.pop((names[0], run.benchmark and run.benchmark["name"], names[1]), None)
    skipped |= {_pair_of(each): each for each in map(asdict, grid.skipped)}
    content = {"runs": list(runs.values()), "skipped": list(skipped.values())}
    with explaining_failure(root, UsageError):
        write_json(path, {"format_version": FORMAT_VERSION, **content})
    for pair, texts in notes.items():
        for text in texts:
            warn(f"{root / pair}: {text} A board keeps them apart.", stacklevel=4)
    return [replace(run, notes=run.notes + notes[Path(run.folder).parent]) for run in grid.runs]


def holds_other_options(root: Path, run: GridRun) -> bool:
    """Tell whether the run's place holds seeds of its benchmark with other options."""
    started = _started_seeds(root / Path(run.folder).parent)
    fingerprints = {each["config"].get("benchmark_fingerprint") for each in started.values()}
    is_same_benchmark = fingerprints == {run.config.get("benchmark_fingerprint")}
    return is_same_benchmark and run.first_other(started) is not None


def is_finished(root: Path, run: GridRun) -> bool:
    return (root / run.folder / RESULTS).exists()


def record(root: Path, run: GridRun, outcome: Outcome) -> None:
    """Keep a run's failure, or remove the record of an earlier one."""
    folder = root / run.folder
    with explaining_failure(folder, RunError):
        if outcome.error is None:
            (folder / FAILURE).unlink(missing_ok=True)
            return
        folder.mkdir(parents=True, exist_ok=True)
        cause = {"error": outcome.error, "traceback": outcome.traceback}
        write_json(folder / FAILURE, {"format_version": FORMAT_VERSION, **run.identity, **cause})


def _started_seeds(pair: Path) -> dict[Path, dict[str, Any]]:
    """Return the configuration and the fingerprints in each seed's folder."""
    stored = {}
    for folder in sorted(pair.glob("seed*")):
        if files := [folder / name for name in (RESULTS, CONFIG) if (folder / name).exists()]:
            content = read_stored(files[0], "config")
            stored[folder] = {name: content.get(name) for name in ("config", "fingerprints")}
    return stored


def _refusal(started: dict[Path, dict[str, Any]], run: GridRun) -> str | None:
    """Check every seed that has started, so that a row never mixes two configurations."""
    found = run.first_other(started) if started else None
    return refusal(f"{found[0]} holds a different run", found[1]) if found else None


def _edit_notes(started: dict[Path, dict[str, Any]], run: GridRun) -> tuple[str, ...]:
    """Tell of the finished seeds with other code. One that resumes will tell of itself."""
    seeds = defaultdict(list)
    for folder, content in started.items():
        edits = run.fingerprints.edits_since(read_fingerprints(content))
        if edits and (folder / RESULTS).exists():
            seeds[edits].append(content["config"]["setting"]["seed"])
    return tuple(
        f"The grid's {seeds_text(each)} finished before an edit to {edits}."
        for edits, each in seeds.items()
    )


def _still_holds(entry: dict[str, Any], pairs: dict[Path, GridRun]) -> bool:
    """Tell whether a listed run stays. One that never started may have been planned anew."""
    run, config = pairs.get(Path(entry["folder"]).parent), entry["config"]
    if run is None:
        return True
    is_other = run.fingerprints.other_inputs(read_fingerprints(entry))
    return not is_other and are_same(config, run.with_seed(config["setting"]["seed"]).config)


def _pair_of(skipped: dict[str, Any]) -> tuple[Any, ...]:
    return skipped["setting"], skipped["benchmark"], skipped["method"]
