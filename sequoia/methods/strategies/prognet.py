"""Progressive networks."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.core.memory import require_memory
from sequoia.methods.networks.layers import Layers, orthogonal
from sequoia.methods.strategies.isolation import Isolating, stages_of
from sequoia.methods.strategies.strategy import register_strategy
from sequoia.settings import SettingView

# A weight, its gradient, the optimiser's two moments, and the copies made in a step.
_BYTES_FOR_A_WEIGHT = 32


class Column(nn.Module):
    """One task's layers. Each but the first also reads the layer below in the earlier columns."""

    def __init__(
        self, stages: list[tuple[nn.Linear, nn.Module]], earlier: int, gain: float
    ) -> None:
        super().__init__()
        linears, activations = zip(*(copy.deepcopy(stages) if earlier else stages), strict=True)
        self.linears = nn.ModuleList(map(orthogonal, linears) if earlier else linears)
        self.activations = nn.ModuleList(activations)
        self.laterals = nn.ModuleList(
            nn.Linear(earlier * each.in_features, each.out_features, bias=False)
            for each in (linears[1:] if earlier else ())
        )
        for each in self.laterals.parameters():
            each.detach().mul_(gain)

    def forward(self, x: Tensor, earlier: list[list[Tensor]]) -> list[Tensor]:
        outputs = []
        for depth, (linear, after) in enumerate(zip(self.linears, self.activations, strict=True)):
            x = linear(x)
            if depth and earlier:
                below = torch.cat([column[depth - 1].detach() for column in earlier], 1)
                x = x + self.laterals[depth - 1](below)
            outputs.append(x := after(x))
        return outputs


class Columns(nn.Module):
    """All columns are there from the start, so that one capture serves every task."""

    def __init__(self, columns: list[Column]) -> None:
        super().__init__()
        self.columns = nn.ModuleList(columns)
        self.active = nn.Buffer(torch.arange(len(columns)) == 0)

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        outputs: list[list[Tensor]] = []
        for column in self.columns:
            outputs.append(column(x, outputs))
        tops = torch.stack([each[-1] for each in outputs])
        return torch.where(self.active[:, None, None], tops, 0).sum(0)


@register_strategy(name="prognet")
class ProgressiveNetwork(Isolating):
    """Gives each task a new column of the policy's layers, which reads the frozen earlier ones.

    Rusu et al. (2016).
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of ProgressiveNetwork."""

        lateral_gain: float = option(
            1.0,
            "The size of the first lateral weights, as a multiple of torch's usual one.",
            at_least=0,
            search=Range(0.01, 30, log=True),
        )

    def wrap_layers(self, layers: Layers, role: str, setting: SettingView) -> nn.Module:
        if role != "actor":
            return layers
        stages, count = stages_of(layers, self), len(setting.fit_steps)
        sizes = [linear.weight.numel() for linear, _ in stages]
        each = _BYTES_FOR_A_WEIGHT * (sum(sizes) + sum(sizes[1:]) * (count - 1) // 2)
        require_memory("prognet's number of tasks", count, each, setting.device)
        self._columns = [
            Columns([Column(stages, n, self.hparams.lateral_gain) for n in range(count)])
        ]
        return self._columns[0]

    def configure(self) -> None:
        self.keep_copies(list(self._columns[0].parameters()))
        self.held = nn.Buffer(self.learner.mask_of([]))

    def edit_gradient(self, gradient: Tensor) -> Tensor:
        return gradient.masked_fill(self.held, 0)

    def after_step(self) -> None:
        self.learner.undo_step(self.held)

    def begin_task(self) -> None:
        learner, (wrapped,) = self.learner, self._columns
        wrapped.active.copy_(torch.arange(len(wrapped.active)) == learner.task)
        own = learner.mask_of(wrapped.columns[learner.task].parameters())
        self.held.copy_(learner.mask_of(wrapped.parameters()) & ~own)
        if learner.task > 0:
            self.renew(own)
            learner.optimizer.forget()
