"""Made-up examples, whose first input says which example each is."""

import gzip
import struct

import numpy as np
import torch
from torch.utils.data import TensorDataset

from sequoia.settings import IncrementalSLSetting

CLASSES, FIRST_TEST_ID = 6, 1000
#: Unequal, and no multiple of the batch size.
TRAIN_SIZES, TEST_SIZES = (11, 14, 9, 12, 17, 10), (3, 5, 4, 4, 2, 6)
IMAGES = np.random.default_rng(0).integers(0, 256, (100, 3, 32, 32), dtype=np.uint8)


def numbered(sizes, first):
    y = torch.arange(CLASSES).repeat_interleave(torch.tensor(sizes))
    ids = first + torch.arange(len(y))
    return TensorDataset(torch.stack([ids, y + 0.5, -ids - 1], 1).float(), y)


NUMBERED = numbered(TRAIN_SIZES, 0), numbered(TEST_SIZES, FIRST_TEST_ID)


def blobs(each=40, noise=0.3):
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(CLASSES, 12, generator=generator)

    def draw(count):
        y = torch.arange(CLASSES).repeat(count)
        return TensorDataset(centres[y] + noise * torch.randn(len(y), 12, generator=generator), y)

    return draw(each), draw(20)


def toy(kind=IncrementalSLSetting, **options):
    return kind(**{"dataset": blobs(41), "batch_size": 4, "device": "cpu", "nb_tasks": 3} | options)


def write_idx(folder, suffix=".gz"):
    folder.mkdir(parents=True, exist_ok=True)
    for split, images in (("train", IMAGES[:20, 0]), ("t10k", IMAGES[20:30, 0])):
        count = len(images)
        for name, content in (
            ("images-idx3", struct.pack(">4I", 2051, count, 32, 32) + images.tobytes()),
            ("labels-idx1", struct.pack(">2I", 2049, count) + bytes(range(10)) * (count // 10)),
        ):
            path = folder / f"{split}-{name}-ubyte{suffix}"
            path.write_bytes(gzip.compress(content) if suffix else content)
    return folder
