"""Many seeds as one computation: the host's time for an update, and on a GPU whole grids.

python -m perf.together
python -m tests.simulated_gpu python -m perf.together    the host's time alone
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest import mock

import torch

from perf.processes import report_of
from perf.reporting import exit_if_missed, print_machine
from perf.trainers.work import Work
from sequoia.experiments.grid.groups import train_together
from sequoia.experiments.grid.planning import plan_grid
from sequoia.experiments.grid.runs import RunExtras
from sequoia.results import Results
from sequoia.settings.loop import Run

BENCHMARK = "cartpole-sensors-v1"
#: The size of a run of that benchmark.
WORK = Work(envs=64, horizon=32, updates=300)
GROUP, TIMED_UPDATES, MOST_HOST_TIME = 32, 15, 4


def host_seconds(seeds: int) -> float:
    """Return the CPU time of an update, less that inside graphs, which a simulator computes."""
    options = {
        "device": "cuda",
        "nb_tasks": 1,
        "train_steps_per_task": TIMED_UPDATES * WORK.rollout,
    }
    runs = plan_grid(["incremental_rl"], [BENCHMARK], ["ppo"], range(seeds), options).runs
    launch, log = torch.cuda.CUDAGraph.replay, Run._log
    in_graphs, times = 0.0, []

    def launch_and_wait(graph: torch.cuda.CUDAGraph) -> None:
        nonlocal in_graphs
        started = time.process_time()
        launch(graph)
        torch.cuda.synchronize()
        in_graphs += time.process_time() - started

    def log_and_time(run: Run, **terms: float) -> None:
        log(run, **terms)
        times.append(time.process_time() - in_graphs)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(torch.cuda.CUDAGraph, "replay", launch_and_wait),
        mock.patch.object(Run, "_log", log_and_time),
        mock.patch.object(Results, "make_plots", return_value={}),
    ):
        if seeds == 1:
            runs[0].train(Path(folder), RunExtras())
        else:
            train_together(tuple(runs), Path(folder), RunExtras())
    # The median leaves the capture checks out.
    return median(after - before for before, after in pairwise(times[::seeds]))


def time_grid(seeds: int) -> None:
    flags = f"bench --setting incremental_rl --benchmark {BENCHMARK} --method ppo --seeds {seeds}"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sequoia", *flags.split(), "--output", folder]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"sequoia {flags}: {time.perf_counter() - started:.0f} s", flush=True)
    if importlib.util.find_spec("rejax"):
        work = asdict(WORK) | {"options": {"seeds": seeds}}
        report = report_of("perf.trainers.with_rejax_seeds", work)
        training = seeds * WORK.updates * WORK.rollout / report["steps_per_second"]
        print(
            f"rejax, as many steps of plain CartPole with no tests or files: {training:.0f} s, "
            f"and {report['compile_seconds']:.0f} s to compile"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 10, 100], help="of each grid")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        print("There is no CUDA device, so no group is timed.")
        return
    print_machine("cuda")
    if "simulated" not in torch.cuda.get_device_name():
        print("The aim on an H100: 100 seeds in a minute.")
        for seeds in given.seeds:
            time_grid(seeds)
    one, many = host_seconds(1), host_seconds(GROUP)
    print(f"The host's time for an update: {1000 * one:.2f} ms for one run, and")
    print(f"{1000 * many:.2f} ms for {GROUP} together, which is {many / one:.1f} times as long.")
    exit_if_missed([f"{MOST_HOST_TIME} times one run's"] * (many > MOST_HOST_TIME * one))


if __name__ == "__main__":
    main()
