"""Seconds from starting a process to a test that solves CartPole-v1, with warm compile caches."""

import math
import time
from dataclasses import replace
from statistics import median

from perf.processes import empty_compile_caches
from perf.reporting import exit_if_missed, print_machine, spread
from perf.trainers.entrants import REJAX, SB3, Entrant, ours
from perf.trainers.work import Work

WORK, SEEDS = Work(envs=64, horizon=32, updates=100, test_every=5), range(5)


def solve(entrant: Entrant, seed: int) -> tuple[float, float]:
    """Return the seconds and the steps that it took."""
    started = time.time()
    report = entrant.do(replace(WORK, seed=seed))
    return report.get("solved_at", math.inf) - started, report.get("steps", math.inf)


def main() -> None:
    print_machine()
    compiled, peers = ours("compile"), [*REJAX, *SB3]
    runs: dict[Entrant, list] = {each: [] for each in [compiled, ours("eager"), *peers]}
    with empty_compile_caches():
        for entrant in runs:
            solve(entrant, seed=100)
        for seed in SEEDS:
            for entrant in runs:
                runs[entrant].append(solve(entrant, seed))

    seconds = {entrant: [each for each, _ in solved] for entrant, solved in runs.items()}
    for entrant, solved in runs.items():
        print(
            f"{entrant.name:<17}{spread(seconds[entrant], '.1f'):>20} s"
            f"  by seed {[round(each, 1) for each in seconds[entrant]]}"
            f"  steps {[steps for _, steps in solved]}"
        )
    sooner = [each for each in peers if median(seconds[each]) <= median(seconds[compiled])]
    exit_if_missed([f"solving before {each.name}" for each in sooner])


if __name__ == "__main__":
    main()
