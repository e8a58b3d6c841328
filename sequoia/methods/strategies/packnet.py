"""PackNet."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sequoia.config.options import Options, Range, option
from sequoia.methods.networks.policy import Samples
from sequoia.methods.strategies.isolation import Isolating
from sequoia.methods.strategies.strategy import register_strategy

_FREE = torch.iinfo(torch.int16).max


@register_strategy(name="packnet")
class PackNet(Isolating):
    """Gives each task its own share of the policy's weights, which no later task changes.

    Mallya and Lazebnik (2018). What is too small to share out (the biases, the action head and the
    observation normaliser) is kept whole for each task.
    """

    @dataclass(frozen=True, kw_only=True)
    class HParams(Options):
        """The options of PackNet."""

        keep: float | None = option(
            None,
            "The share of the free weights that a task keeps. Unset: the same number for each.",
            above=0,
            at_most=1,
        )
        retrain: float = option(
            0.5,
            "The share of a task's steps that come after pruning.",
            at_least=0,
            at_most=1,
            search=Range(0.1, 0.9),
        )

    def configure(self) -> None:
        learner = self.learner
        encoder = learner.policy.encoder.named_parameters(prefix="encoder")
        self._packed = {
            name: weight for name, weight in encoder if weight.ndim > 1 and weight.requires_grad
        }
        self.packable = nn.Buffer(learner.mask_of(self._packed.values()), persistent=False)
        self.owners = nn.Buffer(torch.full_like(self.packable, _FREE, dtype=torch.int16))
        #: The weights that must not move, and the values that they must keep.
        self.held = nn.Buffer(torch.zeros_like(self.packable))
        self.values = nn.Buffer(torch.zeros_like(learner.weights()))
        self.has_pruned = nn.Buffer(torch.zeros((), dtype=torch.bool))
        self.keep_copies(self._packed.values())

    def edit_gradient(self, gradient: Tensor) -> Tensor:
        return gradient.masked_fill(self.held, 0)

    def after_step(self) -> None:
        # Adam's momentum moves a weight whose gradient is zero, and so may another strategy.
        self.learner.set_weights(torch.where(self.held, self.values, self.learner.weights()))

    def after_update(self, samples: Samples) -> None:
        learner = self.learner
        trained, budget = (
            each - learner.idle_steps for each in (learner.task_steps, learner.task_budget)
        )
        if trained >= (1 - self.hparams.retrain) * budget:
            self._prune()
        self.after_step()

    def begin_task(self) -> None:
        learner = self.learner
        self.has_pruned.fill_(False)
        self.held.copy_(self.owners != _FREE)
        if learner.task > 0:
            self.renew(self.packable)
            self.after_step()

    def end_task(self) -> None:
        self._prune()
        self.after_step()
        own = self.owners == self.learner.task
        self.values.copy_(torch.where(own, self.learner.weights(), self.values))
        self.held.logical_or_(own)
        super().end_task()

    def select_task(self, task: int) -> dict[str, Tensor]:
        if (visit := self.last_visit(task)) is None:
            return {}
        parts = self.learner.split(torch.where(self.owners <= visit, self.values, 0))
        own = {name: parts[weight] for name, weight in self._packed.items()}
        return super().select_task(task) | own

    def _prune(self) -> None:
        """Give this task the largest of each layer's free weights, and hold the rest at zero."""
        if self.has_pruned:
            return
        learner = self.learner
        tasks_left = len(learner.setting.fit_steps) - learner.task
        keep = self.hparams.keep if self.hparams.keep and tasks_left > 1 else 1 / tasks_left
        owners = learner.split(self.owners)
        for weight in self._packed.values():
            layer = owners[weight].view(-1)
            (free,) = (layer == _FREE).nonzero(as_tuple=True)
            order = weight.flatten()[free].abs().argsort(descending=True, stable=True)
            layer[free[order[: round(keep * len(free))]]] = learner.task
        self.held.logical_or_(self.packable & (self.owners == _FREE))
        self.has_pruned.fill_(True)
