"""Target networks."""

import copy

import torch
from torch import Tensor, nn


class Target(nn.Module):
    """A slow copy of a network. Each `interval` calls of `follow` move it `tau` of the way."""

    def __init__(self, online: nn.Module, tau: float, interval: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(online).requires_grad_(False)
        # A tuple, so that the online weights are not saved a second time.
        self._online = tuple(online.parameters())
        # Buffers, so that runs with other values share compiled code.
        self.tau = nn.Buffer(torch.tensor(tau), persistent=False)
        self.interval = nn.Buffer(torch.tensor(interval), persistent=False)
        self.calls = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def follow(self) -> None:
        self.calls.add_(1)
        self._move((self.calls % self.interval == 0) * self.tau)

    def forget(self) -> None:
        """Become the online network."""
        self._move(1.0)

    @torch.no_grad()
    def _move(self, share: Tensor | float) -> None:
        for own, online in zip(self.network.parameters(), self._online, strict=True):
            own.lerp_(online, share)
