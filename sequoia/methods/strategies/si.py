"""Synaptic intelligence."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Range, option
from sequoia.methods.strategies.periodic import AtTaskEnds, PeriodicHParams
from sequoia.methods.strategies.strategy import register_strategy


@register_strategy(name="si")
class SI(AtTaskEnds):
    """Synaptic intelligence: a weight's importance is the loss that its own moves have saved.

    Zenke et al. (2017).
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(PeriodicHParams):
        """The options of SI."""

        strength: float = option(
            0.3, "The weight of the penalty.", at_least=0, search=Range(0.001, 1000, log=True)
        )
        damping: float = option(
            0.1,
            "Added to the squared distance that a weight has moved.",
            above=0,
            search=Range(0.001, 1, log=True),
        )

    def configure(self) -> None:
        super().configure()
        self.strength = self.scalar(self.hparams.strength)
        self.anchor = nn.Buffer(self.learner.weights())
        self.saved, self.importance = (nn.Buffer(torch.zeros_like(self.anchor)) for _ in range(2))

    def penalty(self) -> Tensor:
        distances = (self.learner.weights() - self.anchor).square()
        return self.strength * (self.importance * distances).sum()

    def after_step(self) -> None:
        learner = self.learner
        self.saved.sub_(learner.step_gradient * (learner.weights() - learner.weights_before_step))

    def act(self) -> None:
        weights = self.learner.weights()
        moved = (weights - self.anchor).square() + self.hparams.damping
        self.importance.add_(self.learner.shared_weights() * self.saved / moved)
        self.anchor.copy_(weights)
        self.saved.zero_()
