"""The options that grids share, apart from them so that `--help` needs no torch."""

from dataclasses import dataclass

from sequoia.config.options import Options, option
from sequoia.config.setting_options import SETTING_OPTION_NAMES
from sequoia.config.values import check_range, read_int

#: The seeds of a bench that is given no number.
BOARD_SEEDS = 10
MOST_SEEDS = 10_000
#: A grid sets the seed and the benchmark itself.
SETTING_OPTIONS = [n for n in SETTING_OPTION_NAMES if n not in ("seed", "benchmark")]
#: Those that leave a benchmark as it is, which the runs of a certificate may be given.
CERTIFY_OPTIONS = (
    "eval_every",
    "full_test_every",
    "num_workers",
    "env_timeout",
    "device",
    "backend",
)
REPRODUCE_OPTIONS = (*CERTIFY_OPTIONS, "data_dir")


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Where the runs train."""

    jobs: int | None = option(
        None,
        "Worker processes. Unset: one for each core, as far as the GPUs' memory allows.",
        at_least=1,
        at_most=10_000,
    )
    together: int | None = option(
        None,
        "Runs that a worker trains as one batched computation. Unset: 1 on the CPU, and on a GPU "
        "up to 32, halved while they do not fit.",
        at_least=1,
        at_most=1024,
    )
    ray: str | None = option(None, "Train on Ray: local, auto, or a cluster's HOST:PORT.")


def seed_range(count: object, first: object) -> range:
    """Read a number of seeds, and the first of them."""
    count, first = read_int("seeds", count), read_int("first_seed", first)
    check_range("seeds", count, at_least=1, at_most=MOST_SEEDS)
    check_range("first_seed", first, at_least=0)
    return range(first, first + count)
