"""Tuning a benchmark's presets: each strategy climbs its ladders for the same number of trials.

python -m perf.presets cartpole-sensors-v1 [ENTRY...]    with the learner that certifies it
python -m perf.presets pendulum-sensors-v1 --learner sac --trials 3 --seeds 1 --set nb_tasks=3

The runs are kept in a grid's folder, so the same command goes on from where it stopped.
"""

import argparse
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import yaml

from sequoia import RunError
from sequoia.experiments import load_results
from sequoia.experiments.config_files import choose_method
from sequoia.experiments.grid.planning import Grid, plan_grid, safe_name
from sequoia.experiments.grid.pool import Pool
from sequoia.experiments.grid.running import locked_folder, run_grid
from sequoia.settings import TaskIncrementalRLSetting
from sequoia.settings.benchmarks import Benchmark, read_benchmark

#: A rung of each of an entry's ladders.
Point = tuple[int, ...]
Score = tuple[float, float]
DIVERGED = (-math.inf, -math.inf)

STRENGTHS = tuple(float(f"{digit}e{power}") for power in range(-6, 7) for digit in (1, 3))
MEMORIES = (1024, 8192, 65536, 524288)
SHARES = (0.025, 0.05, 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95)
#: Each entry's ladders, by option. An option with one rung is held there.
LADDERS: dict[str, dict[str, Sequence[Any]]] = {
    "clone": {"strength": STRENGTHS, "memory": MEMORIES},
    "agem": {"strength": (0.25, 0.5, 0.75, 1, 1.25, 1.5, 2), "memory": MEMORIES},
    "replay": {"share": (0.1, 0.25, 0.5, 0.75, 0.9, 0.95)},
    "packnet": {"retrain": (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9), "keep": (None, 0.05, 0.2, 0.5)},
    "ewc-online": {"strength": STRENGTHS, "decay": (0.5, 0.75, 0.9, 1), "online": (True,)},
    "ewc-summed": {"strength": STRENGTHS, "online": (False,)},
    "mas": {"strength": STRENGTHS},
    "l2": {"strength": STRENGTHS},
    "si": {"strength": STRENGTHS, "damping": (0.001, 0.01, 0.1, 1)},
    "prognet": {"lateral_gain": (0, 0.1, 0.3, 1, 3, 10, 30)},
    "hat": {"strength": (0.025, 0.075, 0.25, 0.75, 2.5, 7.5, 25), "anneal": (0.1, 0.3, 1)},
    "progress_compress": {"strength": STRENGTHS, "compress": (0.1, 0.2, 0.35, 0.5, 0.65)},
    "cbp": {"strength": STRENGTHS[:13], "maturity": (10, 100, 1000, 10_000)},
    "parseval": {"strength": STRENGTHS},
    "trac": {"first_scale": (1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 0.1, 1)},
    "c_chain": {"strength": (0.1, 1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7)},
    "upgd": {"weight_decay": (0.001, 0.01, 0.1, 0.3, 1, 3), "noise": (0, 0.001, 0.1, 1, 10)},
    "weight_clip": {"kappa": (0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 8)},
    "l2_init": {"strength": STRENGTHS},
    "shrink_perturb": {"strength": SHARES},
    "redo": {"threshold": (0, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7)},
}
#: Where a climb begins, if not at the option's default. SAC's loss is in units of the return.
STARTS: dict[str, dict[str, float]] = {
    "ppo": {"c_chain.strength": 1e4, "cbp.strength": 0.001, "cbp.maturity": 100},
    "sac": {"clone.strength": 10, "mas.strength": 3, "l2.strength": 3, "l2_init.strength": 0.001},
}


