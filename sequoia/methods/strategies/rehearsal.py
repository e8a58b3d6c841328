"""Strategies that keep observations of earlier tasks, with what the policy did in them."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from sequoia.config.options import Range, option
from sequoia.core.batches import Batch
from sequoia.core.memory import require_memory
from sequoia.methods.footprint import Footprint
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.memory import Consolidating, RecentSamples, SampleStore
from sequoia.methods.strategies.periodic import PeriodicHParams
from sequoia.methods.strategies.strategy import register_strategy

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, kw_only=True)
class RehearsalHParams(PeriodicHParams):
    memory: int = option(8192, "Observations kept, of all tasks together.", at_least=1)
    batch: int = option(256, "Observations rehearsed in each gradient step.", at_least=1)


class Rehearsing(Consolidating):
    """A reservoir in which every task, or every interval, has the same expected share."""

    def configure(self) -> None:
        super().configure()
        self.make_memory()
        learner, name = self.learner, f"{self.get_name()}.batch"
        layers = learner.policy.encoder.layers.modules()
        widths = [each.out_features for each in layers if isinstance(each, nn.Linear)]
        row_bytes = Footprint.of_network(learner.layout, widths, 0).row_bytes
        require_memory(name, self.hparams.batch, row_bytes, learner.device)
        self.strength = self.scalar(self.hparams.strength)
        self.consolidations = self.scalar(0)

    def make_memory(self) -> None:
        learner, size = self.learner, self.hparams.memory
        self.keep_recent("memory")
        self.memory = SampleStore(learner.example, size, f"{self.get_name()}.memory")
        self.targets = nn.Buffer(learner.policy(learner.example).packed().repeat(size, 1))

    def consolidate(self, samples: Samples) -> None:
        slots, sources = self.make_room(samples.batch_size)
        for start in range(0, len(slots), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            chosen = samples.rows(sources[part])
            self.memory.write(slots[part], chosen)
            self.targets.index_copy_(0, slots[part], self.learner.policy(chosen).packed())

    def make_room(self, given: int) -> tuple[Tensor, Tensor]:
        """Return the slots that a new task gets, and which of its `given` rows each takes."""
        self.consolidations += 1
        replaced = self.random.uniform(self.memory.capacity) * self.consolidations < 1
        (slots,) = replaced.nonzero(as_tuple=True)
        order = self.random.permutation(given)
        return slots, order[torch.arange(len(slots), device=slots.device) % given]

    def divergence(self) -> Tensor:
        """Return the mean KL from the kept outputs on a batch; 0 while there are none."""
        rows = self.random.integers(self.memory.capacity, self.hparams.batch)
        policy = self.learner.policy(self.memory.samples.rows(rows))
        divergence = policy.kl_from(self.targets.index_select(0, rows)).mean()
        return self.consolidations.clamp(max=1) * divergence


@register_strategy(name="clone")
class Clone(Rehearsing):
    """Behaviour cloning: keeps the policy's outputs on a bounded memory as they were.

    Wolczyk et al. (2022).
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(RehearsalHParams):
        """The options of Clone."""

        strength: float = option(
            0.1, "The weight of the divergence.", at_least=0, search=Range(0.01, 100, log=True)
        )

    def penalty(self) -> Tensor:
        return self.strength * self.divergence()


@register_strategy(name="agem")
class AGEM(Rehearsing):
    """Averaged gradient episodic memory: drops the part of a gradient that hurts the memory.

    Chaudhry et al. (2019), whose loss on the memory is the learner's own. An on-policy learner's
    is not valid on old data, so by default it is the cloning loss.
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(RehearsalHParams):
        """The options of AGEM."""

        strength: float = option(
            1.0,
            "How much of that part goes: 1 projects, 2 reflects.",
            at_least=0,
            at_most=2,
            search=Range(0.5, 2),
        )
        reference: Literal["cloning", "learner"] = option(
            "cloning",
            "The loss on the memory: the policy's divergence, or a replay learner's own loss on "
            "kept transitions, for actor and critics together. The latter is classifier's default.",
        )

    @property
    def needs_experience(self) -> tuple[str, ...]:  # type: ignore[override]
        return () if self._clones else ("transitions", "examples")

    @property
    def _clones(self) -> bool:
        return self.hparams.reference == "cloning"

    def make_memory(self) -> None:
        if self._clones:
            super().make_memory()
            return
        example, name = self.learner.experience, f"{self.get_name()}.memory"
        assert example is not None
        rows = self._rows_for(self.hparams.memory)
        self.recent = RecentSamples(example, rows, name)
        self.memory = SampleStore(example, rows, name)

    def note(self, samples: Samples) -> None:
        if self._clones:
            super().note(samples)

    def remember(self, experience: Batch) -> None:
        if not self._clones:
            self.recent.add(experience, self._rows_for(self.period), self.random)

    def consolidate(self, samples: Samples) -> None:
        if self._clones:
            super().consolidate(samples)
        else:
            slots, sources = self.make_room(samples.batch_size)
            self.memory.write(slots, samples.rows(sources))

    def edit_gradient(self, gradient: Tensor) -> Tensor:
        with torch.enable_grad():
            reference = self.learner.gradient(
                self.divergence() if self._clones else self._own_loss()
            )
        conflict = (gradient * reference).sum().clamp(max=0)
        # Just after a consolidation the reference is mere rounding, which the floor ignores.
        return gradient - self.strength * conflict / (reference.square().sum() + 1e-8) * reference

    def _own_loss(self) -> Tensor:
        """Return the learner's loss on a batch of the memory; 0 while that is empty."""
        assert self.learner.loss_on is not None
        rows = self.random.integers(self.memory.capacity, self._rows_for(self.hparams.batch))
        loss = self.learner.loss_on(self.memory.samples.rows(rows))
        return self.consolidations.clamp(max=1) * loss

    def _rows_for(self, steps: int) -> int:
        return max(1, steps // self.learner.steps_in_a_row)
