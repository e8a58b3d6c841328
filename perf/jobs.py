"""How much faster `sequoia bench --jobs 2` is than `--jobs 1`. Run it on a quiet machine.

python -m perf.jobs
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sequoia.experiments import load_results

SEEDS, STEPS_PER_TASK = 4, 102_400
GRID = "bench --setting incremental_rl --method ppo --nb_tasks 2 --device cpu --backend eager"


def time_grid(jobs: int, output: Path) -> float:
    """Time the whole command, with its start-up and its workers'."""
    options = f"--seeds {SEEDS} --train_steps_per_task {STEPS_PER_TASK} --jobs {jobs}"
    command = [sys.executable, "-m", "sequoia", *f"{GRID} {options}".split(), "--output", output]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    seconds, results = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for jobs in (1, 2):
            output = Path(folder, str(jobs))
            seconds[jobs] = time_grid(jobs, output)
            results[jobs] = [load_results(each) for each in sorted(output.glob("*/*/*/seed*"))]
    if len(results[1]) != SEEDS or results[1] != results[2]:
        sys.exit("The two grids gave different Results.")
    print(f"{SEEDS} runs of {2 * STEPS_PER_TASK:,} steps, with the same Results each way")
    print(f"--jobs 1: {seconds[1]:.1f} s\n--jobs 2: {seconds[2]:.1f} s")
    print(f"--jobs 2 is {seconds[1] / seconds[2]:.2f} times as fast")


if __name__ == "__main__":
    main()
