"""Choosing a backend from the configuration and the installed tools, never by timing."""

import importlib.util
import os
import shutil
import sys
import sysconfig
import typing
import warnings
from pathlib import Path

import torch

from sequoia.config.names import resolve_name
from sequoia.config.setting_options import Backend
from sequoia.core.errors import UsageError

# The batched steps from which compiling pays for itself; docs/performance.md has the figures.
BATCHES_THAT_REPAY_COMPILING = 8_000
# A graph already does away with Python, so compiling gains less there. It is an estimate.
BATCHES_THAT_REPAY_COMPILING_ON_A_GPU = 50_000


def check_backend(requested: str, device: torch.device) -> str:
    """Return the backend that `requested` spells, unless it cannot run here."""
    backend = resolve_name(requested, typing.get_args(Backend), "backend")
    if backend == "graph" and device.type != "cuda":
        raise UsageError(
            f"The backend 'graph' needs a CUDA device, and this run is on {device}. "
            "The backend 'recorded' follows the same rules on any device."
        )
    if backend == "compile" and (missing := _missing_for_compiling(device)):
        raise UsageError(f"The backend 'compile' needs {missing}. Install it, or choose 'auto'.")
    return backend


def choose_backend(backend: str, device: torch.device, batches: int | None) -> str:
    """Resolve `auto` for a run of `batches` batched steps (None: a long one)."""
    if backend != "auto":
        return backend
    if device.type == "cuda":
        return "graph"
    return "compile" if compiling_pays(device, batches) else "eager"


def compiling_pays(device: torch.device, batches: int | None) -> bool:
    """Tell whether a run is long enough to repay compiling, and the tools for it are here."""
    is_gpu = device.type == "cuda"
    fewest = BATCHES_THAT_REPAY_COMPILING_ON_A_GPU if is_gpu else BATCHES_THAT_REPAY_COMPILING
    if batches is not None and batches < fewest:
        return False
    if missing := _missing_for_compiling(device):
        warnings.warn(
            f"Running without compiling, which is slower: it needs {missing}.", stacklevel=2
        )
    return not missing


def _missing_for_compiling(device: torch.device) -> str | None:
    if device.type == "cuda":
        return None if importlib.util.find_spec("triton") else "the package triton"
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    if shutil.which(compiler) is None:
        return f"a C++ compiler ({compiler})"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "Python's headers (Python.h)"
    return None
