"""Utility-based perturbed gradient descent."""

from dataclasses import dataclass

import torch
from torch import nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.strategies.strategy import Strategy, register_strategy


@register_strategy(name="upgd")
class UPGD(Strategy):
    """Shields the weights that are of use from each step, and perturbs the others.

    Elsayed and Mahmood (2024). The optimiser's step stands for the gradient's, as in their PPO.
    """

    order = 1
    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of UPGD."""

        strength: float = option(
            1.0, "The share of its change to a step that is made.", at_least=0, at_most=1
        )
        noise: float = option(
            0.001,
            "The deviation of the perturbation, in learning rates.",
            at_least=0,
            search=Range(0.001, 10, log=True),
        )
        weight_decay: float = option(
            0.001,
            "The share by which a step shrinks the weights, in learning rates.",
            at_least=0,
            search=Range(1e-4, 1, log=True),
        )
        decay: float = option(0.999, "The decay of the utilities.", at_least=0, at_most=0.999999)

    def configure(self) -> None:
        hparams = self.hparams
        self.strength, self.noise = self.scalar(hparams.strength), self.scalar(hparams.noise)
        self.weight_decay = self.scalar(hparams.weight_decay)
        self.utilities = nn.Buffer(torch.zeros_like(self.learner.weights()))
        #: What a running mean that began at zero has reached of its value.
        self.reached = nn.Buffer(torch.zeros((), dtype=torch.float64))

    def after_step(self) -> None:
        learner, share = self.learner, 1 - self.hparams.decay
        before, after, lr = learner.weights_before_step, learner.weights(), learner.lr
        self.utilities.lerp_(-learner.step_gradient * before, share)
        self.reached.add_(share * (1 - self.reached))
        largest = self.utilities.max().clamp(min=1e-30)
        shields = (self.utilities / self.reached.float() / largest).sigmoid()
        step = after - before - lr * self.noise * self.random.normal(len(before))
        own = (1 - lr * self.weight_decay) * before + 2 * (1 - shields) * step
        learner.set_weights(after + self.strength * (own - after))
