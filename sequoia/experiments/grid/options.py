"""The options that grids share, apart from them so that `--help` needs no torch."""

from dataclasses import dataclass

from sequoia.core.options import Options, option
from sequoia.core.values import check_range, read_int

MOST_SEEDS = 10_000


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Where the runs train."""

    jobs: int | None = option(
        None,
        "Runs that train at once. Unset: one for each core, or for each GPU.",
        at_least=1,
        at_most=10_000,
    )
    ray: str | None = option(None, "Train on Ray: `local`, or a cluster's HOST:PORT.")


def seed_range(count: object, first: object) -> range:
    """Read a number of seeds, and the first of them."""
    count, first = read_int("seeds", count), read_int("first_seed", first)
    check_range("seeds", count, at_least=1, at_most=MOST_SEEDS)
    check_range("first_seed", first, at_least=0)
    return range(first, first + count)
