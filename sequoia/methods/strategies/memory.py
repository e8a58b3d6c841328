"""Bounded stores of observations and of experience."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.core.batches import Batch
from sequoia.core.memory import require_memory
from sequoia.core.nested import leaves, map_leaves
from sequoia.core.seeding import RandomStream
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.periodic import AtTaskEnds


class SampleStore(nn.Module):
    """A fixed number of rows, each like `example`'s."""

    def __init__(self, example: Batch, capacity: int, name: str) -> None:
        super().__init__()
        self.capacity, self._example = capacity, example
        parts = leaves(vars(example))
        require_memory(name, capacity, sum(row.nbytes for row in parts), parts[0].device)
        # Copies of the example, so that even a row that was never written is a valid input.
        for index, row in enumerate(parts):
            self.register_buffer(f"part_{index}", row.expand(capacity, *row.shape[1:]).clone())

    @property
    def samples(self) -> Any:
        buffers = self.buffers()
        return self._example.map(lambda _: next(buffers))

    def write(self, rows: Tensor, samples: Batch) -> None:
        def write(buffer: Tensor, values: Tensor) -> None:
            buffer.index_copy_(0, rows, values)

        map_leaves(write, vars(self.samples), vars(samples))


class Reservoir(SampleStore):
    """Every row that it was ever given is equally likely to be in it (Vitter, 1985)."""

    def __init__(self, example: Batch, capacity: int, name: str) -> None:
        super().__init__(example, capacity, name)
        self.seen = nn.Buffer(next(self.buffers()).new_zeros((), dtype=torch.int64))

    def add(self, rows: Batch, random: RandomStream) -> None:
        count = rows.batch_size
        order = torch.arange(count, device=random.device)
        places = self.seen + order
        drawn = random.below(places + 1, count)
        slots = torch.where(places < self.capacity, places, drawn)
        # Of two rows for one slot the later stays, which a GPU's writes would leave to chance.
        slots, sources = slots.sort(stable=True)
        is_last = torch.cat([slots[1:] != slots[:-1], slots.new_ones(1, dtype=torch.bool)])
        (kept,) = (is_last & (slots < self.capacity)).nonzero(as_tuple=True)
        self.write(slots[kept], rows.rows(sources[kept]))
        self.seen.add_(count)

    def draw(self, count: int, random: RandomStream) -> Any:
        """Return rows at random, in a way that can be captured."""
        return self.samples.rows(random.below(self.seen.clamp(1, self.capacity), count))


class RecentSamples(SampleStore):
    """An even sample of the latest steps. One rollout would show only one stage of an episode."""

    def __init__(self, example: Batch, capacity: int, name: str) -> None:
        super().__init__(example, capacity, name)
        self._written = 0

    def __len__(self) -> int:
        return min(self._written, self.capacity)

    def add(self, samples: Batch, span: int, random: RandomStream) -> None:
        """Take in as many rows as makes the store reach back `span` steps."""
        given = samples.batch_size
        count = min(math.ceil(given * self.capacity / span), given, self.capacity)
        rows = (self._written + torch.arange(count, device=random.device)) % self.capacity
        self.write(rows, samples.rows(random.permutation(given)[:count]))
        self._written += count

    def clear(self) -> None:
        self._written = 0

    def get_extra_state(self) -> int:
        return self._written

    def set_extra_state(self, state: int) -> None:
        self._written = state


class Consolidating(AtTaskEnds):
    """Looks back, at each act, on a sample of the second half of the steps since the last."""

    recent: RecentSamples

    def consolidate(self, samples: Samples) -> None:
        """Record what to protect from now on, given `samples` of the recent observations."""
        raise NotImplementedError

    def keep_recent(self, option: str) -> None:
        """Make room for as many samples as the option that is named `option` says."""
        capacity = getattr(self.hparams, option)
        self.recent = RecentSamples(self.learner.example, capacity, f"{self.get_name()}.{option}")

    def after_update(self, samples: Samples) -> None:
        self.note(samples)
        super().after_update(samples)

    def note(self, samples: Samples) -> None:
        self.recent.add(samples, max(1, self.period // 2), self.random)

    def act(self) -> None:
        if len(self.recent):
            self.consolidate(self.recent.samples[: len(self.recent)])
            self.recent.clear()
