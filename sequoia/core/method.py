"""The base class of Methods."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from sequoia.config.component import Component

if TYPE_CHECKING:
    from gymnasium import Space
    from torch import Tensor

    from sequoia.core.batches import Observations
    from sequoia.envs import GymDataLoader
    from sequoia.settings import SettingView

Answer = TypeVar("Answer")


class _OfClassOrInstance(Generic[Answer]):
    """Like a classmethod, but called on an instance it gets that instance."""

    def __init__(self, function: Callable[..., Answer]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> Callable[..., Answer]:
        return functools.partial(self._function, owner if instance is None else instance)


class Method(Component, ABC):
    """An answer to a Setting, and so to all of that Setting's descendants.

    Subclass it as `class Mine(Method, target_setting=IncrementalRLSetting)`, and write `fit` and
    `get_actions`. The fields of a nested `HParams` dataclass become keywords and flags.
    """

    target_setting: ClassVar[type | None] = None
    #: The batch size of a Setting that leaves its own unset.
    preferred_batch_size: int = 1
    #: Whether a `fit` may be resumed only from where it calls the view's `checkpoint()`.
    marks_checkpoints: bool = False
    #: Whether `get_actions` keeps the rules of capture, so that tests may replay it. A subclass
    #: that overrides `get_actions` must say so again.
    captures_get_actions: bool = False
    #: Whether its runs gain from training in a group, as one batched computation.
    _trains_together: ClassVar[bool] = False
    #: The classes of Gymnasium space that the Method can handle; None stands for any.
    supported_observation_spaces: ClassVar[tuple[type, ...] | None] = None
    supported_action_spaces: ClassVar[tuple[type, ...] | None] = None

    def __init_subclass__(cls, target_setting: type | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if target_setting is not None:
            cls.target_setting = target_setting

    @_OfClassOrInstance
    def is_applicable(self: Any, setting: object) -> bool:
        """Tell whether `setting`, an instance or a class, is the target or descends from it.

        On an instance of the Method, its options and strategies have a say too.
        """
        setting_class = setting if isinstance(setting, type) else type(setting)
        if self.target_setting is not None and not issubclass(setting_class, self.target_setting):
            return False
        return isinstance(self, type) or self.refusal(setting_class) is None

    def refusal(self, setting: Any) -> str | None:
        """Return why this instance cannot run on a class of Setting that its class applies to."""
        return None

    def components(self) -> list[Component]:
        """List the parts that have options of their own: the Method, then any strategies."""
        return [self]

    def full_name(self) -> str:
        """Return the name on the command line, such as `ppo+ewc`."""
        return "+".join(each.get_name() for each in self.components())

    def _update_rate(self, action_space: Space) -> float:
        """Return the gradient steps for each transition, if many. `auto` then compiles sooner."""
        return 0.0

    def _can_capture_tests(self) -> bool:
        """Tell whether `captures_get_actions` was said of the `get_actions` that is in force."""
        for owner in (self, *type(self).__mro__):
            if "captures_get_actions" in vars(owner):
                return self.captures_get_actions
            if "get_actions" in vars(owner):
                break
        return False

    @contextmanager
    def _in_test(self, first: Observations, action_space: Space, steps: int) -> Iterator[None]:
        """Do on the host what a captured `get_actions` cannot, around a test of at most `steps`.

        The rows and their labels stay those of `first`.
        """
        yield

    def configure(self, setting: SettingView) -> None:
        """Prepare for a run, from what `setting` lets it know. Raise `UsageError` to refuse it."""

    def on_task_switch(self, task_id: int | None) -> None:
        """Hear of the task that the next `fit` trains on. `task_id` is None where it is hidden."""

    @abstractmethod
    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        """Train, for at most `train_env.steps_left` steps. `valid_env` has a budget of its own."""

    @abstractmethod
    def get_actions(self, observations: Observations, action_space: Space) -> Any:
        """Return an action for each row of `observations`, as an array, a tensor or `Actions`.

        `action_space` is that of the whole test batch: its first dimension is the rows.
        """

    def dormant_share(self, observations: Observations) -> float | None:
        """Return the share of the policy's hidden units that hardly vary over `observations`.

        None stands for unknown.
        """
        return None

    def trained_parameters(self) -> list[Tensor]:
        """Return the weights that it trains, for the cost `parameters` and for diagnostics.

        By default these are the unfrozen ones of the modules among its attributes, and of those in
        its lists and dicts.
        """
        from torch import nn

        held: list[Any] = [self]
        for each in vars(self).values():
            each = list(each.values()) if isinstance(each, dict) else each
            held += each if isinstance(each, list | tuple) else [each]
        weights = [each for each in held if isinstance(each, nn.Parameter)]
        weights += [w for each in held if isinstance(each, nn.Module) for w in each.parameters()]
        return [each for each in dict.fromkeys(weights) if each.requires_grad]

    def gradient_steps_taken(self) -> int | None:
        """Return the optimiser steps so far, for the cost `gradient_steps`. None is unknown."""
        return None
