"""The checkpoint files of a run folder: the latest, and the one before it."""

import hashlib
import io
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from sequoia.core.errors import UsageError
from sequoia.experiments.files import write_atomically
from sequoia.experiments.stored_config import check_format

CHECKPOINT, PREVIOUS = "checkpoint.pt", "checkpoint.previous.pt"
DAMAGED = "checkpoint.damaged.pt"
_MARK = b"sha256:"
_SEAL_SIZE = len(_MARK) + 64


class DamagedCheckpoint(UsageError):
    """A checkpoint that is not as it was written."""


def pack(content: dict[str, Any]) -> bytes:
    """Return a checkpoint's bytes. Raise an error unless they load with `weights_only=True`."""
    file = io.BytesIO()
    torch.save(content, file)
    # torch writes a zip archive, whose last two bytes give the length of a closing comment. With
    # the checksum there, a plain `torch.load` still reads the file.
    archive = file.getvalue()[:-2] + _SEAL_SIZE.to_bytes(2, "little")
    packed = archive + _seal_of(archive)
    _unpack(packed, torch.device("cpu"))
    return packed


def write_checkpoint(folder: Path, packed: bytes) -> None:
    """Make `packed` the latest. At every moment, one of the two files is whole."""
    write_atomically(folder / CHECKPOINT, packed, keep_as=folder / PREVIOUS)


def read_checkpoint(path: Path, device: torch.device | None = None) -> dict[str, Any]:
    """Return a checkpoint's content. A GPU's tensors go to `device`, that GPU, or else the CPU."""
    try:
        packed = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    if packed[-_SEAL_SIZE:] != _seal_of(packed[:-_SEAL_SIZE]):
        raise DamagedCheckpoint(f"{path} is damaged: its checksum does not match.")
    try:
        content = _unpack(packed, device)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise UsageError(f"{path} is whole, but this torch cannot load it: {reason}") from None
    check_format(content, path)
    return content


def latest_checkpoint(
    folder: Path, device: torch.device | None = None, *, set_damaged_aside: bool = False
) -> dict[str, Any] | None:
    """Return the newest checkpoint that is whole, if any is."""
    for path in (folder / CHECKPOINT, folder / PREVIOUS):
        if path.exists():
            try:
                return read_checkpoint(path, device)
            except DamagedCheckpoint as error:
                has_other = path.name == CHECKPOINT and (folder / PREVIOUS).exists()
                outcome = "Trying the one before." if has_other else "There is no earlier one."
                warnings.warn(f"{error} {outcome}", stacklevel=2)
                if set_damaged_aside:
                    # Or the next checkpoint would keep it in place of a whole one.
                    os.replace(path, folder / DAMAGED)
    return None


def _seal_of(archive: bytes) -> bytes:
    return _MARK + hashlib.sha256(archive).hexdigest().encode()


def _unpack(packed: bytes, device: torch.device | None) -> Any:
    def place(storage: Any, location: str) -> Any:
        target = device or torch.device(location)
        is_there = target.type == "cuda" and (target.index or 0) < torch.cuda.device_count()
        return storage.cuda(target.index) if is_there and location != "cpu" else storage

    return torch.load(io.BytesIO(packed), map_location=place, weights_only=True)
