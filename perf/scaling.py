"""Time and memory against the number of tasks, on grid-100-v1, each run in a process of its own."""

import contextlib
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from typing import Any

from sequoia.methods import EWC, PPO, Clone
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.monitor import Monitor

UPDATES_PER_TASK, ROLLOUT = 5, 2048
STRATEGIES = {"ewc, online": lambda: [EWC(online=True)], "clone": lambda: [Clone()]}


class WatchedPPO(PPO):
    """Notes the sizes of its test batches."""

    test_rows: set[int]

    def get_actions(self, observations: Any, action_space: Any) -> Any:
        self.test_rows.add(observations.batch_size)
        return super().get_actions(observations, action_space)


class StopAtFirstUpdate(Monitor):
    def on_log(self, line: dict[str, Any]) -> None:
        raise InterruptedError


def setting_of(tasks: int) -> IncrementalRLSetting:
    return IncrementalRLSetting(
        benchmark="grid-100-v1",
        nb_tasks=tasks,
        train_steps_per_task=UPDATES_PER_TASK * ROLLOUT,
        backend="compile",
        device="cpu",
    )


def compile_only(strategy: str, tasks: int) -> None:
    with contextlib.suppress(InterruptedError):
        method = PPO(strategies=STRATEGIES[strategy]())
        setting_of(tasks).apply(method, monitors=[StopAtFirstUpdate()])


def measure(strategy: str, tasks: int) -> str:
    method = WatchedPPO(strategies=STRATEGIES[strategy]())
    method.test_rows = set()
    started = time.perf_counter()
    results = setting_of(tasks).apply(method)
    seconds = time.perf_counter() - started
    # The median leaves out each task's first update, which follows a test and a consolidation.
    last_tasks = results.train_log[-10 * UPDATES_PER_TASK :]
    update = statistics.median(
        b["wall_seconds"] - a["wall_seconds"] for a, b in pairwise(last_tasks)
    )
    state = sum(each.nbytes for each in method.state_dict().values() if hasattr(each, "nbytes"))
    units_in_a_mib = 2**20 if sys.platform == "darwin" else 2**10
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_in_a_mib
    return (
        f"{strategy:<12}{tasks:>4} tasks  {1e6 * update / ROLLOUT:5.1f} us a step  "
        f"state {state / 2**20:5.2f} MiB  peak {peak:.0f} MiB  "
        f"test batches of {sorted(method.test_rows)}  run {seconds:.0f} s"
    )


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for strategy in STRATEGIES:
            for tasks in (10, 100):
                # Fills the compile cache, since compiling has a peak of its own.
                pool.submit(compile_only, strategy, tasks).result()
                print(pool.submit(measure, strategy, tasks).result(), flush=True)


if __name__ == "__main__":
    main()
