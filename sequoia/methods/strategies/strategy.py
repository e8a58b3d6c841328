"""The base class of strategies, and the check that their hooks are rightly named."""

import difflib
import inspect
import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sequoia.config.component import Component
from sequoia.core.batches import Batch
from sequoia.core.errors import UsageError
from sequoia.core.seeding import RandomStream
from sequoia.methods.networks.layers import Layers
from sequoia.methods.networks.policy import Samples
from sequoia.methods.registry import Registry
from sequoia.methods.strategies.learner import Learner
from sequoia.settings import Assumptions, SettingView


class Strategy(Component, nn.Module):
    """Changes how a learner learns, through whichever of the hooks it defines.

    `mix`, `penalty`, `edit_gradient` and `after_step` run in each gradient step, under capture. So
    a strategy makes its buffers in `configure`, and from then on updates them in place. Its own
    `nn.Parameter`s are trained by the gradient of the learner's loss and the penalties.
    """

    needs_boundaries: ClassVar[bool] = False
    needs_test_labels: ClassVar[bool] = False
    #: Whether its `select_task` gives all tasks the same tensors, and so is called with no labels.
    selects_without_labels: ClassVar[bool] = False
    #: If it takes old experience, the kinds that it can: `transitions`, `fragments`, `examples`.
    needs_experience: ClassVar[tuple[str, ...]] = ()
    #: Strategies act in rising order: 0 reads the weights, 1 changes them, 2 has the last word.
    order: ClassVar[int] = 0

    #: Both are set before `configure`. The stream is the strategy's own.
    learner: Learner
    random: RandomStream

    def __init__(self, hparams: Any = None, **options: Any) -> None:
        """Take the options as keywords (`options`), as one `hparams`, or both."""
        nn.Module.__init__(self)
        Component.__init__(self, hparams, **options)

    @property
    def restarts_schedules(self) -> bool:
        """Whether the learner's schedules run anew in each announced task."""
        return False

    @property
    def retains(self) -> bool:
        """Whether it guards earlier tasks, which a learner must then test with what it guards."""
        return getattr(self.hparams, "strength", 1) > 0

    def refusal(self, assumptions: Assumptions) -> str | None:
        """Return why it cannot work under these assumptions, if it cannot."""
        if self.needs_boundaries and not assumptions.fits_each_task:
            return f"{self.get_name()} needs tasks that come one after the other, announced."
        if self.needs_test_labels and not assumptions.labels_in_testing:
            return f"{self.get_name()} needs task labels in testing."
        if self.needs_experience == ("examples",) and not assumptions.supervised:
            return f"{self.get_name()} needs a supervised Setting."
        return None

    def wrap_layers(self, layers: Layers, role: str, setting: SettingView) -> nn.Module:
        """Return the module to use in the place of a network's hidden `layers`.

        It is called before `configure`, with the view of the `setting`, for the `role` actor and
        for each critic. Like `layers`, the module takes `(x, labels)`, of shapes [rows,
        layers.input_size] and [rows] or None, and returns [rows, layers.output_size]. Its
        parameters join the learner's weights.
        """
        return layers

    def configure(self) -> None:
        """Make the buffers and parameters for a new run."""

    def remember(self, experience: Batch) -> None:
        """Hear, once, of new rows of `experience`, shaped like `learner.experience`."""

    def mix(self, batch: Any) -> Any:
        """Return the rows of experience to train on. In RL, as many as `batch` has."""
        return batch

    def penalty(self) -> Tensor | None:
        """Return a term to add to the loss."""
        return None

    def edit_gradient(self, gradient: Tensor) -> Tensor:
        """Return the gradient to use for `gradient`, both flat: [weights]. It is then clipped."""
        return gradient

    def after_step(self) -> None:
        """Act after each optimiser step."""

    def after_update(self, samples: Samples) -> None:
        """Hear of `samples`, the observations that the learner has just trained on."""

    def begin_task(self) -> None:
        """Hear that an announced task begins. `learner.task` counts them from 0."""

    def end_task(self) -> None:
        """Hear that an announced task has ended, before it is tested."""

    def select_task(self, task: int) -> Mapping[str, Tensor]:
        """Return the tensors, by their names in `learner.policy`, that `task` is tested with."""
        return {}

    def scalar(self, value: float) -> Tensor:
        """Return a number as a buffer. Runs that differ only in buffers share compiled code."""
        return nn.Buffer(torch.full((), float(value), device=self.learner.device))


STRATEGIES: Registry[Strategy] = Registry(Strategy, "strategy", "sequoia.strategies")
register_strategy = STRATEGIES.register


HOOKS = (
    *("wrap_layers", "configure", "remember", "mix", "penalty", "edit_gradient", "after_step"),
    *("after_update", "begin_task", "end_task", "select_task"),
)
#: What a Method, Avalanche or Lightning calls them.
_OTHER_NAMES = {
    "begin_task": r"(on_)?(task_(switch|start|begin|change)|(start|before|new|switch)_task)"
    r"|before_training_exp",
    "end_task": r"(on_)?(task_(end|finish)|(after|finish)_task)|after_training_exp",
    "penalty": r"penalties|(get|compute)_(penalty|loss)|regulari[sz](er|ation)|before_backward",
    "edit_gradient": r"(modify|edit|project)_grad(ient)?s?|(on_)?after_backward",
    "after_step": r"(on|post)_step|on_step_end",
    "after_update": r"(on|post)_update|on_update_end",
    "configure": r"setup",
}


def defines(strategy: Strategy, hook: str) -> bool:
    return hook in vars(strategy) or getattr(type(strategy), hook) is not getattr(Strategy, hook)


def check_hook_names(strategy: Strategy) -> None:
    """Refuse a method that nothing in its class uses, and whose name is nearly a hook's."""
    kinds = [each for each in type(strategy).__mro__ if not each.__module__.startswith("sequoia.")]
    kinds = [each for each in kinds if each not in nn.Module.__mro__]
    functions = {
        name: inspect.unwrap(each)
        for kind in kinds
        for name, each in vars(kind).items()
        if inspect.isfunction(each)
    }
    used = {name for each in functions.values() for name in _names_in(each.__code__)}
    inherited = {
        name for kind in type(strategy).__mro__ if kind not in kinds for name in vars(kind)
    }
    for name in sorted(functions.keys() - used - inherited):
        if not name.startswith("_") and (hook := _hook_meant_by(name)) and hook not in functions:
            raise UsageError(
                f"The strategy {strategy.get_name()} defines {name}, which no learner calls. "
                f"Did you mean {hook}? If not, begin its name with an underscore."
            )


def _hook_meant_by(name: str) -> str | None:
    known = (hook for hook, pattern in _OTHER_NAMES.items() if re.fullmatch(pattern, name))
    near = difflib.get_close_matches(name.lower().removeprefix("on_"), HOOKS, n=1, cutoff=0.8)
    return next(known, near[0] if near else None)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)
