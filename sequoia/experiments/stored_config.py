"""Comparing a stored configuration with a run's, though releases add options."""

import copy
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.core.options import Options, as_json, read_option
from sequoia.results.results import FORMAT_VERSION
from sequoia.settings.rl.plan import Plan

_NO_DEFAULT = "<no default>"


def check_format(content: Any, path: Path) -> None:
    """Refuse the content of a file that is another program's, or a later release's."""
    if not (isinstance(content, dict) and "format_version" in content):
        raise UsageError(f"{path} was not written by Sequoia. Choose another output.")
    if content["format_version"] != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format_version {shown(content['format_version'])}, and this version of "
            f"Sequoia reads {FORMAT_VERSION}. Upgrade Sequoia."
        )
    if not isinstance(content.get("config"), dict):
        raise UsageError(f"{path} was not written by Sequoia. Choose another output.")


def first_difference(stored: dict[str, Any], plan: Plan, method: Method) -> str | None:
    """Describe where two runs differ. An option that `stored` lacks counts as at its default."""
    stored, wanted = copy.deepcopy(stored), plan.config
    owners: list[tuple[Any, tuple[str, ...]]] = [(plan.setting, ("setting",))]
    for index, component in enumerate(method.components()):
        keys: tuple[str, ...] = ("strategies", component.get_name()) if index else ("options",)
        owners.append((getattr(component, "hparams", None), ("method", *keys)))
    for options, keys in owners:
        there, here = _under(stored, keys), _under(wanted, keys)
        if there is not None and here is not None and dataclasses.is_dataclass(options):
            for name, default in defaults_of(type(options)).items():
                # A default that means "unset" may be stored as what it was resolved to.
                is_default = as_json(getattr(options, name)) == default
                there.setdefault(name, here[name] if is_default else default)
    return next(_differences(stored, wanted, "config"), None)


def defaults_of(options_class: Any) -> dict[str, Any]:
    """Return each option's default, as a configuration would hold it."""
    defaults = {}
    for each in dataclasses.fields(options_class):
        if each.init:
            makes = each.default_factory
            default = each.default if makes is dataclasses.MISSING else makes()
            if default is dataclasses.MISSING:
                default = _NO_DEFAULT
            elif issubclass(options_class, Options):
                default = read_option(options_class, each.name, default)
            defaults[each.name] = as_json(default)
    return defaults


def _under(config: Any, keys: tuple[str, ...]) -> dict[str, Any] | None:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else None


def _differences(stored: Any, wanted: Any, name: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict):
        for key in {**wanted, **stored}:
            yield from _differences(stored.get(key), wanted.get(key), f"{name}.{key}")
    elif stored != wanted:
        yield f"{name.removeprefix('config.')} is {shown(stored)} there and {shown(wanted)} here"
