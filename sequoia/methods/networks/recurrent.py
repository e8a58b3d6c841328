"""A body with a memory, and what is carried from step to step in training and in tests."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.methods.networks.encoders import Encoder
from sequoia.methods.networks.layers import Layers, orthogonal
from sequoia.methods.networks.layout import InputLayout, Inputs
from sequoia.methods.networks.policy import Policy, Samples


class RecurrentEncoder(Encoder):
    """A GRU (Cho et al., 2014) between the CNNs and the layers, which read both.

    Its inputs end with a carry: the memory, then `previous` numbers for the last action.
    """

    def __init__(
        self, layout: InputLayout, hidden: Sequence[int], memory: int, previous: int, **style: Any
    ) -> None:
        super().__init__(layout, (), **style)
        self.input_count = layout.count + 1
        self.memory_size, self.carry_size = memory, memory + previous
        self.from_input = orthogonal(nn.Linear(self.output_size + previous, 3 * memory), 1, 3)
        self.from_memory = orthogonal(nn.Linear(memory, 3 * memory), 1, 3)
        self.layers = Layers(self.output_size + memory, hidden, **style)
        self.output_size = self.layers.output_size

    def memory_after(self, inputs: Inputs) -> Tensor:
        return self._joined(inputs)[:, -self.memory_size :]

    def unroll(
        self,
        seen: Inputs,
        carries: Tensor,
        labels: Tensor | None = None,
        first: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return the features and the new memory at each step of some sequences.

        `carries` is [sequences, length, size], and of its memories only the first is read. The
        other arguments and the results have a row for each step, one sequence after the other.
        The memory is emptied at each step that is an episode's `first`.
        """
        features = super()._joined(seen)
        previous = carries[..., self.memory_size :].flatten(0, 1)
        drives = self.from_input(torch.cat([features, previous], 1)).unflatten(0, carries.shape[:2])
        memories = [carries[:, 0, : self.memory_size]]
        empties = None if first is None else first.view(*carries.shape[:2], 1)
        for step, drive in enumerate(drives.unbind(1)):
            kept = (
                memories[-1] if empties is None else memories[-1].masked_fill(empties[:, step], 0)
            )
            memories.append(self._gated(drive, kept))
        after = torch.stack(memories[1:], 1).flatten(0, 1)
        return self.layers(torch.cat([features, after], 1), labels), after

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


class RecurrentPolicy(Policy):
    """One step of the policy. A sample's carry is its last input; without one, it is empty."""

    encoder: RecurrentEncoder

    def forward(self, samples: Samples, wants_memory: bool = False) -> Any:
        if wants_memory:
            return self.encoder.memory_after(self.inputs_of(samples))
        return super().forward(samples)

    def inputs_of(self, samples: Samples) -> Inputs:
        return super().inputs_of(self.with_carry(samples))

    def with_carry(self, samples: Samples) -> Samples:
        if len(samples.inputs) == self.encoder.input_count:
            return samples
        empty = samples.inputs[0].new_zeros((samples.batch_size, self.encoder.carry_size))
        return replace(samples, inputs=(*samples.inputs, empty))


class Memories(nn.Module):
    """The actor's carry and any critic's, for each environment. Tests have a carry of their own."""

    def __init__(self, model: Any, num_envs: int) -> None:
        super().__init__()
        bodies = len(model.bodies_with_memory())
        self.carried = nn.Buffer(torch.zeros(bodies, num_envs, model.actor.carry_size))
        self._tested = torch.zeros(0)

    def entering(self, first: Tensor) -> tuple[Tensor, ...]:
        """Return the carries for a step. They are empty where it is an episode's `first`."""
        return tuple(torch.where(first[:, None], 0, self.carried))

    def advance(
        self, model: Any, inputs: Inputs, carries: tuple[Tensor, ...], actions: Tensor
    ) -> None:
        sides = zip(model.bodies_with_memory(), carries, strict=True)
        memories = [encoder.memory_after((*inputs, carry)) for encoder, carry in sides]
        self.carried.copy_(torch.stack([model.carry(each, actions) for each in memories]))

    def make_room_for_test(self, rows: int) -> None:
        if len(self._tested) != rows:
            self._tested = self.carried.new_zeros((rows, self.carried.shape[2]))

    def with_test_carry(self, seen: Samples, done: Tensor | None) -> Samples:
        self.make_room_for_test(seen.batch_size)
        carry = self._tested if done is None else torch.where(done[:, None], 0, self._tested)
        return replace(seen, inputs=(*seen.inputs, carry))

    def keep_test_carry(self, carry: Tensor) -> None:
        self._tested.copy_(carry)
