"""Refusing networks and batches that cannot fit in memory, before any of them is made."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from gymnasium import spaces

from sequoia.core.errors import UsageError, shown
from sequoia.core.memory import gibibytes, require_memory, room_for
from sequoia.methods.networks.cnns import IMAGE_FEATURES, cnn_shapes
from sequoia.methods.networks.layout import InputLayout

MOST_WEIGHTS = 10**9
# With its gradient, Adam's two moments, and the copies that a step makes.
_BYTES_OF_A_WEIGHT = 32
# Its input and its output, which the backward pass needs.
_BYTES_OF_A_UNIT = 8


@dataclass(frozen=True)
class Footprint:
    """The weights of some networks, and the units that one row passes through."""

    weights: int = 0
    units: int = 0

    @classmethod
    def of_layers(cls, *widths: int) -> Footprint:
        """Count linear layers, from the width of the input to that of the output."""
        return cls(sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths)), sum(widths))

    @classmethod
    def of_network(
        cls, layout: InputLayout, hidden: Sequence[int], outputs: int, memory: int = 0
    ) -> Footprint:
        """Count an encoder and a head. The few weights of convolutions are left out."""
        total = cls.of_layers(layout.feature_size, *hidden, outputs)
        if memory:
            total += cls.of_layers(layout.feature_size + memory, 3 * memory)
        for shape in layout.image_shapes:
            *maps, last = map(math.prod, cnn_shapes(shape, layout.filters))
            total += cls(0, sum(maps))
            if not layout.filters:
                total += cls.of_layers(last, IMAGE_FEATURES)
        return total

    @property
    def row_bytes(self) -> int:
        """What a gradient step needs for each row of its batch."""
        return self.units * _BYTES_OF_A_UNIT

    def __add__(self, other: Footprint) -> Footprint:
        return Footprint(self.weights + other.weights, self.units + other.units)

    def __rmul__(self, copies: int) -> Footprint:
        return Footprint(copies * self.weights, copies * self.units)


def require_room(
    footprint: Footprint,
    sizes: dict[str, Any],
    batches: dict[str, tuple[int, int]],
    device: torch.device,
) -> None:
    """Raise a `UsageError` unless the networks fit, and each batch beside them.

    `sizes` are the options that size the networks. `batches` has, under the name of the option
    that sets it, each batch's rows and the bytes of a row.
    """
    given = " and ".join(f"{name} {shown(size)}" for name, size in sizes.items() if size)
    subject = f"With {given or 'these spaces'}, the networks have {footprint.weights:,} weights"
    if footprint.weights > MOST_WEIGHTS:
        raise UsageError(f"{subject}, and the limit is {MOST_WEIGHTS:,}.")
    needed = footprint.weights * _BYTES_OF_A_WEIGHT
    if (free := room_for(needed, device)) < needed:
        raise UsageError(
            f"{subject}. Training them needs {gibibytes(needed)} of memory, and {device} has "
            f"{gibibytes(free)} free."
        )
    for name, (rows, row_bytes) in batches.items():
        require_memory(name, rows, row_bytes, device, beside=needed)


def outputs_for(action_space: spaces.Space, heads: int = 1) -> int:
    """Return the width of a policy's last layer."""
    return spaces.flatdim(action_space) * heads