@dataclass
class Climb:
    """One entry's trials. Each is the untried point nearest to the best so far."""

    ladders: Mapping[str, Sequence[Any]]
    start: Point
    scores: dict[Point, Score] = field(default_factory=dict)

    @property
    def best(self) -> Point:
        return max(self.scores, key=self.scores.__getitem__, default=self.start)

    @property
    def is_at_an_end(self) -> bool:
        """Whether a rung next to the best point is untried."""
        return (point := self.next_point()) is not None and math.dist(point, self.best) == 1

    def next_point(self) -> Point | None:
        def remoteness(point: Point) -> tuple[Any, ...]:
            steps = [rung - own for rung, own in zip(point, best, strict=True)]
            # Of equally near points, first those on an earlier ladder, and up before down.
            return sum(map(abs, steps)), [(step == 0, -step) for step in steps]

        best = self.best
        points = itertools.product(*(range(len(each)) for each in self.ladders.values()))
        return min(
            (each for each in points if each not in self.scores), key=remoteness, default=None
        )

    def options(self, point: Point) -> dict[str, Any]:
        pairs = zip(self.ladders.items(), point, strict=True)
        return {option: ladder[rung] for (option, ladder), rung in pairs}


@dataclass
class Tuning:
    """What all trials share."""

    benchmark: Benchmark
    learner: str
    seeds: range
    #: Options of the Setting, the learner and the strategies that every trial is given.
    given: dict[str, Any]
    starts: dict[str, Any]

    def applies(self, entry: str) -> bool:
        return choose_method(self._method(entry)).build({}).is_applicable(TaskIncrementalRLSetting)

    def climb_of(self, entry: str) -> Climb:
        strategy, ladders, start = strategy_of(entry), {}, []
        defaults = choose_method(self._method(entry)).strategy_classes[0].HParams()
        for option, ladder in LADDERS[entry].items():
            name = f"{strategy}.{option}"
            first = self.starts.get(name, getattr(defaults, option))
            ladders[option] = ladder = (self.given[name],) if name in self.given else ladder
            start.append(
                min(range(len(ladder)), key=lambda i: abs((ladder[i] or 0) - (first or 0)))
            )
        return Climb(ladders, tuple(start))

    def plan(self, entry: str, options: Mapping[str, Any]) -> Grid:
        method, prefix = self._method(entry), f"{strategy_of(entry)}."
        of_others = tuple({f"{strategy_of(each)}." for each in LADDERS} - {prefix})
        given = {name: each for name, each in self.given.items() if not name.startswith(of_others)}
        given |= {prefix + option: value for option, value in options.items()}
        needs_labels = choose_method(method).strategy_classes[0].needs_test_labels
        setting = "task_incremental_rl" if needs_labels else self.benchmark.certify_in
        grid = plan_grid([setting], [self.benchmark], [method], self.seeds, given)
        trial = safe_name("_".join(f"{option}-{value}" for option, value in options.items()))
        folder = f"{self.learner}+{entry}/{trial}"
        grid.runs = [replace(run, folder=f"{folder}/seed{run.seed}") for run in grid.runs]
        return grid

    def _method(self, entry: str) -> str:
        return f"{self.learner}+{strategy_of(entry)}"


def strategy_of(entry: str) -> str:
    return entry.partition("-")[0]


def train_round(tuning: Tuning, climbs: Mapping[str, Climb], root: Path, pool: Pool) -> None:
    """Give each entry one more trial."""
    points = {entry: point for entry, each in climbs.items() if (point := each.next_point())}
    options = {entry: climbs[entry].options(point) for entry, point in points.items()}
    grids = {entry: tuning.plan(entry, options[entry]) for entry in points}
    everything = Grid([run for grid in grids.values() for run in grid.runs])
    failed = run_grid(everything, root, pool, None).failed
    for folder, error in failed.items():
        if not error.startswith("Training diverged"):
            raise RunError(f"{folder} failed, and the same command tries it again: {error}")
    for entry, grid in grids.items():
        folders = [root / run.folder for run in grid.runs]
        if grid.skipped or failed.keys() & {*folders}:
            score, text = DIVERGED, grid.skipped[0].reason if grid.skipped else "diverged"
        else:
            score, text = score_of(folders, by_area=tuning.benchmark.measures == "plasticity")
        climbs[entry].scores[points[entry]] = score
        print(f"{entry:<19}{_flow(options[entry]):<50}{text}", flush=True)


