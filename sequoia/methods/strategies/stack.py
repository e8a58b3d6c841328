"""A learner's strategies, driven as one."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from sequoia.core.batches import Batch, Observations
from sequoia.core.errors import UsageError, shown
from sequoia.core.seeding import RandomStream, derive_seed
from sequoia.methods.networks.model import Model
from sequoia.methods.networks.policy import Minibatch, Samples
from sequoia.methods.networks.users_network import training_mode
from sequoia.methods.ops.dormancy import dormant_units
from sequoia.methods.optimizers import Optimizer, flat, gradient_of, trained
from sequoia.methods.strategies.learner import Learner
from sequoia.methods.strategies.selection import Read, SelectedTensors
from sequoia.methods.strategies.strategy import Strategy, check_hook_names, defines
from sequoia.methods.terms import LoggedTerms
from sequoia.settings import SettingView

# In fewer rows, a healthy unit too may happen not to vary.
_FEWEST_ROWS_FOR_DORMANCY = 16


class StrategyStack(nn.Module):
    """Calls each hook of each strategy. With no strategy, it is the plain learner."""

    def __init__(self, strategies: Sequence[Strategy], setting: SettingView) -> None:
        super().__init__()
        for strategy in strategies:
            check_hook_names(strategy)
        self._setting = setting
        self._ordered = tuple(sorted(strategies, key=lambda strategy: strategy.order))
        self.members = nn.ModuleList(self._ordered)
        self._has_tasks = setting.assumptions.fits_each_task
        self._selecting = [each for each in self._ordered if defines(each, "select_task")]
        self._acts_after_steps = any(defines(each, "after_step") for each in self._ordered)
        self._wrapping = [each for each in self._ordered if defines(each, "wrap_layers")]
        # For fresh networks, which must not take the place of those that a strategy holds on to.
        self._untouched = list(map(_copy_of, self._wrapping))
        self._selected: SelectedTensors | None = None
        self.is_in_test = False
        self.terms = LoggedTerms()
        #: The optimiser's own count starts again with a reset. NaN stands for unknown.
        self.gradient_steps = nn.Buffer(torch.zeros((), dtype=torch.float64))
        #: Of the strategies' own parameters, which are no part of the learner's weights.
        self.optimizer: Optimizer | None = None

    def wrap_layers(self, model: Model, *, is_a_copy: bool = False) -> Model:
        """Let the strategies change a newly built model."""
        for owner, name, role in model.hidden_stacks() if self._wrapping else ():
            for strategy in map(_copy_of, self._untouched) if is_a_copy else self._wrapping:
                setattr(owner, name, _wrapped(getattr(owner, name), strategy, role, self._setting))
        return model

    def configure(self, learner: Learner, make_optimizer: Callable[..., Optimizer]) -> None:
        self.learner, learner.log = learner, self.terms.add
        for strategy in self._ordered:
            seed = derive_seed(learner.setting.seed, f"strategy/{strategy.get_name()}")
            strategy.learner, strategy.random = learner, RandomStream(seed, learner.device)
            with torch.no_grad():
                strategy.configure()
        self.restarts_schedules = any(each.restarts_schedules for each in self._ordered)
        self.to(learner.device)
        if own := self._own_parameters():
            options = replace(learner.optimizer.options, weight_decay=None)
            options = (
                replace(options, weight_decay=0.0) if options.optimizer == "adamw" else options
            )
            self.optimizer = make_optimizer([own], options)
        self._link()

    def __len__(self) -> int:
        return len(self._ordered)

    @torch.no_grad()
    def remember(self, experience: Batch) -> None:
        for strategy in self._ordered:
            strategy.remember(experience)

    def mix(self, batch: Any) -> Any:
        for strategy in self._ordered:
            batch = strategy.mix(batch)
        return batch

    def descend(
        self,
        loss: Tensor,
        rates: Sequence[Tensor],
        minibatch: Minibatch,
        policy_loss: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """Take one optimiser step. Return `grad_norm`, and with any strategy the `penalty`."""
        learner, own = self.learner, self.optimizer
        self.gradient_steps.add_(1)
        if not self._ordered:
            return {"grad_norm": learner.optimizer.step(loss, *rates)}
        learner.minibatch, learner.loss = minibatch, loss
        learner.policy_loss = (loss if policy_loss is None else policy_loss).detach()
        try:
            with training_mode(False):
                penalties = (strategy.penalty() for strategy in self._ordered)
                penalty = sum((each for each in penalties if each is not None), loss.new_zeros(()))
                weights = learner.optimizer.weights
                parts = gradient_of(loss + penalty, weights + (own.weights if own else ()))
                with torch.no_grad():
                    gradient = flat(parts[: len(weights)])
                    for strategy in self._ordered:
                        gradient = strategy.edit_gradient(gradient)
                    if self._acts_after_steps:
                        learner.weights_before_step = learner.weights()
                        learner.lr = learner.optimizer.rate_of_each(rates)
                    learner.step_gradient, grad_norm = learner.optimizer.clip(gradient)
                    learner.optimizer.move(learner.step_gradient, rates)
                    if own is not None:
                        own.descend(flat(parts[len(weights) :]), rates[0])
                    for strategy in self._ordered:
                        strategy.after_step()
        finally:
            learner.minibatch = learner.loss = None
            for name in ("policy_loss", "lr", "step_gradient", "weights_before_step"):
                vars(learner).pop(name, None)
        return {"grad_norm": grad_norm, "penalty": penalty.detach()}

    @torch.no_grad()
    def after_update(self, samples: Samples) -> None:
        samples = self.learner.policy.completed(samples)
        self.learner.steps += samples.batch_size
        self.learner.task_steps += samples.batch_size
        for strategy in self._ordered:
            strategy.after_update(samples)
        if self._ordered:
            self._link()

    @torch.no_grad()
    def begin_task(self) -> None:
        self.learner.task_steps = 0
        for strategy in self._ordered if self._has_tasks else ():
            strategy.begin_task()
        self._link()

    @torch.no_grad()
    def end_task(self) -> None:
        if self._has_tasks:
            for strategy in self._ordered:
                strategy.end_task()
            self.learner.task += 1
        self._link()

    def as_tested(self, samples: Samples, read: Read) -> Tensor:
        """Return `read(policy, rows)` for all rows, each with the policy that tests its task."""
        outputs = read(self.learner.policy, samples)
        if (labels := self._labels_to_select_by(samples.labels, samples.batch_size)) is None:
            return outputs
        selected = self._selected if self.is_in_test else None
        if selected is None:
            selected = SelectedTensors(self.learner.policy, labels)
            selected.update(self._select_task)
        return selected.overwrite(outputs, samples, read)

    @contextmanager
    def in_test(self, first: Observations) -> Iterator[None]:
        """Select each task's tensors once for a whole test, whose steps can then be captured."""
        if (labels := self._labels_to_select_by(first.task_labels, first.batch_size)) is not None:
            if self._selected is None or not self._selected.is_for(labels):
                self._selected = SelectedTensors(self.learner.policy, labels, keeps=True)
            self._selected.update(self._select_task)
        self.is_in_test = True
        try:
            yield
        finally:
            self.is_in_test = False

    @torch.no_grad()
    def dormant_share(self, samples: Samples) -> float | None:
        """Return the share of the policy's hidden units that are dormant on a batch."""
        if samples.batch_size < _FEWEST_ROWS_FOR_DORMANCY:
            return None
        layers = self.learner.hidden_layers(samples, of_policy=True)
        dormant = [
            dormant_units(each.activations, units=each.linear.out_features) for each in layers
        ]
        return torch.cat(dormant).double().mean().item() if dormant else None

    def get_extra_state(self) -> list[Any]:
        clocks = [self.learner.task, self.learner.steps, self.learner.task_steps]
        return [*clocks, self.terms.saved()] if self.terms.names else clocks

    def set_extra_state(self, state: list[Any]) -> None:
        self.learner.task, self.learner.steps, self.learner.task_steps, *terms = state
        for saved in terms:
            self.terms.load(saved)

    def _own_parameters(self) -> list[nn.Parameter]:
        """List the strategies' parameters that nothing else trains."""
        taken = set(self.learner.optimizer.weights)
        for module in self.members.modules():
            for each in [module, *vars(module).values()]:
                if isinstance(each, torch.optim.Optimizer):
                    taken |= {weight for group in each.param_groups for weight in group["params"]}
                elif isinstance(each, Optimizer):
                    taken |= set(each.weights)
        return [each for each in trained(self.members.parameters()) if each not in taken]

    def _link(self) -> None:
        """Follow a hook that has replaced a weight's `data`."""
        for optimizer in filter(None, (self.learner.optimizer, self.optimizer)):
            optimizer.link()

    def _labels_to_select_by(self, labels: Tensor | None, rows: int) -> Tensor | None:
        alike = [each.selects_without_labels for each in self._selecting]
        if any(alike) and (labels is None or all(alike)):
            return torch.zeros(rows, dtype=torch.int64, device=self.learner.device)
        return labels if alike else None

    def _select_task(self, task: int) -> dict[str, Tensor]:
        selected = [strategy.select_task(task) for strategy in self._selecting]
        return {name: each for part in selected for name, each in part.items()}


def _copy_of(strategy: Strategy) -> Strategy:
    # An instance that has run before still has that run's learner.
    earlier = {id(vars(strategy).get("learner")): None}
    return copy.deepcopy(strategy, earlier)


def _wrapped(layers: Any, strategy: Strategy, role: str, setting: SettingView) -> nn.Module:
    wrapped: Any = strategy.wrap_layers(layers, role, setting)
    labels = torch.zeros(2, dtype=torch.int64)
    with torch.no_grad():
        is_module = isinstance(wrapped, nn.Module)
        made = wrapped(torch.zeros(2, layers.input_size), labels) if is_module else wrapped
    if getattr(made, "shape", None) != (2, layers.output_size):
        raise UsageError(
            f"{strategy.get_name()}.wrap_layers must return a module that maps (x, labels) to "
            f"[rows, {layers.output_size}] for the {role}, as the layers do. For 2 rows it gave "
            f"{shown(getattr(made, 'shape', made))}."
        )
    # So that the next strategy can wrap it in turn.
    wrapped.input_size, wrapped.output_size = layers.input_size, layers.output_size
    return wrapped
