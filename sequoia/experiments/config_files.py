"""Turning names, YAML files and flags into a Setting and a Method."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sequoia.config.component import Component
from sequoia.config.names import fold, resolve_keys, resolve_name
from sequoia.config.options import option_names, read_option
from sequoia.config.yaml_files import is_path, read_config
from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.methods.learner_method import LearnerMethod
from sequoia.methods.registry import METHODS
from sequoia.methods.strategies.strategy import STRATEGIES, Strategy
from sequoia.settings.tree import SETTINGS, AnySetting


@dataclass(frozen=True)
class SettingChoice:
    """A Setting's class, and the options that its file gave."""

    setting_class: type[AnySetting]
    options: dict[str, Any]

    def build(self, overrides: Mapping[str, Any]) -> AnySetting:
        return self.setting_class(**{**self.options, **overrides})


@dataclass(frozen=True)
class MethodChoice:
    """The classes of a Method and its strategies, and the options that a file gave."""

    method_class: type[Method]
    strategy_classes: tuple[type[Strategy], ...] = ()
    #: Under names such as `ppo.lr`.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "+".join(self.hparams_classes)

    @property
    def hparams_classes(self) -> dict[str, type]:
        """Each component's options, under what its flags and its keys in a file begin with."""
        components = (self.method_class, *self.strategy_classes)
        return {fold(each.get_name()): each.HParams for each in components}

    @property
    def option_names(self) -> list[str]:
        """The names of all options, such as `ppo.lr`."""
        classes = self.hparams_classes
        return [f"{prefix}.{name}" for prefix in classes for name in option_names(classes[prefix])]

    def build(self, overrides: Mapping[str, Any]) -> Method:
        options = self.options | resolve_keys(overrides, self.option_names, "option")
        strategies = [_build(each, options) for each in self.strategy_classes]
        return _build(
            self.method_class, options, **{"strategies": strategies} if strategies else {}
        )


def choose_setting(name_or_path: str) -> SettingChoice:
    """Read the value of `--setting`."""
    if not is_path(name_or_path):
        return SettingChoice(SETTINGS[resolve_name(name_or_path, SETTINGS, "Setting")], {})
    name, content = read_config(Path(name_or_path), "setting")
    setting_class = SETTINGS[resolve_name(name, SETTINGS, "Setting")]
    options = resolve_keys(content, option_names(setting_class), f"key in {name_or_path}:")
    benchmark = options.get("benchmark")
    if isinstance(benchmark, str) and is_path(benchmark):
        # So that the two files work together from any folder.
        options["benchmark"] = Path(name_or_path).parent / Path(benchmark).expanduser()
    return SettingChoice(setting_class, options)


def choose_method(name_or_path: str) -> MethodChoice:
    """Read the value of `--method`."""
    if not is_path(name_or_path):
        return _choose_components(name_or_path)
    name, content = read_config(Path(name_or_path), "method")
    choice = _choose_components(name)
    dotted: dict[str, Any] = {}
    for key, value in content.items():
        if fold(key) not in choice.hparams_classes:
            entries = {key: value}
        elif isinstance(value, dict) or value == "":
            entries = {f"{fold(key)}.{inner}": item for inner, item in dict(value).items()}
        else:
            raise UsageError(f"{key} in {name_or_path} must hold options, not {shown(value)}.")
        if twice := entries.keys() & dotted.keys():
            raise UsageError(f"{name_or_path} gives {min(twice)} twice.")
        dotted |= entries
    known = [*choice.hparams_classes, *choice.option_names]
    return replace(choice, options=resolve_keys(dotted, known, f"key in {name_or_path}:"))


def _choose_components(name: str) -> MethodChoice:
    learner, *added = (part.strip() for part in name.split("+"))
    try:
        method_class = METHODS.find(learner)
    except UsageError:
        # Only now, since listing the names reads every installed package's entry points.
        if fold(learner) in set(STRATEGIES.names()) - set(METHODS.names()):
            message = f"{learner} is a strategy, which follows a learner: ppo+{learner}."
            raise UsageError(message) from None
        raise
    choice = MethodChoice(method_class, tuple(map(STRATEGIES.find, added)))
    if added and not issubclass(choice.method_class, LearnerMethod):
        raise UsageError(
            f"The Method {learner} takes no strategies. The learners do, such as ppo and sac."
        )
    if len(choice.hparams_classes) <= len(added):
        raise UsageError(f"{shown(name)} holds one name twice.")
    return choice


def _build(component: type[Component], dotted: Mapping[str, Any], **arguments: Any) -> Any:
    hparams_class, prefix = component.HParams, fold(component.get_name())
    options = {
        name: read_option(hparams_class, name, dotted[label], label)
        for name in option_names(hparams_class)
        if (label := f"{prefix}.{name}") in dotted
    }
    _check_callable(hparams_class, options)
    if option_names(hparams_class):
        arguments["hparams"] = hparams_class(**options)
    _check_callable(component, arguments)
    return component(**arguments)


def _check_callable(built: Any, arguments: Mapping[str, Any]) -> None:
    try:
        inspect.signature(built.__init__).bind(None, **arguments)
    except TypeError as error:
        raise UsageError(f"{built.__qualname__} cannot be built: {error}.") from None
