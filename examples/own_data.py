"""Class-incremental learning on your own torch Datasets, with and without a memory."""

import torch
from torch.utils.data import TensorDataset

from sequoia.methods import DER, Classifier
from sequoia.settings import IncrementalSLSetting

torch.manual_seed(0)
TIMES = torch.linspace(0, 1, 32)


def tones(count):
    """Noisy sine waves. The class says how many periods each has."""
    classes = torch.randint(6, (count,))
    phases = 2 * torch.pi * ((classes[:, None] + 1) * TIMES + torch.rand(count, 1))
    return TensorDataset(phases.sin() + 0.3 * torch.randn(count, 32), classes)


# Any Dataset will do whose items are an array and a class from 0.
setting = IncrementalSLSetting(dataset=(tones(6000), tones(600)), increment=2, batch_size=16)
for strategies in ([], [DER(memory=200)]):
    print(setting.apply(Classifier(strategies=strategies)).summary(), end="\n\n")
