"""The log file of a run folder, which a resumed run cuts back to its checkpoint."""

import itertools
import json
import os
import zlib
from pathlib import Path
from typing import Any

LOG = "train_log.jsonl"


class LogFile:
    """Appends lines to the first `kept` bytes. Its `mark` can tell later that they are intact."""

    def __init__(self, folder: Path, kept: bytes) -> None:
        self._file = (folder / LOG).open("ab", buffering=0)
        self._file.truncate(len(kept))
        self._size, self._checksum = len(kept), zlib.crc32(kept)

    def write(self, line: dict[str, Any]) -> None:
        rest = content = json.dumps(line, allow_nan=False).encode() + b"\n"
        # On a disk that is nearly full, a write may take only a part.
        while rest:
            rest = rest[self._file.write(rest) :]
        self._size += len(content)
        self._checksum = zlib.crc32(content, self._checksum)

    def mark(self) -> dict[str, int]:
        """Put the lines so far on the disk, and describe them."""
        os.fsync(self._file.fileno())
        return {"bytes": self._size, "crc32": self._checksum}

    def close(self) -> None:
        self._file.close()


def log_up_to(folder: Path, mark: dict[str, int]) -> bytes | None:
    """Return the log as it was at `mark`, or None if it has been changed or lost."""
    path = folder / LOG
    kept = path.read_bytes()[: mark["bytes"]] if path.exists() else b""
    return kept if (len(kept), zlib.crc32(kept)) == (mark["bytes"], mark["crc32"]) else None


def set_log_aside(folder: Path) -> Path | None:
    """Give the log, if it has any lines, a numbered name."""
    if not (folder / LOG).exists() or not (folder / LOG).stat().st_size:
        return None
    numbered = (folder / f"train_log.{number}.jsonl" for number in itertools.count(1))
    return (folder / LOG).rename(next(each for each in numbered if not each.exists()))
