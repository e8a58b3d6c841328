"""The `list` and `info` commands."""

import dataclasses
import inspect
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from sequoia.cli import flags
from sequoia.core.errors import UsageError
from sequoia.core.method import Method
from sequoia.core.names import fold, resolve_name
from sequoia.envs.native import NATIVE_ENVS, Dynamics
from sequoia.methods.registry import METHODS
from sequoia.settings import RLSetting
from sequoia.settings.rl.tree import SETTINGS


def list_all() -> None:
    """Print every Setting, Method and environment."""
    _print_table(["Setting", ""], ([name, _headline(each)] for name, each in SETTINGS.items()))
    _print_table(["Method", ""], ([name, _method_headline(name)] for name in METHODS.names()))
    _print_table(
        ["Environment", "Actions", "Episode limit"],
        (
            [name, str(each.action_space()), str(each.max_episode_steps)]
            for name, each in NATIVE_ENVS.items()
        ),
    )


def describe(name: str) -> None:
    """Print what there is to know of one Setting, Method or environment."""
    if ":" not in name:
        name = resolve_name(name, [*SETTINGS, *METHODS.names(), *NATIVE_ENVS], "name")
    if name in SETTINGS:
        _describe_setting(SETTINGS[name])
    elif name in NATIVE_ENVS:
        _describe_environment(name, NATIVE_ENVS[name])
    else:
        _describe_method(METHODS.find(name))


def _describe_setting(setting: type[RLSetting]) -> None:
    methods = [name for name in METHODS.names() if _applies(name, setting)]
    print(f"{setting.name} ({setting.__name__})\n{_headline(setting)}\n")
    print(f"Parents: {', '.join(parent.__name__ for parent in setting.__bases__)}")
    print(f"Calls of fit: {'one a task' if setting.assumptions.fits_each_task else 'one'}")
    print(f"Methods: {', '.join(methods)}")
    _print_options(setting, "")


def _describe_method(method: type[Method]) -> None:
    settings = [name for name, setting in SETTINGS.items() if method.is_applicable(setting)]
    print(f"{method.get_name()} ({method.__name__})\n{_headline(method)}\n")
    print(f"Settings: {', '.join(settings)}")
    print(f"Preferred batch size: {method.preferred_batch_size}")
    _print_options(method.HParams, f"{fold(method.get_name())}.")


def _describe_environment(name: str, dynamics: Dynamics) -> None:
    print(f"{name}\n{_headline(type(dynamics))}\n")
    print(f"Observations: shape {dynamics.observation_space().shape}")
    print(f"Actions: {dynamics.action_space()}\nEpisode limit: {dynamics.max_episode_steps}")
    _print_table(
        ["Task attribute", "Default", "Sampled from"],
        (
            [key, str(each.default), " to ".join(map(str, each.sampled or ["not sampled"]))]
            for key, each in dynamics.attributes.items()
        ),
    )


def _print_options(options: type, prefix: str) -> None:
    if fields := [each for each in dataclasses.fields(options) if each.init]:
        _print_table(["Flag", ""], ([f"--{prefix}{f.name}", flags.describe(f)] for f in fields))


def _headline(described: type) -> str:
    return inspect.cleandoc(described.__doc__ or "").partition("\n")[0]


def _method_headline(name: str) -> str:
    # One broken package must not hide the other Methods.
    try:
        return _headline(METHODS.find(name))
    except UsageError as error:
        return str(error)


def _applies(name: str, setting: type[RLSetting]) -> bool:
    try:
        return METHODS.find(name).is_applicable(setting)
    except UsageError:
        return False


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = True
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
