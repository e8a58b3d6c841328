"""TRAC."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.strategies.strategy import Strategy, register_strategy

_BETAS = (0.9, 0.99, 0.999, 0.9999, 0.99999, 0.999999)
_EPSILON = 1e-8
# The series is exact to 1e-12 up to here, where the scale would already be 1e12.
_TERMS, _LARGEST_ARGUMENT = 128, 7.0


@register_strategy(name="trac")
class TRAC(Strategy):
    """Scales the way from the first weights by a factor that it tunes online.

    Muppidi et al. (2024). It has no rate to tune.
    """

    order = 1
    retains = False

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of TRAC."""

        strength: float = option(
            1.0, "The tuned scale's share in the scale. The rest is 1.", at_least=0, at_most=1
        )
        first_scale: float = option(
            1e-8,
            "The size that the scale grows from.",
            above=0,
            search=Range(1e-10, 0.1, log=True),
        )

    def configure(self) -> None:
        def buffer(values: list[float]) -> Tensor:
            return nn.Buffer(torch.tensor(values, dtype=torch.float64))

        weights = self.learner.weights()
        self.first_weights, self.last_weights = nn.Buffer(weights), nn.Buffer(weights.clone())
        #: The way from the first weights. At first it is too short for a float32 weight to hold.
        self.offset = nn.Buffer(torch.zeros_like(weights))
        self.betas, self.variances = buffer([*_BETAS]), buffer([0.0] * len(_BETAS))
        self.sums, self.tuned = buffer([_EPSILON] * len(_BETAS)), buffer([0.0])
        self.series = buffer([1 / (math.factorial(n) * (2 * n + 1)) for n in range(_TERMS)])
        self.powers = buffer([2 * n + 1 for n in range(_TERMS)])
        self.unit = buffer([self.hparams.first_scale]).div_(self._erfi(buffer([0.5**0.5])))

    def after_step(self) -> None:
        learner, share = self.learner, self.hparams.strength
        if not share:
            return
        before = learner.weights_before_step
        # Whatever else has moved the weights since the last step is a part of the way too.
        way = self.offset + (before - self.last_weights)
        way = way / (1 - share + share * (self.tuned + _EPSILON)).float()
        slope = (way * learner.step_gradient).sum().double()
        self.variances.mul_(self.betas.square()).add_(slope.square())
        self.sums.mul_(self.betas).sub_(slope)
        ratios = self.sums / ((2 * self.variances).sqrt() + _EPSILON)
        self.tuned.copy_((self.unit * self._erfi(ratios).sum()).clamp(min=0))
        scale = (1 - share + share * self.tuned).float()
        self.offset.copy_(scale * (way + (learner.weights() - before)))
        learner.set_weights(self.last_weights.copy_(self.first_weights + self.offset))
        learner.log(trac_scale=scale)

    def _erfi(self, x: Tensor) -> Tensor:
        """The imaginary error function, less its constant factor."""
        sizes = x.abs().clamp(1e-300, _LARGEST_ARGUMENT).log()[:, None] * self.powers
        return x.sign() * (self.series * sizes.exp()).sum(1)
