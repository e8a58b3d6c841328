"""Choosing the device of a run, and describing the machine."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import metadata
from pathlib import Path

import torch

import sequoia
from sequoia.config.names import fold, resolve_name
from sequoia.core.errors import UsageError

_NO_CHANGE = nullcontext()


def resolve_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device that this machine has."""
    if fold(name) == "gpu":
        raise UsageError("Unknown device 'gpu'. Did you mean 'cuda'?")
    numbered = re.fullmatch(r"cuda:([0-9]{1,4})", fold(name))
    kind = "cuda" if numbered else resolve_name(name, ["auto", "cpu", "cuda"], "device")
    if kind == "cpu" or (kind == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA"
        raise UsageError(
            f"The device {name!r} is absent: torch {torch.__version__} {cause}. "
            "Choose the device cpu or auto."
        )
    index, count = int(numbered[1]) if numbered else 0, torch.cuda.device_count()
    if index >= count:
        raise UsageError(f"The device {name!r} is absent: the last GPU here is cuda:{count - 1}.")
    return torch.device("cuda", index)


def current_device(device: torch.device) -> AbstractContextManager[object]:
    """Make a GPU the current one for a while: streams, DLPack and a bare "cuda" go by that."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Leave any autocast for a while: a Method's must not round an environment's dynamics."""
    is_on = (kind := device.type) != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else _NO_CHANGE


def cpu_threads(count: int) -> AbstractContextManager[None]:
    """Let torch use `count` threads for a while."""
    return _NO_CHANGE if count == torch.get_num_threads() else _other_threads(count)


@contextmanager
def _other_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def describe_versions() -> dict[str, str]:
    """Return the versions that a result depends on."""
    versions = {"sequoia": sequoia.__version__, "python": platform.python_version()}
    return versions | {name: metadata.version(name) for name in ("torch", "gymnasium", "numpy")}


def describe_hardware(device: torch.device) -> dict[str, str | int | None]:
    """Return the machine that a result was measured on."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "system": platform.system(),
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
    }
