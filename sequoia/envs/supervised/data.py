"""A data set as tensors, from published files or from a user's torch Datasets."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.utils.data import IterableDataset

from sequoia.core.errors import UsageError, shown
from sequoia.core.memory import require_memory
from sequoia.core.seeding import seeded_globals
from sequoia.envs.supervised.published import PUBLISHED, Published, data_folder

_HOST = torch.device("cpu")
# Real data sets have a few duplicates.
_MOST_SHARED = 0.05


@dataclass(frozen=True, eq=False)
class Labelled:
    """Inputs and their classes. Inputs of uint8 are pixels, and are served from 0 to 1."""

    x: Tensor
    y: Tensor


@dataclass(frozen=True, eq=False)
class Data:
    name: str
    train: Labelled
    test: Labelled
    nb_classes: int
    #: What a reader of the scores should know.
    notes: tuple[str, ...] = ()

    @property
    def space(self) -> spaces.Box:
        low, high = (0.0, 1.0) if self.train.x.dtype == torch.uint8 else (-np.inf, np.inf)
        return spaces.Box(low, high, shape=tuple(self.train.x.shape[1:]))

    @functools.cached_property
    def digest(self) -> str:
        """What tells it from other data of the same name."""
        digest = hashlib.sha256(str(self.space.shape).encode())
        for part in (self.train.x, self.train.y, self.test.x, self.test.y):
            digest.update(part.numpy().data)
        return digest.hexdigest()[:16]


def published_data(name: str, data_dir: str | Path | None) -> Data:
    files = (published := PUBLISHED[name]).fetch(data_folder(data_dir))
    return _read(published, tuple((each, each.stat().st_mtime_ns) for each in files))


@functools.lru_cache(maxsize=1)
def _read(published: Published, files: tuple[tuple[Path, int], ...]) -> Data:
    """It is cached, since a grid builds a Setting for each of its Methods."""
    arrays = [torch.tensor(each) for each in published.read([path for path, _ in files])]
    train, test = (Labelled(x, y.long()) for x, y in (arrays[:2], arrays[2:]))
    _check_alike(train, test)
    note = "These files have {:,} training and {:,} test examples, and {} has {:,} and {:,}."
    sizes = len(train.y), len(test.y)
    notes = (note.format(*sizes, published.name, *published.sizes),) * (sizes != published.sizes)
    return Data(published.name, train, test, published.nb_classes, notes)


def own_data(pair: Any) -> Data:
    """Read every example of a (train, test) pair once, so a random transform is drawn once."""
    with seeded_globals(0, _HOST):
        train, test = map(_labelled, pair, ("training", "test"))
    _check_alike(train, test)
    known = {row.tobytes() for row in train.x.numpy()}
    shared = sum(row.tobytes() in known for row in test.x.numpy())
    note = f"{shared:,} of the {len(test.y):,} test examples are training examples too."
    notes = (note,) * (shared > _MOST_SHARED * len(test.y))
    return Data(f"your {type(pair[0]).__name__}", train, test, int(train.y.max()) + 1, notes)


def _labelled(dataset: Any, kind: str) -> Labelled:
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__len__") and len(dataset)):
        raise UsageError(f"The {kind} set must be a Dataset with examples, not {shown(dataset)}.")
    first, _ = _example(dataset, 0, kind)
    require_memory(f"A {kind} set", len(dataset), first.nbytes, _HOST)
    inputs, classes = first.new_empty((len(dataset), *first.shape)), []
    for index in range(len(dataset)):
        x, y = _example(dataset, index, kind)
        if (x.shape, x.dtype) != (first.shape, first.dtype):
            raise UsageError(
                f"The {kind} set's example {index} is {_kind(x)}, and its first {_kind(first)}."
            )
        inputs[index] = x
        classes.append(y)
    if inputs.is_floating_point() and not (finite := inputs.isfinite().flatten(1).all(1)).all():
        raise UsageError(f"The {kind} set's example {int(finite.byte().argmin())} is not finite.")
    return Labelled(inputs, torch.tensor(classes))


def _example(dataset: Any, index: int, kind: str) -> tuple[Tensor, int]:
    example = dataset[index]
    try:
        given, y = example
        x = given.detach().cpu() if torch.is_tensor(given) else torch.tensor(np.array(given))
        if isinstance(y, str) or not 0 <= int(y) == y < 2**20:
            raise ValueError
    except (TypeError, ValueError, RuntimeError, OverflowError):
        raise UsageError(
            f"The {kind} set's example {index} must be an array and a class from 0, as a pair, and "
            f"is {shown(example)}."
        ) from None
    return torch.atleast_1d(x if x.dtype == torch.uint8 and x.ndim > 1 else x.float()), int(y)


def _check_alike(train: Labelled, test: Labelled) -> None:
    if (kinds := [_kind(each.x[0]) for each in (train, test)])[0] != kinds[1]:
        raise UsageError("Training examples are {}, and test examples {}.".format(*kinds))
    if test.y.max() > train.y.max():
        raise UsageError(f"The class {int(test.y.max())} has test examples, and none to train on.")


def _kind(x: Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')} of shape {list(x.shape)}"
