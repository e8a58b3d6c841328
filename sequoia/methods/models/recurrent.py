"""An encoder with a memory."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.methods.models.encoders import Encoder, InputLayout, Inputs
from sequoia.methods.models.layers import Layers, orthogonal


class RecurrentEncoder(Encoder):
    """A GRU (Cho et al., 2014) between the CNNs and the layers, which read both.

    Its inputs end with a carry: the memory, then `previous` numbers for the last action.
    """

    def __init__(
        self, layout: InputLayout, hidden: Sequence[int], memory: int, previous: int, **style: Any
    ) -> None:
        super().__init__(layout, ())
        self.memory_size, self.carry_size = memory, memory + previous
        self.from_input = orthogonal(nn.Linear(self.output_size + previous, 3 * memory), 1, 3)
        self.from_memory = orthogonal(nn.Linear(memory, 3 * memory), 1, 3)
        self.layers = Layers(self.output_size + memory, hidden, **style)
        self.output_size = self.layers.output_size

    def memory_after(self, inputs: Inputs) -> Tensor:
        return self._joined(inputs)[:, -self.memory_size :]

    def unroll(self, seen: Inputs, carries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features and the new memory at each step of some sequences.

        `carries` is [sequences, length, size], and of its memories only the first is read. The
        other arguments and the results have a row for each step, one sequence after the other.
        """
        features = super()._joined(seen)
        previous = carries[..., self.memory_size :].flatten(0, 1)
        drives = self.from_input(torch.cat([features, previous], 1)).unflatten(0, carries.shape[:2])
        memories = [carries[:, 0, : self.memory_size]]
        for drive in drives.unbind(1):
            memories.append(self._gated(drive, memories[-1]))
        after = torch.stack(memories[1:], 1).flatten(0, 1)
        return self.layers(torch.cat([features, after], 1)), after

    def _joined(self, inputs: Inputs) -> Tensor:
        features = super()._joined(inputs[:-1])
        memory, previous = inputs[-1][:, : self.memory_size], inputs[-1][:, self.memory_size :]
        drive = self.from_input(torch.cat([features, previous], 1))
        return torch.cat([features, self._gated(drive, memory)], 1)

    def _gated(self, drive: Tensor, memory: Tensor) -> Tensor:
        reset, keep, new = drive.chunk(3, 1)
        own_reset, own_keep, own_new = self.from_memory(memory).chunk(3, 1)
        candidate = (new + (reset + own_reset).sigmoid() * own_new).tanh()
        return candidate + (keep + own_keep).sigmoid() * (memory - candidate)
