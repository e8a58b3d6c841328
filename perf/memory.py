"""Peak memory against the step budget, each run in a process of its own."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from perf.timing import HORIZON, time_ppo

ENVS = 64
ALLOWED_GROWTH_MIB = 10


def peak_mib(backend: str, updates: int) -> float:
    time_ppo(backend, "cpu", ENVS, updates)
    units_in_a_mib = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_in_a_mib


def main() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        # Fills the compile cache, since compiling has a peak of its own.
        pool.submit(peak_mib, "compile", 10).result()
        for backend, budgets in (("eager", (30, 300)), ("compile", (100, 2000))):
            peaks = [pool.submit(peak_mib, backend, updates).result() for updates in budgets]
            for updates, peak in zip(budgets, peaks, strict=True):
                print(f"{backend:<8}{updates * ENVS * HORIZON:>11,} steps  {peak:.0f} MiB")
            if peaks[1] - peaks[0] > ALLOWED_GROWTH_MIB:
                raise SystemExit(f"Peak memory grows with the budget on the {backend} backend.")


if __name__ == "__main__":
    main()
