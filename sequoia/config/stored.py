"""Comparing a stored configuration with a run's, and writing it as the flags that repeat it.

Releases add options, so one that a stored configuration lacks counts as at its default.
"""

import copy
import dataclasses
import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sequoia.config.component import Component
from sequoia.config.names import fold
from sequoia.config.options import Options, as_json, option_names, read_option
from sequoia.config.setting_options import DEFAULT_VALID_PERCENT
from sequoia.config.yaml_files import is_path
from sequoia.core.errors import shown

# They change no score, and the machine at hand may want others.
_FREE_TO_CHANGE = ("env_timeout", "num_workers")
_Keys = tuple[str, ...]
#: A learner's options that say where a run is computed, and not what it is.
WHERE_RUNNERS_RUN = ("ray_address", "runner_cpus", "runner_timeout")
# A class that was pickled for a worker has its own copy of `MISSING`.
_UNSET = type(dataclasses.MISSING)
_ID_OR_PATH = r"(fashion_)?mnist|cifar100?|\S+-v\d+|(?!__main__:)[\w.]+:[\w.]+"


@dataclasses.dataclass(frozen=True)
class Difference:
    """One way in which a stored run is not the one at hand."""

    text: str
    #: The flags that would remove it, quoted for a shell, if any would.
    flags: str | None = None


def differences(
    stored: dict[str, Any],
    wanted: dict[str, Any],
    setting: Options,
    components: Sequence[Component],
) -> list[Difference]:
    """List where `stored` differs from `wanted`, the configuration of a Setting and a Method.

    `components` are the Method and then its strategies.
    """
    stored = copy.deepcopy(stored)
    owners: list[tuple[Any, _Keys, str]] = [(setting, ("setting",), "")]
    for index, component in enumerate(components):
        name = component.get_name()
        keys: _Keys = ("method", "strategies", name) if index else ("method", "options")
        owners.append((getattr(component, "hparams", None), keys, f"{fold(name)}."))
    flags: dict[_Keys, str | None] = {}
    for options, keys, prefix in owners:
        there, here = _under(stored, keys), _under(wanted, keys)
        if there is not None and here is not None and dataclasses.is_dataclass(options):
            for name, default in defaults_of(type(options)).items():
                # A default that means "unset" may be stored as what it was resolved to.
                is_default = as_json(getattr(options, name)) == default
                there.setdefault(name, here[name] if is_default else default)
            for name in there.keys() & {*option_names(type(options))}:
                if not callable(getattr(options, name)):
                    flags[*keys, name] = _flag(prefix + name, there[name], there)
    if (there := _under(stored, ("setting",))) is not None:
        flags["setting", "name"] = _flag("setting", there.get("name"), there)
    return [
        Difference(text, next((flags[keys[:n]] for n in (2, 3, 4) if keys[:n] in flags), None))
        for keys, text in _compare(stored, wanted)
    ]


def are_same(stored: dict[str, Any], wanted: dict[str, Any]) -> bool:
    """Tell whether two configurations differ only in what changes no score."""
    return not any(_compare(stored, wanted))


def refusal(subject: str, found: Sequence[Difference]) -> str:
    """Return a message with every difference, and the flags that would remove them all."""
    advice = "Choose another output."
    if all(flags := [each.flags or "" for each in found]):
        advice = f"Choose another output, or to continue it give: {' '.join(dict.fromkeys(flags))}"
    return f"{subject}: {'; '.join(each.text for each in found)}. {advice}"


def _flag(name: str, value: Any, options: dict[str, Any]) -> str | None:
    if name == "valid_steps_per_task" and has_default_valid_steps(options):
        value = None
    if (name, value) == ("device", "cuda:0"):
        # The same configuration, and a grid is still free to use every GPU.
        value = "cuda"
    try:
        return shlex.join(flag_words(name, value))
    except NoCommand:
        return None


def _under(config: Any, keys: _Keys) -> dict[str, Any] | None:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else None


