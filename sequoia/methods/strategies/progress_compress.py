"""Progress and compress."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.networks.layers import Layers
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.importance import fisher_diagonal
from sequoia.methods.strategies.isolation import stages_of
from sequoia.methods.strategies.memory import Consolidating
from sequoia.methods.strategies.strategy import register_strategy
from sequoia.settings import SettingView


class Active(nn.Module):
    """Layers of which each but the first also reads the layer below in a frozen copy."""

    def __init__(self, stages: list[tuple[nn.Linear, nn.Module]]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(nn.Sequential(*each) for each in stages)
        self.frozen = copy.deepcopy(self.stages[:-1]).requires_grad_(False)
        self.laterals = nn.ModuleList(
            nn.Linear(linear.in_features, linear.out_features, bias=False)
            for linear, _ in stages[1:]
        )

    def forward(self, x: Tensor, labels: Tensor | None = None) -> Tensor:
        known, x = x.detach(), self.stages[0](x)
        later: Any = self.stages[1:]
        for depth, (linear, after) in enumerate(later):
            known = self.frozen[depth](known)
            x = after(linear(x) + self.laterals[depth](known))
        return x


@register_strategy(name="progress_compress")
class ProgressCompress(Consolidating):
    """Learns each task in a fresh column, then distils that into a knowledge base, which is tested.

    Schwarz et al. (2018). The base is a second set of the policy's weights, with no lateral ones.
    """

    needs_boundaries = selects_without_labels = follows_boundaries = True
    order = 2

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of ProgressCompress."""

        strength: float = option(
            25.0, "The weight of online EWC.", at_least=0, search=Range(0.01, 1e4, log=True)
        )
        decay: float = option(
            0.99, "The share of the earlier importance that is kept.", at_least=0, at_most=1
        )
        compress: float = option(
            0.5,
            "The share of a task's steps, at its end, in which the base is trained.",
            above=0,
            at_most=1,
            search=Range(0.1, 0.7),
        )
        samples: int = option(1024, "Observations that importance is measured on.", at_least=1)

    def wrap_layers(self, layers: Layers, role: str, setting: SettingView) -> nn.Module:
        if role != "actor":
            return layers
        self._active = [Active(stages_of(layers, self))]
        return self._active[0]

    def configure(self) -> None:
        super().configure()
        learner = self.learner
        self.keep_recent("samples")
        self.strength, self.compressing = self.scalar(self.hparams.strength), self.scalar(0)
        self.in_policy = nn.Buffer(learner.mask_of(learner.policy.parameters()), persistent=False)
        laterals = learner.mask_of(self._active[0].laterals.parameters())
        self.in_base = nn.Buffer(self.in_policy & ~laterals, persistent=False)
        self.base = nn.Parameter(learner.weights() * self.in_base)
        self.anchor = nn.Buffer(self.base.detach().clone())
        self.importance = nn.Buffer(torch.zeros_like(self.anchor))

    def penalty(self) -> Tensor:
        learner, rows = self.learner, self.learner.minibatch
        assert rows is not None
        with torch.no_grad():
            teacher = learner.policy(rows).packed()
        divergence = learner.policy_at(self.base * self.in_base, rows).kl_from(teacher).mean()
        drift = (self.importance * (self.base - self.anchor).square()).sum()
        return self.compressing * (divergence + self.strength / 2 * drift)

    def after_step(self) -> None:
        self.learner.undo_step(self.in_policy * self.compressing)
        # The optimiser's momentum would move the base on.
        self.base.copy_(torch.where(self.compressing > 0, self.base, self.anchor))

    def after_update(self, samples: Samples) -> None:
        super().after_update(samples)
        self.compressing.fill_(self.learner.task_progress >= 1 - self.hparams.compress)

    def begin_task(self) -> None:
        learner, (active,) = self.learner, self._active
        self.compressing.fill_(0)
        base = learner.split(self.base)
        for frozen, own in zip(
            active.frozen.parameters(), active.stages.parameters(), strict=False
        ):
            frozen.copy_(base[own])
        if learner.task > 0:
            fresh = learner.fresh_weights("progress_compress")
            learner.set_weights(torch.where(self.in_policy, fresh, learner.weights()))
            learner.optimizer.forget()

    def consolidate(self, samples: Samples) -> None:
        learner, active = self.learner, self.learner.weights()
        learner.set_weights(self.base * self.in_base)
        fisher = learner.flatten(fisher_diagonal(learner.policy, samples)) * self.in_base
        learner.set_weights(active)
        self.importance.mul_(self.hparams.decay).add_(fisher / fisher.norm().clamp(min=1e-30))
        self.anchor.copy_(self.base)

    def select_task(self, task: int) -> dict[str, Tensor]:
        return self.learner.policy_tensors(self.base.detach() * self.in_base)
