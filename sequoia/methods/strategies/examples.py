"""Strategies that replay a classifier's examples through a loss of their own: DER++ and ER-ACE."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.networks.policy import Examples
from sequoia.methods.strategies.replay import Remembering
from sequoia.methods.strategies.strategy import register_strategy

_BATCH = "Examples in each draw. Unset: the batch size."


@dataclass(frozen=True, kw_only=True)
class ExamplesHParams(Options):
    memory: int = option(500, "Examples kept, of all tasks together.", at_least=1)
    batch: int | None = option(None, _BATCH, at_least=1, at_most=2**16)


class ReplayingExamples(Remembering):
    needs_experience = ("examples",)
    learner: Any

    def draw(self) -> Examples:
        count = self.hparams.batch or self.learner.setting.batch_size
        return self.reservoir.draw(count, self.random)


@register_strategy(name="der")
class DER(ReplayingExamples):
    """DER++: replays a reservoir's logits, as they were when each example came, and its classes.

    Buzzega et al. (2020). With a `beta` of 0 it is their DER.
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(ExamplesHParams):
        """The options of DER."""

        alpha: float = option(
            1.0, "The weight of the logits' mean squared error.", at_least=0, search=Range(0.1, 1)
        )
        beta: float = option(
            0.5, "The weight of a second draw's cross-entropy.", at_least=0, search=Range(0, 1)
        )

    def configure(self) -> None:
        super().configure()
        self.alpha, self.beta = self.scalar(self.hparams.alpha), self.scalar(self.hparams.beta)

    def penalty(self) -> Tensor:
        kept = self.draw()
        assert kept.masks is not None
        error = (self.learner.policy(kept).logits - kept.logits).square().mean()
        # Classes that are masked out add no error, and must not thin out that of the others.
        error = error / kept.masks.float().mean()
        loss = self.alpha * error + self.beta * self.learner.loss_on(self.draw())
        return (self.reservoir.seen > 0) * loss


@register_strategy(name="er_ace")
class ERACE(ReplayingExamples):
    """ER-ACE: replay, in which an incoming batch does not push down the old classes that it lacks.

    Caccia et al. (2022). Where tasks are announced it begins with the second, and else at once.
    """

    # Before `replay` adds old examples, whose classes would pass for incoming ones.
    order = -1

    @dataclass(frozen=True, kw_only=True)
    class HParams(ExamplesHParams):
        """The options of ERACE."""

        batch: int | None = option(None, _BATCH, at_least=1, at_most=2**16, search=[8, 32, 128])

    def configure(self) -> None:
        super().configure()
        classes = self.learner.policy.head.vector_size
        self.seen = nn.Buffer(torch.zeros(classes, dtype=torch.bool))
        self.is_on = nn.Buffer(torch.tensor(not self.learner.setting.assumptions.fits_each_task))

    def mix(self, batch: Examples) -> Examples:
        present = self.learner.policy.head.as_vector(batch.classes).any(0)
        self.seen.logical_or_(present)
        return replace(batch, masks=batch.masks & (present | ~self.seen | ~self.is_on))

    def penalty(self) -> Tensor:
        return (self.is_on & (self.reservoir.seen > 0)) * self.learner.loss_on(self.draw())

    def end_task(self) -> None:
        self.is_on.fill_(True)
