"""Weight clipping."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.strategies.strategy import Strategy, register_strategy


@register_strategy(name="weight_clip")
class WeightClip(Strategy):
    """Keeps each weight within a multiple of its layer's bound, 1 / sqrt(inputs).

    Elsayed et al. (2024).
    """

    order = 1
    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of WeightClip."""

        kappa: float = option(3.0, "The multiple.", above=0, search=Range(0.5, 10, log=True))

    def configure(self) -> None:
        learner = self.learner
        bounds: dict[Tensor, Tensor] = {
            each: torch.full_like(each, math.inf) for each in learner.optimizer.weights
        }
        for layer in learner.model.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
                for each in bounds.keys() & {layer.weight, layer.bias}:
                    bounds[each].fill_(self.hparams.kappa / math.sqrt(layer.weight[0].numel()))
        self.bounds = nn.Buffer(learner.flatten(bounds), persistent=False)

    def after_step(self) -> None:
        self.learner.set_weights(self.learner.weights().clamp(-self.bounds, self.bounds))
