"""Our PPO, rejax's and Stable-Baselines3's on the same work, in turns, each run a new process."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from perf.processes import empty_compile_caches
from perf.reporting import exit_if_missed, print_machine, spread
from perf.trainers.entrants import REJAX, SB3, Entrant, ours
from perf.trainers.work import SOLVED_RETURN, WARM_UP_UPDATES, Work

#: Each work, and the share of rejax's speed that we aim for.
TARGETS = {Work(8, 128, 300): 1.0, Work(64, 32, 200): 1.0, Work(1024, 32, 30): 1.0}
# These two take most of the time, and are far from the others.
ROUNDS_OF_THE_SLOW = 3


def column(reports: list[dict], name: str) -> list[float]:
    return [each[name] for each in reports]


def race(work: Work, target: float, rounds: int, slow: Sequence[Entrant] = ()) -> list[str]:
    """Print a table of ours, rejax's and a `slow` pair, ours first. Return the missed targets."""
    compiled = ours("compile")
    fast = [compiled, *REJAX]
    reports: dict[Entrant, list[dict]] = {each: [] for each in [*fast, *slow]}
    for seed in range(rounds):
        for each in reports if seed < ROUNDS_OF_THE_SLOW else fast:
            reports[each].append(each.do(replace(work, seed=seed)))

    speeds = {each: column(runs, "steps_per_second") for each, runs in reports.items()}
    rejax = max(REJAX, key=lambda each: median(speeds[each]))
    ratios = {each: median(speeds[each]) / median(speeds[rejax]) for each in reports}
    size = f"{work.envs} x {work.horizon}"
    print(f"\n{size}, {work.updates * work.rollout:,} steps")
    for each, runs in reports.items():
        print(
            f"{each.name:<17}{spread(speeds[each]):>29} steps/s {ratios[each]:5.2f}x"
            f"  load {median(column(runs, 'compile_seconds')):3.1f} s"
            f"  {median(column(runs, 'peak_mib')):4.0f} MiB"
            f"  returns {[round(score) for score in column(runs, 'final_return')]}"
        )
    misses = [f"{target}x rejax at {size}"] if ratios[compiled] < target else []
    if slow and ratios[slow[0]] < ratios[slow[1]]:
        misses.append(f"the speed of {slow[1].name} for {slow[0].name} at {size}")
    our_return, theirs = (fmean(column(reports[e], "final_return")) for e in (compiled, rejax))
    # The two Breakouts are different games: only ours has sticky actions.
    is_worse = not work.on_breakout and our_return < min(theirs, SOLVED_RETURN)
    return misses + [f"rejax's return at {size}"] * is_worse


def compare(work: Work, target: float, rounds: int) -> list[str]:
    """Race with the slow trainers too, and time the compiling."""
    pilot = replace(work, updates=WARM_UP_UPDATES + 4)
    sb3 = max(SB3, key=lambda each: each.do(pilot)["steps_per_second"])
    with empty_compile_caches():
        cold = {each.trainer: each.do(work) for each in (ours("compile"), REJAX[-1])}
        misses = race(work, target, rounds, slow=[ours("eager"), sb3])
    for name, report in cold.items():
        seconds, peak = (
            report["compile_seconds"],
            max(report["peak_mib"], report["childs_peak_mib"]),
        )
        print(f"{name} from an empty cache: {seconds:.0f} s to compile, {peak:.0f} MiB", flush=True)
    return misses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each has a seed of its own")
    rounds = parser.parse_args().rounds
    print_machine()
    exit_if_missed([miss for each in TARGETS.items() for miss in compare(*each, rounds)])


if __name__ == "__main__":
    main()