def score_of(folders: Sequence[Path], *, by_area: bool) -> tuple[Score, str]:
    """Return what a trial is ranked by, and each seed's figures as text."""
    metrics = [load_results(folder).metrics for folder in folders]
    finals = [each["final_performance"] or 0.0 for each in metrics]
    areas = [each["learning_curve_area"] or 0.0 for each in metrics]
    figures = (" ".join(f"{score:5.2f}" for score in each) for each in (finals, areas))
    # Final scores that round alike are ties, which the faster learner wins.
    score = (0 if by_area else round(fmean(finals), 2), fmean(areas))
    return score, "final {}  area {}".format(*figures)


def tune(
    tuning: Tuning, entries: Sequence[str], trials: range, output: Path, jobs: int | None = None
) -> dict[str, Climb]:
    """Run `trials.start` rounds, and then more, up to `trials.stop`, while a best is at an end."""
    climbs = {entry: tuning.climb_of(entry) for entry in entries}
    with Pool(jobs, None, {}) as pool, locked_folder(output) as root:
        for done in range(trials.stop):
            if done >= trials.start and not any(each.is_at_an_end for each in climbs.values()):
                break
            train_round(tuning, climbs, root, pool)
    return climbs


def presets_text(learner: str, climbs: Mapping[str, Climb]) -> str:
    """Return the lines of a presets file. Of a strategy's entries, the worse is a comment."""
    lines, taken = [], set()
    for entry, climb in sorted(climbs.items(), key=lambda x: x[1].scores[x[1].best], reverse=True):
        strategy = strategy_of(entry)
        is_used = strategy not in taken and climb.scores[climb.best] != DIVERGED
        taken.add(strategy)
        key = strategy if learner == "ppo" else f"{learner}+{strategy}"
        end = ", and a rung beside it is untried" if climb.is_at_an_end else ""
        lines.append(
            f"{'' if is_used else '# '}{key}: {_flow(climb.options(climb.best))}"
            f"  # The best of {len(climb.scores)} trials{end}."
        )
    return "\n".join(lines)


def _flow(options: Mapping[str, Any]) -> str:
    shown = (f"{k}: {v:g}" if type(v) is float else f"{k}: {v}".lower() for k, v in options.items())
    return f"{{{', '.join(shown)}}}"


def _assignments(words: Sequence[str]) -> dict[str, Any]:
    return {name: yaml.safe_load(value) for name, _, value in (w.partition("=") for w in words)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("benchmark")
    add("entries", nargs="*", help=f"Of {', '.join(LADDERS)}. Unset: all that apply.")
    add("--learner", help="Unset: the benchmark's certify_with.")
    add("--trials", type=int, default=6, help="For each entry.")
    add("--most_trials", type=int, default=10, help="All go on while any best is at an end.")
    add("--seeds", type=int, default=2, help="For each trial, from 100.")
    add("--set", nargs="+", default=[], metavar="OPTION=VALUE", help="Held fixed in all trials.")
    add("--start", nargs="+", default=[], metavar="OPTION=VALUE", help="Where a climb begins.")
    add("--jobs", type=int)
    add("--output", type=Path, help="Unset: runs/presets_BENCHMARK.")
    flags = parser.parse_intermixed_args(arguments)
    if unknown := set(flags.entries) - LADDERS.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(LADDERS)}.")
    if min(flags.trials, flags.seeds) < 1:
        parser.error("--trials and --seeds must be at least 1.")

    benchmark = read_benchmark(flags.benchmark)
    assert benchmark is not None
    learner = flags.learner or benchmark.certify_with
    given = {"backend": "compile"} | _assignments(flags.set)
    starts = STARTS.get(learner, {}) | _assignments(flags.start)
    tuning = Tuning(benchmark, learner, range(100, 100 + flags.seeds), given, starts)
    entries = flags.entries or list(filter(tuning.applies, LADDERS))
    trials = range(flags.trials, max(flags.trials, flags.most_trials))
    output = flags.output or Path("runs", f"presets_{safe_name(benchmark.name)}")
    print("\n" + presets_text(learner, tune(tuning, entries, trials, output, flags.jobs)))


if __name__ == "__main__":
    main()
