"""Each learner's CPU time here and in another checkout, such as the last release's.

python -m perf.against_checkout FOLDER [LEARNER...]

Two processes share one core and begin each turn together, so that both meet the same load.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

MOST_SLOWDOWN, TURNS = 1.05, 7
#: A Method, its dataset and backend, and the steps of about half a second.
WORK = {
    "ppo": ("ppo", "CartPole-v1", "compile", 81_920),
    "ppo-eager": ("ppo", "CartPole-v1", "eager", 10_240),
    "ppo-gymnasium": ("ppo", "gymnasium:CartPole-v1", "eager", 8_192),
    "ppo+clone": ("ppo+clone", "CartPole-v1", "compile", 61_440),
    "appo": ("appo", "CartPole-v1", "compile", 81_920),
    "sac": ("sac", "Pendulum-v1", "compile", 600),
    "dqn": ("dqn", "CartPole-v1", "compile", 4_096),
    "mbpo": ("mbpo", "Pendulum-v1", "eager", 25),
    "mapo": ("mapo", "Pendulum-v1", "eager", 25),
    "base": ("base", "CartPole-v1", "eager", 4_096),
    "sb3_ppo": ("sb3_ppo", "CartPole-v1", "eager", 2_048),
}


def serve_turns(name: str) -> None:
    """Take a turn for each line of input: one `fit` of one run, in whichever Sequoia is found."""
    from sequoia.experiments.config_files import choose_method
    from sequoia.settings import IncrementalRLSetting

    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    learner, dataset, backend, steps = WORK[name]
    options = (
        {f"{learner}.clear_replay": False} if learner in ("sac", "dqn", "mbpo", "mapo") else {}
    )
    method = choose_method(learner).build(options)
    fit = method.fit

    def timed(train_env, valid_env) -> None:
        if not sys.stdin.readline():
            raise SystemExit
        started = time.process_time()
        fit(train_env, valid_env)
        print("seconds", time.process_time() - started, flush=True)

    method.fit = timed
    IncrementalRLSetting(
        dataset=dataset,
        train_task_schedule=[{}],
        cycles=TURNS + 3,
        train_steps_per_task=steps,
        test_episodes_per_task=1,
        max_episode_steps=100,
        num_workers=0,
        backend=backend,
        device="cpu",
    ).apply(method)


def seconds_by_turn(name: str, checkouts: list[Path]) -> list[list[float]]:
    def turn(processes: list[subprocess.Popen]) -> list[float]:
        for process in processes:
            print(file=process.stdin, flush=True)
        return list(map(seconds_of, processes))

    def seconds_of(process: subprocess.Popen) -> float:
        for line in process.stdout:
            if line.startswith("seconds"):
                return float(line.split()[1])
        raise SystemExit(f"{name} failed.")

    def start(checkout: Path) -> subprocess.Popen:
        # With -P, the package comes from the checkout alone.
        command = [sys.executable, "-P", __file__, "--serve", name]
        env = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)

    with ExitStack() as stack:
        processes = [stack.enter_context(start(each)) for each in checkouts]
        # The first two compile and warm up.
        return [turn(processes) for _ in range(TURNS + 2)][2:]


def main() -> None:
    from perf.processes import ROOT
    from perf.reporting import exit_if_missed, print_machine, spread

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("learners", nargs="*", default=list(WORK), help=", ".join(WORK))
    given, misses = parser.parse_args(), []
    if not (given.folder / "sequoia" / "__init__.py").exists():
        parser.error(f"{given.folder} is no checkout of Sequoia.")
    print_machine()
    for name in given.learners:
        turns = seconds_by_turn(name, [ROOT, given.folder.absolute()])
        ratios = [ours / theirs for ours, theirs in turns]
        ours, theirs = (median(each) for each in zip(*turns, strict=True))
        print(f"{name:<14}{ours:6.2f} s against {theirs:.2f}: {spread(ratios, '.2f')}", flush=True)
        misses += [f"{name} within 5% of the other's time"] * (median(ratios) > MOST_SLOWDOWN)
    exit_if_missed(misses)


if __name__ == "__main__":
    serve_turns(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
