"""Training a learner on a sample of all that it has been through: Replay and CLEAR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from sequoia.config.options import Options, Range, option
from sequoia.core.batches import Batch
from sequoia.core.nested import map_leaves
from sequoia.methods.strategies.memory import Reservoir
from sequoia.methods.strategies.strategy import Strategy, register_strategy
from sequoia.settings import Assumptions

if TYPE_CHECKING:
    from sequoia.methods.appo.fragments import Fragments

_LARGEST_ADDED_SHARE = 0.99


class Remembering(Strategy):
    """Keeps an even sample of all experience, of as many steps as its option `memory` says."""

    def configure(self) -> None:
        learner = self.learner
        assert learner.experience is not None
        rows = min(self.hparams.memory, learner.setting.train_steps) // learner.steps_in_a_row
        self.reservoir = Reservoir(learner.experience, max(1, rows), f"{self.get_name()}.memory")

    def remember(self, experience: Batch) -> None:
        self.reservoir.add(experience, self.random)


@register_strategy(name="replay")
class Replay(Remembering):
    """Draws a share of each batch from a reservoir of all tasks' experience.

    Isele and Cosgun (2018).
    """

    needs_experience = ("transitions", "fragments", "examples")

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of Replay."""

        share: float = option(
            0.75,
            "The share of each batch that comes from the reservoir.",
            at_least=0,
            at_most=1,
            search=Range(0.25, 1),
        )
        memory: int = option(100_000, "Steps kept, of all tasks together.", at_least=1)

    @property
    def retains(self) -> bool:
        return self.hparams.share > 0

    def refusal(self, assumptions: Assumptions) -> str | None:
        if assumptions.supervised and self.hparams.share > _LARGEST_ADDED_SHARE:
            limit = f"{self.get_name()}.share is at most {_LARGEST_ADDED_SHARE}"
            return f"Replayed examples are added to a classifier's batch, so {limit}."
        return super().refusal(assumptions)

    def mix(self, batch: Any) -> Any:
        """Put the reservoir's rows first, in place of as many of the batch's own.

        A classifier sees each example once, so its batch grows instead.
        """
        share, rows = self.hparams.share, batch.batch_size
        if self.learner.setting.assumptions.supervised:
            count = round(share / (1 - share) * rows)
            batch = batch.rows(torch.arange(-count, rows, device=self.learner.device) % rows)
        else:
            count = round(share * rows)
        if not count:
            return batch
        kept, has_any = self.reservoir.draw(count, self.random), self.reservoir.seen > 0

        def mixed(own: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
            return torch.cat([torch.where(has_any, old, own[:count]), own[count:]])

        return type(batch)(**map_leaves(mixed, vars(batch), vars(kept)))


@register_strategy(name="clear")
class CLEAR(Replay):
    """Mixes in a reservoir of fragments, and keeps the outputs on them as they were.

    Rolnick et al. (2019). It needs no boundaries.
    """

    needs_experience = ("fragments",)  # type: ignore[assignment]
    learner: Any

    @dataclass(frozen=True, kw_only=True)
    class HParams(Replay.HParams):
        """The options of CLEAR."""

        share: float = option(
            0.5,
            "The share of each batch that comes from the reservoir.",
            at_least=0,
            at_most=1,
            search=Range(0.25, 0.75),
        )
        policy_cloning: float = option(
            0.3,
            "The weight of the divergence from the policy that acted.",
            at_least=0,
            search=Range(0.01, 10, log=True),
        )
        value_cloning: float = option(
            0.005,
            "The weight of the squared distance from the values of that time.",
            at_least=0,
            search=Range(0.001, 1, log=True),
        )

    def configure(self) -> None:
        super().configure()
        self.policy_cloning = self.scalar(self.hparams.policy_cloning)
        self.value_cloning = self.scalar(self.hparams.value_cloning)
        # Held only from `mix` to `penalty`, within one gradient step.
        self._replayed: Fragments | None = None

    def remember(self, experience: Fragments) -> None:  # type: ignore[override]
        _, values = self.learner.evaluate(experience.samples())
        super().remember(replace(experience, values=values.view_as(experience.values)))

    def mix(self, batch: Fragments) -> Fragments:
        mixed, count = super().mix(batch), round(self.hparams.share * batch.batch_size)
        self._replayed = mixed[:count] if count else None
        return mixed

    def penalty(self) -> Tensor | None:
        kept, self._replayed = self._replayed, None
        if kept is None:
            return None
        policy, values = self.learner.evaluate(kept.samples())
        divergences = policy.kl_from(kept.outputs.flatten(0, 1))
        distances = (values - kept.values.flatten()).square()
        costs = self.policy_cloning * divergences + self.value_cloning * distances
        is_real = kept.is_real.flatten()
        return (costs * is_real).sum() / is_real.sum().clamp(min=1)
