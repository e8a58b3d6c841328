"""Tuning a benchmark's presets: six values of one option for each strategy, on two seeds.

python -m perf.presets cartpole-sensors-v1 [STRATEGY...]
"""

import sys
from statistics import fmean

from sequoia import RunError
from sequoia.experiments.config_files import choose_method, choose_setting
from sequoia.settings.benchmarks import read_benchmark

SEEDS = (100, 101)
LADDERS = {
    "ewc": ("strength", (1, 3, 10, 30, 100, 300)),
    "mas": ("strength", (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)),
    "l2": ("strength", (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)),
    "clone": ("strength", (0.03, 0.1, 0.3, 1, 3, 10)),
    "agem": ("strength", (0.5, 0.75, 1, 1.25, 1.5, 2)),
    "packnet": ("retrain", (0.2, 0.35, 0.5, 0.65, 0.8, 0.9)),
    "l2_init": ("strength", (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03)),
    "shrink_perturb": ("strength", (0.1, 0.25, 0.4, 0.55, 0.7, 0.85)),
    "redo": ("threshold", (0.025, 0.05, 0.1, 0.2, 0.35, 0.5)),
}


def scores_of(benchmark: str, strategy: str, value: float, seed: int) -> tuple[float, float]:
    """Return a run's final performance and its learning-curve area."""
    name = "task_incremental_rl" if strategy == "packnet" else "incremental_rl"
    setting = choose_setting(name).build(
        {"benchmark": benchmark, "seed": seed, "backend": "compile"}
    )
    method = choose_method(f"ppo+{strategy}").build({f"{strategy}.{LADDERS[strategy][0]}": value})
    try:
        metrics = setting.apply(method).metrics
    except RunError:
        return float("-inf"), float("-inf")
    return metrics["final_performance"] or 0.0, metrics["learning_curve_area"] or 0.0


def tune(benchmark: str, strategy: str, by_area: bool) -> None:
    option, values = LADDERS[strategy]
    means = {}
    for value in values:
        finals, areas = zip(*(scores_of(benchmark, strategy, value, s) for s in SEEDS), strict=True)
        figures = (" ".join(f"{score:5.2f}" for score in each) for each in (finals, areas))
        print(f"{strategy}.{option} {value:<7g}", "final {}  area {}".format(*figures), flush=True)
        # Final scores within 0.01 of each other are ties, which the faster learner wins.
        means[value] = (0 if by_area else round(fmean(finals), 2), fmean(areas))
    print(f"{strategy}: {{{option}: {max(means, key=means.__getitem__):g}}}", flush=True)


def main() -> None:
    benchmark = read_benchmark(sys.argv[1])
    assert benchmark is not None
    for strategy in sys.argv[2:] or LADDERS:
        tune(benchmark.source, strategy, by_area=benchmark.measures == "plasticity")


if __name__ == "__main__":
    main()
