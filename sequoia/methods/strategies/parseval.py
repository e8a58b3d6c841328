"""Parseval regularisation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sequoia.config.options import Options, Range, option
from sequoia.methods.strategies.strategy import Strategy, register_strategy

_USUAL_WIDTH = 64


@register_strategy(name="parseval")
class Parseval(Strategy):
    """Keeps the rows of each hidden layer's weights orthogonal, as they are at first.

    Chung et al. (2024).
    """

    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of Parseval."""

        strength: float = option(
            0.001,
            "The weight of the penalty, for a layer of 64 units.",
            at_least=0,
            search=Range(1e-5, 1, log=True),
        )

    def configure(self) -> None:
        self.strength = self.scalar(self.hparams.strength)
        self._matrices = [each.linear.weight for each in self.learner.require_hidden_layers(self)]

    def penalty(self) -> Tensor:
        def distance(matrix: Tensor) -> Tensor:
            # A row's squared length is 2, the square of the first weights' gain.
            excess = matrix @ matrix.T - 2 * torch.eye(len(matrix), device=matrix.device)
            return (_USUAL_WIDTH / len(matrix)) ** 2 * excess.square().sum()

        return self.strength * torch.stack(list(map(distance, self._matrices))).sum()
