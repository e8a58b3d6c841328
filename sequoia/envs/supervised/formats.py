"""Decoding the files of MNIST and CIFAR. A `ValueError` says what is wrong with one."""

import io
import math
import pickle
from typing import Any

import numpy as np

_CIFAR_IMAGE = (3, 32, 32)


def read_idx(content: bytes, dimensions: int) -> np.ndarray:
    """Decode an IDX file of unsigned bytes."""
    start = 4 + 4 * dimensions
    if len(content) < start or content[:4] != bytes([0, 0, 8, dimensions]):
        raise ValueError("it does not begin as such an IDX file does")
    shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
    if len(content) != (due := start + math.prod(shape)):
        raise ValueError(f"it has {len(content):,} bytes, and its header announces {due:,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def read_cifar_binary(content: bytes, label_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return images and classes. Of CIFAR-100's two labels, the second is the fine one."""
    size = label_bytes + math.prod(_CIFAR_IMAGE)
    if not content or len(content) % size:
        raise ValueError(f"its {len(content):,} bytes are no whole number of images")
    rows = np.frombuffer(content, np.uint8).reshape(-1, size)
    return rows[:, label_bytes:].reshape(-1, *_CIFAR_IMAGE), rows[:, label_bytes - 1]


def read_cifar_pickle(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The same for the Python version, which torchvision downloads."""
    try:
        batch = _DataOnly(io.BytesIO(content), encoding="bytes").load()
        classes = np.array(batch.get(b"fine_labels") or batch[b"labels"], dtype=np.uint8)
        *_, shape, _, is_by_columns, data = batch[b"data"].state
        pixels = np.frombuffer(data, np.uint8).reshape(shape, order="F" if is_by_columns else "C")
        return pixels.reshape(len(classes), *_CIFAR_IMAGE), classes
    except Exception as error:
        raise ValueError(f"it holds no batch of CIFAR ({error})") from None


class _Inert:
    """Stands in for NumPy's classes, and only keeps what the file gives it."""

    def __init__(self, *arguments: Any) -> None:
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataOnly(pickle.Unpickler):
    """Imports nothing and calls nothing, whatever the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
