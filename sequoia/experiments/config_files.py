"""Turning names, YAML files and flags into a Setting and a Method."""

import codecs
import difflib
import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.core.names import fold, resolve_keys, resolve_name
from sequoia.core.options import option_names, read_option
from sequoia.core.yaml_text import MOST_CHARACTERS, read_yaml
from sequoia.methods.registry import find_method
from sequoia.settings import RLSetting
from sequoia.settings.rl.tree import SETTINGS

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class SettingChoice:
    """A Setting's class, and the options that its file gave."""

    setting_class: type[RLSetting]
    options: dict[str, Any]

    def build(self, overrides: Mapping[str, Any]) -> RLSetting:
        return self.setting_class(**{**self.options, **overrides})


@dataclass(frozen=True)
class MethodChoice:
    """A Method's class, and the options that its file gave."""

    method_class: type[Method]
    options: dict[str, Any]

    @property
    def prefix(self) -> str:
        """What the Method's flags, and its keys in a file, begin with."""
        return fold(self.method_class.get_name())

    def build(self, overrides: Mapping[str, Any]) -> Method:
        hparams_class = self.method_class.HParams
        options = {
            name: read_option(hparams_class, name, value, f"{self.prefix}.{name}")
            for name, value in {**self.options, **overrides}.items()
        }
        arguments = {"hparams": options} if option_names(hparams_class) else {}
        for function, given in ((self.method_class, arguments), (hparams_class, options)):
            try:
                inspect.signature(function).bind(**given)
            except TypeError as error:
                raise UsageError(f"{function.__qualname__} cannot be built: {error}.") from None
        return (
            self.method_class(hparams=hparams_class(**options))
            if arguments
            else self.method_class()
        )


def choose_setting(name_or_path: str) -> SettingChoice:
    """Read the value of `--setting`."""
    if not _is_path(name_or_path):
        return SettingChoice(SETTINGS[resolve_name(name_or_path, SETTINGS, "Setting")], {})
    name, content = _read_config(Path(name_or_path), "setting")
    setting_class = SETTINGS[resolve_name(name, SETTINGS, "Setting")]
    options = resolve_keys(content, option_names(setting_class), f"key in {name_or_path}:")
    return SettingChoice(setting_class, options)


def choose_method(name_or_path: str) -> MethodChoice:
    """Read the value of `--method`."""
    if not _is_path(name_or_path):
        return MethodChoice(find_method(name_or_path), {})
    name, content = _read_config(Path(name_or_path), "method")
    choice = MethodChoice(find_method(name), {})
    dotted: dict[str, Any] = {}
    for key, value in content.items():
        if fold(key) != choice.prefix:
            entries = {key: value}
        elif isinstance(value, dict) or value == "":
            entries = {f"{choice.prefix}.{inner}": item for inner, item in dict(value).items()}
        else:
            raise UsageError(f"{key} in {name_or_path} must hold options, not {shown(value)}.")
        if twice := entries.keys() & dotted.keys():
            raise UsageError(f"{name_or_path} gives {min(twice)} twice.")
        dotted |= entries
    known = {f"{choice.prefix}.{each}": each for each in option_names(choice.method_class.HParams)}
    given = resolve_keys(dotted, [choice.prefix, *known], f"key in {name_or_path}:")
    return MethodChoice(choice.method_class, {known[key]: value for key, value in given.items()})


def _is_path(value: str) -> bool:
    return value.lower().endswith(_SUFFIXES) or ("/" in value and ":" not in value)


def _read_config(path: Path, kind: str) -> tuple[str, dict[str, Any]]:
    """Return the value of the key `kind`, and the file's other entries."""
    content = read_yaml(_read_text(path), str(path))
    if not isinstance(content, dict):
        found = "nothing" if content is None else shown(content)
        raise UsageError(f"{path} must hold `key: value` lines, and holds {found}.")
    names = [content.pop(key) for key in list(content) if fold(key) == kind]
    if len(names) != 1 or not isinstance(names[0], str):
        near = difflib.get_close_matches(kind, [key[:100] for key in content], n=1)
        hint = f" Is {near[0]!r} meant to be it?" if near else ""
        raise UsageError(f"{path} must name its {kind} once, in a line `{kind}: NAME`.{hint}")
    return names[0].strip(), content


def _read_text(path: Path) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            # Enough to be over the limit in any encoding, without reading a huge file whole.
            data = file.read(4 * MOST_CHARACTERS + 8)
    except OSError as error:
        near = difflib.get_close_matches(str(path), map(str, path.parent.glob("*.y*ml")), n=1)
        hint = f" Did you mean {near[0]}?" if near and not path.exists() else ""
        raise UsageError(f"{path} cannot be read: {error.strerror}.{hint}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        # Names and numbers are ASCII, so a wrong guess of code page can only garble a comment.
        return data.decode("cp1252", errors="replace")
