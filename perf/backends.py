"""PPO on each backend, on the GPU if there is one: its speed, and its host syncs."""

import argparse
import sys
import warnings
from itertools import pairwise
from statistics import median
from unittest import mock

import torch

from perf.reporting import print_machine
from perf.trainers.with_sequoia import ppo_for, setting_for, train
from perf.trainers.work import Work
from sequoia.capture import choice
from sequoia.core.devices import resolve_device
from sequoia.settings.monitor import Monitor

ENVS, HORIZON = (64, 1024, 16_384, 65_536), 32
AIM_ON_AN_H100, AIM_OVER_EAGER = 10e6, 10
#: The backend, whether a graph holds compiled kernels, and the updates.
WAYS = {
    "eager": ("eager", False, 24),
    "compile": ("compile", True, 100),
    "graph, plain kernels": ("graph", False, 200),
    "graph": ("graph", True, 200),
}


class SyncCounter(Monitor):
    """Counts torch's warnings of waits for the GPU, from each line of the log to the next."""

    def __init__(self, heard: list[warnings.WarningMessage]) -> None:
        self._heard, self.totals = heard, []

    def on_log(self, line: dict) -> None:
        self.totals.append(sum("synchroniz" in str(each.message) for each in self._heard))


def syncs_in_an_update(backend: str, device: str, envs: int) -> float:
    """A run of its own, since the counting slows it. The median leaves the capture checks out."""
    work = Work(envs, HORIZON, updates=10)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        counter = SyncCounter(heard)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            setting_for(work, backend, device).apply(ppo_for(work), monitors=[counter])
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return median(after - before for before, after in pairwise(counter.totals))


def compare_backends(device: torch.device, envs: int) -> None:
    speeds, is_gpu = {}, device.type == "cuda"
    for name, (backend, compiles, updates) in WAYS.items():
        if backend == "graph" and not is_gpu:
            continue
        threshold = 0 if compiles else sys.maxsize
        with mock.patch.object(choice, "BATCHES_THAT_REPAY_COMPILING_ON_A_GPU", threshold):
            timing = train(Work(envs, HORIZON, updates), backend, str(device))
            syncs = f"{syncs_in_an_update(backend, str(device), envs):g}" if is_gpu else "no"
        speeds[name] = timing.steps_per_second
        print(
            f"{envs:>7,} {name:<21}{speeds[name]:>12,.0f} steps/s"
            f" {speeds[name] / speeds['eager']:5.1f}x  {timing.compile_seconds:5.1f} s to capture"
            f"  {syncs} host syncs an update  return {timing.final_return:.0f}",
            flush=True,
        )


def main() -> None:
    device = resolve_device("auto")
    is_gpu = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, nargs="*", default=ENVS if is_gpu else ENVS[:2])
    arguments = parser.parse_args()
    print_machine(str(device))
    if is_gpu:
        print(f"The aim on an H100: {AIM_ON_AN_H100:,.0f} steps/s, and {AIM_OVER_EAGER}x eager.")
    else:
        print("There is no CUDA device: these are CPU figures, and `graph` is not measured.")
    for envs in arguments.envs:
        compare_backends(device, envs)


if __name__ == "__main__":
    main()
