"""Separate random streams from one seed."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from sequoia.core.devices import current_device


def derive_seed(seed: int, stream: str) -> int:
    """Return the seed of a named stream. It fits 32 bits, which every library accepts."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{stream}".encode()).digest()[:4], "big")


def spread_seed(seed: int, rows: int) -> list[int]:
    """Return a seed for each row of a batch."""
    # With Gymnasium's seed + i, runs with neighbouring seeds would share most episodes.
    return np.random.SeedSequence(seed).generate_state(rows).tolist()


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and put them back afterwards.

    `device` is the current one meanwhile, so that a draw on a bare "cuda" is seeded too.
    """
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = [device] if device.type == "cuda" else []
    cudnn = torch.backends.cudnn
    cudnn_choices = cudnn.deterministic, cudnn.benchmark
    with torch.random.fork_rng(devices=gpus), current_device(device):
        # Or a seed would not fix a CNN's gradients.
        cudnn.deterministic, cudnn.benchmark = True, False
        random.seed(seed)
        np.random.seed(seed)
        for each in [torch.device("cpu"), *gpus]:
            default_generator(each).manual_seed(seed)
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = cudnn_choices
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def default_generator(device: torch.device) -> torch.Generator:
    """Return the generator that torch draws from on `device` when it is given none."""
    if device.type != "cuda":
        return torch.default_generator
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.default_generators[index]


class GlobalStream:
    """Draws from torch's global generator, which a Setting seeds alike for every test."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)


class RandomStream(nn.Module):
    """A generator on a device, saved and loaded with the module that owns it."""

    def __init__(self, seed: int, device: torch.device) -> None:
        super().__init__()
        self.device = device
        # The meta device has no generator of its own, and accepts the CPU's.
        self.generator = torch.Generator("cpu" if device.type == "meta" else device)
        self.generator.manual_seed(seed)

    def uniform(self, *shape: int) -> Tensor:
        """Draw a tensor of `shape` from [0, 1)."""
        return torch.rand(shape, generator=self.generator, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        """Draw a tensor of `shape` from N(0, 1)."""
        return torch.randn(shape, generator=self.generator, device=self.device)

    def integers(self, high: int, *shape: int) -> Tensor:
        """Draw a tensor of `shape` from 0 to `high` - 1."""
        return torch.randint(high, shape, generator=self.generator, device=self.device)

    def below(self, high: Tensor, *shape: int) -> Tensor:
        """Like `integers`, for a bound that is a tensor and so may change under capture."""
        return self.integers(2**62, *shape) % high

    def permutation(self, size: int) -> Tensor:
        """Draw an order of 0 to `size` - 1."""
        return torch.randperm(size, generator=self.generator, device=self.device)

    def get_extra_state(self) -> Tensor:
        return self.generator.get_state()

    def set_extra_state(self, state: Tensor) -> None:
        self.generator.set_state(state.cpu())
