"""The networks of published tables, for the option `network`."""

from gymnasium import spaces
from torch import nn


def c_chain(space: spaces.Box) -> nn.Module:
    """Three layers of 256 leaky ReLUs, with torch's own first weights."""
    inputs = (spaces.flatdim(space), 256, 256)
    return nn.Sequential(*(x for size in inputs for x in (nn.Linear(size, 256), nn.LeakyReLU(0.1))))