def _compare(stored: dict[str, Any], wanted: dict[str, Any]) -> Iterator[tuple[_Keys, str]]:
    ignored: list[_Keys] = [("setting", name) for name in _FREE_TO_CHANGE]
    ignored += [("method", "options", name) for name in WHERE_RUNNERS_RUN]
    sources = [(_under(each, ("setting",)) or {}).get("benchmark") for each in (stored, wanted)]
    has_same_content = stored.get("benchmark_fingerprint") == wanted.get("benchmark_fingerprint")
    if has_same_content and any(is_path(str(each)) for each in sources):
        ignored.append(("setting", "benchmark"))
    if (_under(stored, ("method",)) or {}).get("name") != wanted["method"]["name"]:
        # The options of two Methods would only bury their names.
        ignored += [("method", "options"), ("method", "strategies")]

    def walk(there: Any, here: Any, keys: _Keys) -> Iterator[tuple[_Keys, str]]:
        if keys in ignored or there == here:
            return
        if isinstance(there, dict) and isinstance(here, dict):
            for key in {**here, **there}:
                yield from walk(there.get(key), here.get(key), (*keys, key))
        else:
            yield keys, f"{'.'.join(keys)} is {shown(there)} there and {shown(here)} here"

    return walk(stored, wanted, ())


def defaults_of(options_class: Any) -> dict[str, Any]:
    """Return the default of each option that has one, as a configuration would hold it."""
    defaults = {}
    for each in dataclasses.fields(options_class):
        makes = each.default_factory
        default = makes() if callable(makes) else each.default
        if each.init and not isinstance(default, _UNSET):
            if issubclass(options_class, Options):
                default = read_option(options_class, each.name, default)
            defaults[each.name] = as_json(default)
    return defaults


def has_default_valid_steps(setting: Mapping[str, Any]) -> bool:
    """Tell whether a stored cap is the default, which as a flag is refused below one batch."""
    steps = setting.get("train_steps_per_task")
    return type(steps) is int and (
        setting.get("valid_steps_per_task") == steps * DEFAULT_VALID_PERCENT // 100
    )


class NoCommand(Exception):
    """Flags cannot express the run, so any command would train something else."""


def flag_words(name: str, value: Any) -> list[str]:
    """Return the words of one flag, unquoted."""
    if name == "dataset":
        _check_dataset(value)
    for task in value if name == "test_tasks" and isinstance(value, list) else ():
        if not isinstance(task, dict):
            raise NoCommand("a task of its test_tasks is a Python function")
        _check_dataset(task.get("dataset", []))
    text = _as_text(name, value)
    if not (text.strip() and f"{name}{text}".isprintable()) or "=" in name:
        raise NoCommand(f"{name} cannot be given as a flag")
    return [f"--{name}={text}"] if text.startswith("--") else [f"--{name}", text]


def _check_dataset(dataset: Any) -> None:
    # A function is stored by its name, which has no colon and no version.
    for entry in dataset if isinstance(dataset, list) else [dataset]:
        if not (isinstance(entry, str) and re.fullmatch(_ID_OR_PATH, entry)):
            raise NoCommand("its dataset is a Python function, or an id without a version")


def _as_text(name: str, value: Any) -> str:
    if name in ("train_task_schedule", "test_tasks", "dataset_kwargs") and value is not None:
        return json.dumps(value)
    if isinstance(value, dict):
        raise NoCommand(f"{name} cannot be given as a flag")
    if isinstance(value, list):
        return f"[{','.join(_as_text(name, item) for item in value)}]"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def dotted_options(described: Mapping[str, Any]) -> dict[str, Any]:
    """Return every option in the `method` part of a run's config, under its flag's name."""
    components = options_by_component(described).items()
    return {f"{prefix}.{name}": each for prefix, own in components for name, each in own.items()}


def options_by_component(described: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the options in the `method` part of a run's config, by their flags' prefixes."""
    strategies = described.get("strategies", {})
    learner = described["name"].removesuffix("".join(f"+{name}" for name in strategies))
    components = {learner: described["options"], **strategies}
    return {fold(name): dict(options) for name, options in components.items()}
