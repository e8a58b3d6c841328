"""Continual backpropagation."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.networks.tracing import HiddenLayer
from sequoia.methods.strategies.strategy import Strategy, register_strategy


class _Units(nn.Module):
    """What is known of each unit of one layer."""

    def __init__(self, layer: HiddenLayer) -> None:
        super().__init__()
        weight = layer.linear.weight
        self.ages, self.utilities = (nn.Buffer(weight.new_zeros(len(weight))) for _ in range(2))
        self.mean_outputs = nn.Buffer(weight.new_zeros(layer.activations.shape[1]))
        self.owed = nn.Buffer(weight.new_zeros((), dtype=torch.float64))
        #: Uniform weights within this bound are as large as the layer's first ones.
        self.bound = nn.Buffer((3 * weight.square().mean()).sqrt())


@register_strategy(name="cbp")
class ContinualBackprop(Strategy):
    """Continual backprop: keeps replacing the mature hidden units that contribute least.

    Dohare et al. (2024).
    """

    order = 1
    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of ContinualBackprop."""

        strength: float = option(
            1e-4,
            "The replacement rate: the share of the mature units replaced in a gradient step.",
            at_least=0,
            at_most=1,
            search=Range(1e-5, 0.3, log=True),
        )
        maturity: int = option(
            10_000,
            "The gradient steps for which a new unit is safe.",
            at_least=0,
            at_most=10**7,
            search=Range(10, 10_000, log=True),
        )
        decay: float = option(0.99, "The decay of a unit's utility.", at_least=0, at_most=0.99999)

    def configure(self) -> None:
        self.units: Any = nn.ModuleList(map(_Units, self.learner.require_hidden_layers(self)))
        self.learner.optimizer.count_steps_by_weight()

    def after_step(self) -> None:
        learner, decay = self.learner, self.hparams.decay
        assert learner.minibatch is not None
        layers = learner.hidden_layers(learner.minibatch)
        chosen = [self._choose(*each) for each in zip(layers, self.units, strict=True)]
        own, replaced = learner.split(learner.weights().clone()), dict[Tensor, Tensor]()

        def replace(weight: Tensor, where: Tensor, new: Tensor | float) -> None:
            own[weight] = torch.where(where, new, own[weight])
            replaced[weight] = where.expand_as(weight) | replaced.get(weight, False)

        for layer, units, picks in zip(layers, self.units, chosen, strict=True):
            linear, is_new = layer.linear, picks.any(1)
            drawn = (2 * self.random.uniform(picks.shape[1], linear.in_features) - 1) * units.bound
            replace(linear.weight, is_new[:, None], (picks[:, :, None] * drawn).sum(1))
            if linear.bias in own:
                replace(linear.bias, is_new, 0)
            columns, ages = layer.columns_of(is_new), layer.columns_of(units.ages)
            outputs = torch.where(columns, units.mean_outputs / (1 - decay**ages), 0)
            for reader in layer.readers:
                if reader.bias in own:
                    own[reader.bias] = own[reader.bias] + (own[reader.weight] * outputs).sum(1)
                replace(reader.weight, columns, 0)
            units.mean_outputs.masked_fill_(columns, 0)
            units.utilities.masked_fill_(is_new, 0)
            units.ages.masked_fill_(is_new, 0)
        learner.set_weights(learner.flatten(own))
        learner.optimizer.forget_weights(learner.flatten(replaced).bool())
        learner.log(replaced_units=torch.stack([each.sum() for each in chosen]).sum())

    def _choose(self, layer: HiddenLayer, units: _Units) -> Tensor:
        """Return [units, picks]. A column marks one unit to replace now, or none."""
        hparams, count = self.hparams, len(units.ages)
        outgoing = torch.cat([each.weight for each in layer.readers]).abs().mean(0)
        contributions = (layer.activations.abs().mean(0) * outgoing).view(-1, count).sum(0)
        units.ages.add_(1)
        units.utilities.lerp_(contributions, 1 - hparams.decay)
        units.mean_outputs.lerp_(layer.activations.mean(0), 1 - hparams.decay)

        is_mature = units.ages > hparams.maturity
        units.owed.add_(hparams.strength * is_mature.sum().double())
        due = units.owed.floor()
        units.owed.sub_(due)
        utilities = units.utilities / (1 - hparams.decay**units.ages)
        utilities = utilities.masked_fill(~is_mature, math.inf)
        places, picks = torch.arange(count, device=due.device), []
        # No more than these can ever be due, so the step has a fixed size.
        for pick in range(max(1, math.ceil(hparams.strength * count))):
            lowest = places == utilities.argmin()
            picks.append(lowest & is_mature & (due > pick))
            utilities = utilities.masked_fill(lowest, math.inf)
        return torch.stack(picks, 1)
