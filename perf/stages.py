"""Where the time of a compiled PPO update goes, on the CPU."""

import time
from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from statistics import median
from unittest import mock

from perf.against_peers import TARGETS
from perf.reporting import print_machine
from perf.trainers.with_sequoia import train
from perf.trainers.work import Work
from sequoia.capture.inductor.runtime import NativeCall, joined
from sequoia.methods.ppo.iteration import Iteration

STAGES = ("rollout", "GAE", "gradient steps")


def clocked(call: Callable, seconds: list[float]) -> Callable:
    def timed(*arguments: object, **options: object) -> object:
        started = time.perf_counter()
        result = call(*arguments, **options)
        seconds.append(time.perf_counter() - started)
        return result

    return timed


def is_a_product(step: object) -> bool:
    return isinstance(step, NativeCall) and step.function.__name__ == "product"


def report(work: Work) -> None:
    seconds: dict[str, list[float]] = defaultdict(list)
    make = Iteration.__init__

    def make_clocked(iteration: Iteration, *arguments: object) -> None:
        make(iteration, *arguments)
        stages = zip(iteration.stages, STAGES, strict=True)
        iteration.stages = [clocked(stage, seconds[name]) for stage, name in stages]

    def with_clocked_products(steps: list) -> list[Callable]:
        made = []
        for is_product, stretch in groupby(steps, is_a_product):
            calls = joined(list(stretch))
            made += [clocked(each, seconds["products"]) for each in calls] if is_product else calls
        return made

    with (
        mock.patch.object(Iteration, "__init__", make_clocked),
        mock.patch("sequoia.capture.inductor.program.joined", with_clocked_products),
    ):
        update = work.rollout / train(work).steps_per_second
    parts = {name: median(seconds[name]) for name in STAGES}
    parts["log and checks"] = update - sum(parts.values())
    parts["(matrix products, in all)"] = sum(seconds["products"]) / work.updates
    shares = ", ".join(f"{name} {each / update:.0%}" for name, each in parts.items())
    print(f"{work.envs} x {work.horizon}: {1000 * update:.1f} ms an update: {shares}", flush=True)


def main() -> None:
    print_machine()
    for work in TARGETS:
        report(work)


if __name__ == "__main__":
    main()
