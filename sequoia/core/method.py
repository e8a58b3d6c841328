"""The base class of Methods."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Self

from sequoia.core.errors import UsageError
from sequoia.core.names import resolve_keys
from sequoia.core.options import Options, as_json, option_names

if TYPE_CHECKING:
    from gymnasium import Space

    from sequoia.core.objects import Observations
    from sequoia.envs import GymDataLoader
    from sequoia.settings import SettingView


class Method(ABC):
    """An answer to a Setting, and so to all of that Setting's descendants.

    Subclass it as `class Mine(Method, target_setting=IncrementalRLSetting)`, and write `fit` and
    `get_actions`. The fields of a nested `HParams` dataclass become keywords and flags.
    """

    HParams: ClassVar[type[Any]] = Options
    target_setting: ClassVar[type | None] = None
    #: The batch size of a Setting that leaves its own unset.
    preferred_batch_size: int = 1
    #: The classes of Gymnasium space that the Method can handle; None stands for any.
    supported_observation_spaces: ClassVar[tuple[type, ...] | None] = None
    supported_action_spaces: ClassVar[tuple[type, ...] | None] = None
    _other_arguments: dict[str, Any]

    def __init_subclass__(cls, target_setting: type | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if target_setting is not None:
            cls.target_setting = target_setting
        hparams = cls.HParams
        declared = vars(hparams).get("__annotations__") and "__dataclass_fields__" not in vars(
            hparams
        )
        if declared or not dataclasses.is_dataclass(hparams):
            raise UsageError(f"{cls.__name__}.HParams needs the decorator @dataclass(frozen=True).")

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Kept so that a run folder can tell two instances of one class apart.
        method = super().__new__(cls)
        options = {"hparams", *option_names(cls.HParams)}
        others = {str(i): each for i, each in enumerate(args) if not isinstance(each, cls.HParams)}
        others |= {name: each for name, each in kwargs.items() if name not in options}
        vars(method)["_other_arguments"] = {name: as_json(each) for name, each in others.items()}
        return method

    def __init__(self, hparams: Any = None, **options: Any) -> None:
        options = resolve_keys(options, option_names(self.HParams), "option")
        self.hparams: Any = (
            self.HParams(**options) if hparams is None else dataclasses.replace(hparams, **options)
        )

    @classmethod
    def get_name(cls) -> str:
        """Return the name that this very class was registered under, or else its class name."""
        return vars(cls).get("_registered_name", cls.__name__)

    @classmethod
    def is_applicable(cls, setting: object) -> bool:
        """Tell whether a Setting, or a class of them, is the target or descends from it."""
        setting_class = setting if isinstance(setting, type) else type(setting)
        return cls.target_setting is None or issubclass(setting_class, cls.target_setting)

    def configure(self, setting: SettingView) -> None:  # noqa: B027
        """Prepare for a run. Raise `UsageError` to refuse it."""

    def on_task_switch(self, task_id: int | None) -> None:  # noqa: B027
        """Hear of the task that the next `fit` trains on; None where the label is hidden."""

    @abstractmethod
    def fit(self, train_env: GymDataLoader, valid_env: GymDataLoader) -> None:
        """Train, for at most `train_env.steps_left` steps."""

    @abstractmethod
    def get_actions(self, observations: Observations, action_space: Space) -> Any:
        """Return an action for each row of a test batch, as an array, a tensor or `Actions`."""
