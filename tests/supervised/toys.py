"""Made-up examples, whose first input says which example each is."""

import torch
from torch.utils.data import TensorDataset

from sequoia.settings import IncrementalSLSetting

CLASSES, FIRST_TEST_ID = 6, 1000
#: Unequal, and no multiple of the batch size.
TRAIN_SIZES, TEST_SIZES = (11, 14, 9, 12, 17, 10), (3, 5, 4, 4, 2, 6)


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
