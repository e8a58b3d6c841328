"""Compiled code on disk, which serves every task, seed and run that has the same graph."""

import functools
import hashlib
import os
import platform
import re
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock

LIBRARY, PLAN, CONSTANTS = "kernels.so", "plan.py", "constants.pt"
_SEAL = "digest"
_COMPILER_VARIABLES = re.compile(r"CXX|TORCHINDUCTOR_(?!CACHE_DIR|COMPILE_THREADS).*")


@contextmanager
def built(
    description: str, build: Callable[[Path], None], on_miss: Callable[[], None]
) -> Iterator[Path]:
    """Give the folder that `build` has filled for this description, now or in an earlier run."""
    name = _digest(f"{description}{_circumstances()}".encode())
    folder = _writable_root() / name
    if not _is_whole(folder):
        on_miss()
    # Runs that start side by side wait for one build.
    with FileLock(folder.with_suffix(".lock")):
        if not _is_whole(folder):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / _SEAL).write_text(_contents(folder))
        yield folder


def _writable_root() -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = os.environ.get("SEQUOIA_CACHE_DIR") or os.path.join(caches, "sequoia")
    root = Path(os.path.expanduser(chosen), "kernels").absolute()
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        warnings.warn(
            f"Compiled code cannot be kept in {root} ({error.strerror}), so each run compiles "
            "anew. Set SEQUOIA_CACHE_DIR to another folder.",
            stacklevel=2,
        )
        return Path(_temporary_root().name)
    return root


@functools.cache
def _temporary_root() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="sequoia-")


def _is_whole(folder: Path) -> bool:
    """Loading a library that a crash or a full disk cut short would kill the process."""
    try:
        return (folder / _SEAL).read_bytes() == _contents(folder).encode()
    except OSError:
        return False


def _contents(folder: Path) -> str:
    files = sorted(each for each in folder.iterdir() if each.name != _SEAL)
    return _digest(b"".join(each.read_bytes() for each in files))


def _circumstances() -> list[object]:
    """Return all that a build depends on, beside its graph."""
    return [
        _installation(),
        torch.get_num_threads(),
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        sorted(each for each in os.environ.items() if _COMPILER_VARIABLES.fullmatch(each[0])),
    ]


@functools.cache
def _installation() -> list[object]:
    # A cluster's machines share a home folder, and the kernels use all that one CPU can do.
    cpuinfo = Path("/proc/cpuinfo")
    abilities = (
        re.search(r"(flags|Features)\s*:.*", cpuinfo.read_text()) if cpuinfo.exists() else None
    )
    files = sorted(Path(__file__).parents[1].rglob("*"))
    own_code = b"".join(each.read_bytes() for each in files if each.suffix in (".py", ".cpp"))
    return [
        torch.__version__,
        torch.version.git_version,
        torch.backends.cpu.get_cpu_capability(),
        platform.machine(),
        platform.libc_ver(),
        abilities and abilities[0],
        _digest(own_code),
    ]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
