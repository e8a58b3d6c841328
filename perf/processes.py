"""Measuring in a process of its own, which for a peer is in an environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parent.parent


def peer_python(name: str, requirements: Sequence[str]) -> Path:
    """Return the Python of a peers' environment, which the first call installs."""
    folder = ROOT / ".venv" / "peers" / name
    python, installed = folder / "bin" / "python", folder / ".installed"
    if not installed.exists() or installed.read_text() != str(requirements):
        print(f"Installing {', '.join(requirements)} into {folder.relative_to(ROOT)}.", flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt"]
        subprocess.run([*pip, *requirements], check=True)
        installed.write_text(str(requirements))
    return python


def report_of(module: str, work: dict, python: str | Path = sys.executable) -> dict:
    """Run a module that takes its work as JSON, and prints its report likewise."""
    command = [python, "-m", module, json.dumps(work)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{module} failed on {work}:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


@contextmanager
def empty_compile_caches() -> Iterator[None]:
    """Give the processes that start meanwhile caches of their own, ours and JAX's alike."""
    names = "SEQUOIA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, {name: str(Path(folder, name)) for name in names}),
    ):
        yield
