"""The time and peak memory of `sequoia leaderboard` on 2,000 simulated runs, and the time that
`load_runs` and `load_curves` take for them.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.reports.made_runs import simulated_run, store

MOST_SECONDS, MOST_MIB, MOST_SECONDS_TO_LOAD = 60, 1e9 / 2**20, 30
#: Boards, rows on each, seeds and tasks.
SHAPES = [(10, 20, 10, 5), (10, 20, 10, 10), (1, 1000, 2, 5)]


def seconds_to_load(function: str, folder: str) -> float:
    program = f"from sequoia.experiments import {function}; {function}({folder!r})"
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True)
    return time.perf_counter() - started


def measure(boards: int, rows: int, seeds: int, tasks: int) -> tuple[float, ...]:
    """Return the command's wall seconds, CPU seconds and peak MiB, and the seconds of each loader.

    Start-up is included.
    """
    with tempfile.TemporaryDirectory() as folder:
        for board in range(boards):
            setting = {"name": f"setting{board}"}
            for row in range(rows):
                runs = (
                    simulated_run(f"method{row}", seed, row / rows, tasks, setting=setting)
                    for seed in range(seeds)
                )
                store(Path(folder, f"{board}-{row}"), *runs)
        command = [sys.executable, "-m", "sequoia", "leaderboard", folder, "--output", folder]
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if (
            status
            or len(Path(folder, "leaderboard.csv").read_text().splitlines()) != boards * rows + 1
        ):
            raise SystemExit("The board was not built whole.")
        loading = [seconds_to_load(function, folder) for function in ("load_runs", "load_curves")]
    units_in_a_mib = 2**20 if sys.platform == "darwin" else 2**10
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / units_in_a_mib, *loading


def main() -> None:
    for boards, rows, seeds, tasks in SHAPES:
        seconds, cpu_seconds, mib, *loading = measure(boards, rows, seeds, tasks)
        print(
            f"{boards} boards x {rows} rows x {seeds} seeds, {tasks} tasks: "
            f"{seconds:.1f} s ({cpu_seconds:.1f} s of CPU), {mib:.0f} MiB; "
            f"load_runs {loading[0]:.1f} s, load_curves {loading[1]:.1f} s"
        )
        if seconds > MOST_SECONDS or mib > MOST_MIB:
            raise SystemExit("That is over a minute, or over 1 GB.")
        if max(loading) > MOST_SECONDS_TO_LOAD:
            raise SystemExit(f"Loading took over {MOST_SECONDS_TO_LOAD} s.")


if __name__ == "__main__":
    main()
