"""Tuning a benchmark's presets: a ladder of values for one option of each strategy.

python -m perf.presets cartpole-sensors-v1 [STRATEGY...]        on PPO
python -m perf.presets pendulum-sensors-v1 sac [STRATEGY...]    on SAC
"""

import sys
from statistics import fmean

from sequoia import RunError
from sequoia.experiments.config_files import choose_method, choose_setting
from sequoia.settings.benchmarks import read_benchmark

PPO_LADDERS = {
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
# SAC's loss is in units of the return, so its penalties must be stronger.
SAC_LADDERS = {
    "clone": ("strength", (1, 10, 100)),
    "packnet": ("retrain", (0.25, 0.5, 0.75)),
    "replay": ("share", (0.5, 0.75, 0.9)),
    "ewc": ("strength", (1, 30, 1000)),
    "mas": ("strength", (0.1, 3, 100)),
    "l2": ("strength", (0.1, 3, 100)),
    "agem": ("strength", (1, 1.5, 2)),
    "l2_init": ("strength", (0.0001, 0.001, 0.01)),
    "shrink_perturb": ("strength", (0.1, 0.4, 0.7)),
    "redo": ("threshold", (0.025, 0.1, 0.35)),
}
#: Each learner's ladders, seeds, and number of tasks (None: all). SAC's runs are the slower.
PLANS = {"ppo": (PPO_LADDERS, (100, 101), None), "sac": (SAC_LADDERS, (100,), 3)}


def scores_of(
    benchmark: str, learner: str, strategy: str, value: float, seed: int
) -> tuple[float, float]:
    """Return a run's final performance and its learning-curve area."""
    ladders, _, nb_tasks = PLANS[learner]
    name = "task_incremental_rl" if strategy == "packnet" else "incremental_rl"
    setting = choose_setting(name).build(
        {"benchmark": benchmark, "nb_tasks": nb_tasks, "seed": seed, "backend": "compile"}
    )
    method = choose_method(f"{learner}+{strategy}").build(
        {f"{strategy}.{ladders[strategy][0]}": value}
    )
    try:
        metrics = setting.apply(method).metrics
    except RunError:
        return float("-inf"), float("-inf")
    return metrics["final_performance"] or 0.0, metrics["learning_curve_area"] or 0.0


def tune(benchmark: str, learner: str, strategy: str, by_area: bool) -> None:
    ladders, seeds, _ = PLANS[learner]
    option, values = ladders[strategy]
    means = {}
    for value in values:
        runs = [scores_of(benchmark, learner, strategy, value, seed) for seed in seeds]
        finals, areas = zip(*runs, strict=True)
        figures = (" ".join(f"{score:5.2f}" for score in each) for each in (finals, areas))
        print(f"{strategy}.{option} {value:<7g}", "final {}  area {}".format(*figures), flush=True)
        # Final scores within 0.01 of each other are ties, which the faster learner wins.
        means[value] = (0 if by_area else round(fmean(finals), 2), fmean(areas))
    key = strategy if learner == "ppo" else f"{learner}+{strategy}"
    print(f"{key}: {{{option}: {max(means, key=means.__getitem__):g}}}", flush=True)


def main() -> None:
    benchmark = read_benchmark(sys.argv[1])
    assert benchmark is not None
    names = sys.argv[2:]
    learner = names.pop(0) if names[:1] and names[0] in PLANS else "ppo"
    for strategy in names or PLANS[learner][0]:
        tune(benchmark.source, learner, strategy, by_area=benchmark.measures == "plasticity")


if __name__ == "__main__":
    main()
