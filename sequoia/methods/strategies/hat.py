"""Hard attention to the task."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.networks.layers import Layers
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.isolation import Isolating, stages_of
from sequoia.methods.strategies.strategy import register_strategy
from sequoia.settings import SettingView

_LARGEST_EMBEDDING, _LARGEST_COSH_ARGUMENT = 6, 50


class Gated(nn.Module):
    """Layers whose every unit has a gate, sigmoid(slope * embedding)."""

    def __init__(self, stages: list[tuple[nn.Linear, nn.Module]]) -> None:
        super().__init__()
        self.linears, self.activations = map(nn.ModuleList, zip(*stages, strict=True))
        self.widths = [linear.out_features for linear, _ in stages]
        #: The present task's. Those of earlier tasks are among their copies.
        self.embedding = nn.Parameter(torch.randn(sum(self.widths)))
        self.slope = nn.Buffer(torch.ones(()))

    def gates(self) -> Tensor:
        return (self.slope * self.embedding).sigmoid()

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        stages = zip(self.linears, self.activations, self.gates().split(self.widths), strict=True)
        for linear, after, gates in stages:
            x = after(linear(x))
            # CReLU has two outputs for each unit.
            x = x * gates.repeat(x.shape[1] // len(gates))
        return x


@register_strategy(name="hat")
class HAT(Isolating):
    """Hard attention to the task: each learns which units it uses, and those are then frozen.

    Serra et al. (2018).
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of HAT."""

        strength: float = option(
            0.75,
            "The weight of the share of the free units that a task uses.",
            at_least=0,
            search=Range(0.01, 10, log=True),
        )
        slope: float = option(
            400.0, "The gates' slope rises to this from its inverse.", at_least=1, at_most=10**6
        )
        anneal: float = option(
            1.0,
            "The share of a task's steps over which the slope rises.",
            above=0,
            at_most=1,
            search=Range(0.1, 1),
        )

    def wrap_layers(self, layers: Layers, role: str, setting: SettingView) -> nn.Module:
        if role != "actor":
            return layers
        self._gated = [Gated(stages_of(layers, self))]
        return self._gated[0]

    def configure(self) -> None:
        learner, (gated,) = self.learner, self._gated
        self.keep_copies(list(gated.linears.parameters()))
        self.strength = self.scalar(self.hparams.strength)
        #: Each unit's largest gate in an earlier task, and the share of a step that a weight takes.
        self.used = nn.Buffer(torch.zeros_like(gated.embedding))
        self.freedom = nn.Buffer(torch.ones_like(learner.weights()))
        self._anneal()

    def penalty(self) -> Tensor:
        free = 1 - self.used
        return self.strength * (self._gated[0].gates() * free).sum() / free.sum().clamp(min=1e-6)

    def edit_gradient(self, gradient: Tensor) -> Tensor:
        gated, parts = self._gated[0], self.learner.split(gradient)
        # The gradient that a slope of 1 would give: a steep gate would leave next to none.
        steep = (gated.slope * gated.embedding).clamp(
            -_LARGEST_COSH_ARGUMENT, _LARGEST_COSH_ARGUMENT
        )
        ratio = (steep.cosh() + 1) / (gated.embedding.cosh() + 1)
        parts[gated.embedding] = parts[gated.embedding] * ratio * self.hparams.slope / gated.slope
        return self.learner.flatten(parts).masked_fill(self.freedom == 0, 0)

    def after_step(self) -> None:
        # The step is scaled, and not its gradient, whose scale Adam would undo.
        self.learner.undo_step(1 - self.freedom)
        self._gated[0].embedding.clamp_(-_LARGEST_EMBEDDING, _LARGEST_EMBEDDING)

    def after_update(self, samples: Samples) -> None:
        self._anneal()

    def begin_task(self) -> None:
        learner = self.learner
        self._anneal()
        if learner.task > 0:
            self.renew(learner.mask_of([self._gated[0].embedding]))
            learner.optimizer.forget()

    def end_task(self) -> None:
        learner, (gated,) = self.learner, self._gated
        gated.slope.fill_(self.hparams.slope)
        self.used.copy_(torch.maximum(self.used, gated.gates()))
        taken, below = dict[Tensor, Tensor](), self.used.new_ones(1)
        linears: Any = gated.linears
        for linear, own in zip(linears, self.used.split(gated.widths), strict=True):
            inputs = below.repeat(linear.in_features // len(below))
            taken |= {linear.weight: torch.minimum(own[:, None], inputs), linear.bias: own}
            below = own
        self.freedom.copy_(1 - learner.flatten(taken))
        super().end_task()

    def _anneal(self) -> None:
        learner, most = self.learner, self.hparams.slope
        progress = min(learner.task_progress / self.hparams.anneal, 1)
        self._gated[0].slope.fill_(1 / most + (most - 1 / most) * progress)
