"""A strategy for a small paper: the further a weight has moved, the stiffer it becomes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia import Options, Range, option
from sequoia.methods import Strategy


class Stiffness(Strategy):
    needs_boundaries = True

    @dataclass(frozen=True)
    class HParams(Options):
        strength: float = option(0.01, at_least=0, search=Range(0.001, 1, log=True))
        power: float = option(2.0, "How much a longer move counts. 0 holds all weights alike.")

    def configure(self) -> None:
        self.anchor = nn.Buffer(self.learner.weights())
        self.stiffness = nn.Buffer(torch.zeros_like(self.anchor))

    def penalty(self) -> Tensor:
        return (self.stiffness * (self.learner.weights() - self.anchor).square()).sum()

    def end_task(self) -> None:
        in_policy = self.learner.mask_of(self.learner.policy.parameters())
        moved = in_policy * (self.learner.weights() - self.anchor).abs() ** self.hparams.power
        self.stiffness += self.hparams.strength * moved / moved[in_policy].mean()
        self.anchor.copy_(self.learner.weights())
