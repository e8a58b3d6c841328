"""What the measurements print alike."""

from collections.abc import Sequence
from statistics import median

from sequoia.core.devices import describe_hardware, describe_versions, resolve_device


def print_machine(device: str = "cpu") -> None:
    print(describe_hardware(resolve_device(device)), describe_versions(), sep="\n", flush=True)


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """Return the median and the range."""
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def exit_if_missed(misses: Sequence[str]) -> None:
    if misses:
        raise SystemExit("\n".join(f"Missed: {each}." for each in misses))
