"""The work that every trainer is given, and what it reports. The peers import this too."""

import json
import re
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

EPOCHS, MINIBATCHES = 4, 4
#: Falls linearly to 0 over the run.
LEARNING_RATE = 0.003
WARM_UP_UPDATES = 4
TEST_EPISODES, SOLVED_RETURN = 20, 475
#: On Breakout: the network of the MinAtar paper, and gymnax's episode limit.
FILTERS, UNITS, BREAKOUT_STEPS = 16, 128, 1000


@dataclass(frozen=True)
class Work:
    envs: int
    horizon: int
    updates: int
    seed: int = 0
    #: If set, test after every so many updates, and stop at the first test that is solved.
    test_every: int | None = None
    #: Passed to the trainer's `train`.
    options: dict | None = None
    #: MinAtar's Breakout in the place of CartPole-v1, for us and for rejax.
    on_breakout: bool = False

    @property
    def rollout(self) -> int:
        return self.envs * self.horizon


@dataclass(frozen=True)
class Timing:
    """Of a whole run. The speed is that of the updates after the warm-up."""

    steps_per_second: float
    compile_seconds: float
    final_return: float


class Solved(Exception):
    """Stops a trainer."""


def stop_if_solved(mean_return: float, steps: int) -> None:
    if mean_return >= SOLVED_RETURN:
        raise Solved({"solved_at": time.time(), "steps": steps})


def peak_mib() -> float:
    """Unlike getrusage, this leaves out the peak of the process that started this one."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024


def serve(train: Callable[..., Timing]) -> None:
    """Do the work that the command line gives as JSON, and print the report likewise."""
    work = Work(**json.loads(sys.argv[1]))
    try:
        report = asdict(train(work, **work.options or {}))
    except Solved as solved:
        (report,) = solved.args
    # The C++ compiler is a child.
    childs_peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(json.dumps(report | {"peak_mib": peak_mib(), "childs_peak_mib": childs_peak}))
