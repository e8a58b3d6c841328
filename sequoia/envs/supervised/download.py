"""Fetching a file whose checksum is known."""

import hashlib
import http.client
import urllib.request
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from sequoia.core.errors import UsageError
from sequoia.core.files import atomic_file
from sequoia.core.terminal import tell

_TIMEOUT_SECONDS, _CHUNK_BYTES, _MOST_BYTES = 30, 2**18, 2**28


def download(url: str, sha256: str, path: Path) -> None:
    """Write `path` whole and checked, or not at all."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The workers of a grid may all want it at once.
        with FileLock(path.parent / ".lock"):
            if not path.exists():
                _fetch(url, sha256, path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UsageError(
            f"{path.name} is missing, and its download failed: {getattr(error, 'reason', error)}. "
            f"Try again, or fetch {url} yourself into {path.parent}. data_dir or SEQUOIA_DATA_DIR "
            "names another folder."
        ) from None


def _fetch(url: str, sha256: str, path: Path) -> None:
    tell(f"Downloading {url} to {path.parent}")
    digest, columns = hashlib.sha256(), (BarColumn(), DownloadColumn())
    with (
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        atomic_file(path) as file,
        Progress(*columns, console=Console(stderr=True)) as progress,
    ):
        bar = progress.add_task("", total=response.length)
        while file.tell() < _MOST_BYTES and (chunk := response.read(_CHUNK_BYTES)):
            file.write(chunk)
            digest.update(chunk)
            progress.advance(bar, len(chunk))
        if digest.hexdigest() != sha256:
            raise ValueError(f"its {file.tell():,} bytes do not have the published checksum")
