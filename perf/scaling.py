"""Training time and memory at ten times the steps, and at ten times the tasks."""

import contextlib
import json
import sys
from statistics import median

from perf.processes import report_of
from perf.reporting import exit_if_missed, print_machine, spread
from perf.trainers.work import peak_mib
from perf.training_clock import time_training
from sequoia.methods import EWC, PPO, Clone
from sequoia.settings import IncrementalRLSetting
from sequoia.settings.monitor import Monitor

ROLLOUT = 2048
#: The small run and the large one, in turns.
TURNS = (0, 1, 0, 1, 0)
MOST_TIME_RATIO, MOST_GROWTH_MIB = 11, 10
STRATEGIES = {"ppo": [], "ppo+ewc": [EWC], "ppo+clone": [Clone]}
SENSORS = {"benchmark": "cartpole-sensors-v1", "train_steps_per_task": 40 * ROLLOUT}
GRID = {"benchmark": "grid-100-v1", "train_steps_per_task": 5 * ROLLOUT, "nb_tasks": 10}
#: A Method, a Setting's options, and the option that grows tenfold.
CASES = [
    ("ppo", SENSORS, "train_steps_per_task"),
    ("ppo+ewc", GRID, "nb_tasks"),
    ("ppo+clone", GRID, "nb_tasks"),
]


class StopAtFirstUpdate(Monitor):
    def on_log(self, line: dict) -> None:
        raise InterruptedError


def measure(name: str, options: dict, only_compile: bool = False) -> dict:
    method = PPO(strategies=[strategy() for strategy in STRATEGIES[name]])
    setting = IncrementalRLSetting(
        **options, test_episodes_per_task=1, backend="compile", device="cpu"
    )
    if only_compile:
        with contextlib.suppress(InterruptedError):
            setting.apply(method, monitors=[StopAtFirstUpdate()])
        return {}
    seconds, _ = time_training(setting, method)
    state = sum(getattr(each, "nbytes", 0) for each in method.state_dict().values())
    return {"seconds": seconds, "state_mib": state / 2**20, "peak_mib": peak_mib()}


def compare(name: str, small: dict, growing: str) -> list[str]:
    sizes = small, small | {growing: 10 * small[growing]}
    # Compiling has a time and a peak of its own.
    for options in sizes:
        report_of("perf.scaling", {"name": name, "options": options, "only_compile": True})
    turns = [report_of("perf.scaling", {"name": name, "options": sizes[at]}) for at in TURNS]
    times, peaks = [], []
    for size, options in enumerate(sizes):
        reports = [report for report, at in zip(turns, TURNS, strict=True) if at == size]
        seconds = [each["seconds"] for each in reports]
        times.append(median(seconds))
        peaks.append(median(each["peak_mib"] for each in reports))
        print(
            f"{name:<10}{options['benchmark']}, {growing} {options[growing]:,}: "
            f"{spread(seconds, '.1f')} s, {times[-1] / times[0]:.1f}x, "
            f"state {reports[0]['state_mib']:.2f} MiB, peak {peaks[-1]:.0f} MiB",
            flush=True,
        )
    misses = [f"linear time in {growing} with {name}"] * (times[1] > MOST_TIME_RATIO * times[0])
    grows = growing == "train_steps_per_task" and peaks[1] - peaks[0] > MOST_GROWTH_MIB
    return misses + ["a peak memory that does not grow with the budget"] * grows


def main() -> None:
    print_machine()
    exit_if_missed([miss for case in CASES for miss in compare(*case)])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(**json.loads(sys.argv[1]))))
    else:
        main()
