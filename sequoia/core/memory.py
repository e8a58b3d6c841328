"""Refusing a buffer before it is made. Linux would grant it, and end the run once it filled."""

import gc
import re
import weakref
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from sequoia.core.errors import UsageError

# A container's limit and use, in each version of cgroups.
_CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)
_promised: weakref.WeakSet[Any] = weakref.WeakSet()


def promise_memory(buffer: Any) -> None:
    """Count a host buffer's `untouched_bytes` as taken, which the system does not yet."""
    _promised.add(buffer)


def require_memory(
    name: str, rows: int, row_bytes: int, device: torch.device, beside: int = 0
) -> None:
    """Raise a `UsageError` unless the `rows` rows that the option `name` asks for fit.

    `beside` is the bytes of what has yet to be made with them.
    """
    needed = rows * row_bytes
    if (free := room_for(needed + beside, device) - beside) < needed:
        raise UsageError(
            f"{name} of {rows:,} needs {gibibytes(needed)}, and {device} has "
            f"{gibibytes(free)} free. Lower it to {free // row_bytes:,} at most."
        )


def room_for(needed: int, device: torch.device) -> int:
    """Return the free bytes, or `needed` if those are unknown."""
    free = free_bytes(device)
    if free is not None and needed > free:
        # An earlier run's buffers may be waiting in a reference cycle.
        gc.collect()
        free = free_bytes(device)
    return needed if free is None else free


def state_bytes(state: Any) -> int:
    """Measure the tensors, arrays and bytes in a `state_dict`. A shared one counts once."""
    sizes: dict[Any, int] = {}
    waiting = [state]
    while waiting:
        part = waiting.pop()
        if isinstance(part, Mapping | list | tuple | set | deque):
            waiting += part.values() if isinstance(part, Mapping) else part
        elif (
            size := len(part) if isinstance(part, bytes | bytearray) else getattr(part, "nbytes", 0)
        ):
            sizes[part.data_ptr() if isinstance(part, torch.Tensor) else id(part), size] = size
    return sum(sizes.values())


def gibibytes(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB"


def free_bytes(device: torch.device) -> int | None:
    """Return the memory that can still be had on a device, if that is known."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    amounts = []
    if (available := _number_in("/proc/meminfo", r"MemAvailable: *")) is not None:
        amounts.append(available * 1024)
    for limit_file, use_file, field in _CGROUP_FILES:
        if (limit := _number_in(f"/sys/fs/cgroup/{limit_file}", "")) is not None:
            amounts.append(limit - (_number_in(f"/sys/fs/cgroup/{use_file}", f"{field} ") or 0))
    promised = sum(each.untouched_bytes for each in _promised)
    return max(0, min(amounts) - promised) if amounts else None


def _number_in(path: str, label: str) -> int | None:
    try:
        found = re.search(rf"^{label}(\d+)", Path(path).read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(found[1]) if found else None
