"""Reading the names and values of a task, and of `dataset_kwargs`."""

import inspect
import json
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any

import gymnasium
import numpy as np

from sequoia.config.names import fold, hint_for, resolve_name
from sequoia.config.values import (
    HOW_TO_WRITE,
    is_punctuated_number,
    means_unset,
    read_bool,
    read_float,
)
from sequoia.core.errors import RunError, UsageError, shown
from sequoia.envs.gymnasium.factories import Constructor, Signature, signature_of
from sequoia.envs.gymnasium.seeding import GlobalStreams
from sequoia.envs.gymnasium.state import State
from sequoia.envs.wrappers.attributes import OwnAttributes

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_OF_ANNOTATION = {"bool": False, "int": 0, "float": 0.0, "str": ""}


@contextmanager
def probe(constructor: Constructor) -> Iterator[gymnasium.Env]:
    """Lend a throwaway environment, and say whose error any is."""
    env = None
    try:
        with GlobalStreams(0):
            env = constructor.make()
        with closing(env):
            yield env
    except (UsageError, RunError):
        raise
    except Exception as error:
        if env is None and constructor.arguments:
            given = ", ".join(f"{key}={shown(each)}" for key, each in constructor.arguments.items())
            raise UsageError(f"Making {constructor.name} with {given} raised {error!r}.") from error
        raise RunError(f"Setting up {constructor.name} raised {error!r}, before step 0.") from error


def read_arguments(constructor: Constructor, given: Mapping[str, Any]) -> dict[str, Any]:
    """Check the names of `dataset_kwargs`, and convert the text among its values."""
    signature, arguments = constructor.signature(), {}
    for spelling, value in given.items():
        name = _parameter_spelt(spelling, signature) or spelling
        if name not in signature.parameters and not signature.is_open:
            if name == "max_episode_steps":
                raise UsageError("max_episode_steps is an option of its own, not a dataset_kwarg.")
            if not signature.parameters:
                raise UsageError(f"{constructor.name} takes no arguments, and got {shown(name)}.")
            resolve_name(name, signature.parameters, f"argument of {constructor.name}:")
        if name in arguments:
            raise UsageError(f"dataset_kwargs gives {name} twice.")
        parameter = signature.parameters.get(name)
        arguments[name] = read_argument(parameter, value, f"{name} of dataset_kwargs", None)
    return arguments


def read_keys(constructor: Constructor, given: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return a task under exact names, with its text converted."""
    own = constructor.signature()
    needed = {
        name: read_argument(own.parameters[name], value, f"{name} of task {index}", None)
        for spelling, value in given.items()
        if (name := _parameter_spelt(spelling, own)) and name in constructor.lacking()
    }
    task = {}
    with probe(constructor.given(needed)) as env:
        attributes, signature = OwnAttributes(env), signature_with(own, env)
        for spelling, value in given.items():
            name = _parameter_spelt(spelling, signature)
            # An exact attribute comes before a respelt argument: Pendulum's `l` is not `L`.
            if name is None or (name != spelling and attributes.can_set(spelling)):
                name = _resolve(spelling, value, constructor.given(needed), env, signature)
            if name in task:
                raise UsageError(f"The task attribute {name!r} is given twice.")
            label, present = f"{name} of task {index}", attributes.get(name)
            if name in signature.parameters or not attributes.can_set(name):
                task[name] = read_argument(signature.parameters.get(name), value, label, present)
                # A default of 1 says less than an attribute that has become 1.0, or an array.
                if task[name] is not None and are_numbers(present, task[name]):
                    task[name] = read_like(present, value, label)
            else:
                task[name] = read_like(present, value, label)
    return task


def default_values(constructor: Constructor, keys: Iterable[str]) -> dict[str, Any]:
    """Return the value that each of `keys` has where a task leaves it out, if that is known."""
    if not keys or constructor.lacking():
        return {}
    with probe(constructor) as env:
        attributes, signature = OwnAttributes(env), signature_with(constructor.signature(), env)
        known = {name: each.default for name, each in signature.parameters.items()}
        known |= {**(env.spec.kwargs if env.spec else {}), **constructor.arguments}
        known |= {key: attributes.get(key) for key in keys if attributes.can_set(key)}
    return {key: known[key] for key in keys if key in known}


def _resolve(
    spelling: Any, value: Any, constructor: Constructor, env: gymnasium.Env, signature: Signature
) -> str:
    """Return the attribute that is meant, or else a name for the constructor's `**kwargs`."""
    attributes = OwnAttributes(env)
    try:
        return attributes.resolve(spelling, others=signature.parameters)
    except UsageError:
        if signature.is_open and isinstance(spelling, str):
            given = {spelling: read_argument(None, value, spelling, None)}
            with suppress(UsageError), probe(constructor.given(given)) as other:
                # A constructor that takes anything would take a misspelling too.
                is_near = hint_for(spelling, [*attributes.names, *signature.parameters])
                if not is_near or State(other).differences(State(env)) & {*attributes.names}:
                    return spelling
        raise


def signature_with(signature: Signature, env: gymnasium.Env) -> Signature:
    """A factory's `**kwargs` are taken to go to the class of what it makes."""
    if not signature.is_open:
        return signature
    passed_on = signature_of(type(env.unwrapped)).parameters
    return Signature(passed_on | signature.parameters, is_open=True)


def _parameter_spelt(spelling: Any, signature: Signature) -> str | None:
    if spelling in signature.parameters:
        return spelling
    matches = [name for name in signature.parameters if fold(name) == fold(str(spelling))]
    return matches[0] if len(matches) == 1 else None


def are_numbers(*values: Any) -> bool:
    """Tell whether all are numbers, and none a truth value."""
    return all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in values)


def read_like(example: Any, value: Any, label: str) -> Any:
    """Convert the text in a value, at any depth, to the kinds that `example` has there."""
    if type(value) is dict:
        known = example if isinstance(example, Mapping) else {}
        keyed = {key if key in known else _read_key(key): each for key, each in value.items()}
        return {
            key: _read_nullable(known.get(key), each, f"{key} in {label}")
            for key, each in keyed.items()
        }
    if type(value) in (list, tuple):
        is_sequence = isinstance(example, list | tuple) or getattr(example, "ndim", 0) > 0
        kinds = list(example) if is_sequence else []
        if len(kinds) != len(value):
            kinds = (kinds[:1] or [None]) * len(value)
        items = [read_like(kind, each, label) for kind, each in zip(kinds, value, strict=True)]
        return tuple(items) if isinstance(example if is_sequence else value, tuple) else items
    if not isinstance(value, str) or isinstance(example, str):
        return value
    if isinstance(example, bool | np.bool_):
        return read_bool(label, value)
    if isinstance(example, numbers.Real):
        number = read_float(label, value)
        return int(number) if isinstance(example, numbers.Integral) and number % 1 == 0 else number
    return _read_plain(value, label)


def read_argument(parameter: inspect.Parameter | None, value: Any, label: str, hint: Any) -> Any:
    """Read a constructor's argument like its default, its annotation, or else like `hint`."""
    if parameter is None:
        return _read_nullable(hint, value, label)
    annotation = inspect.formatannotation(parameter.annotation).strip("'\"")
    kinds = set(re.findall(r"\w+", annotation)) - {"typing", "Optional", "Union", "None"}
    if parameter.default is not parameter.empty and parameter.default is not None:
        hint = parameter.default
    elif len(kinds) == 1:
        hint = _OF_ANNOTATION.get(kinds.pop(), hint)
    if parameter.default is None and isinstance(value, str) and means_unset(value):
        return None
    if isinstance(value, str) and isinstance(hint, numbers.Real) and "str" in kinds:
        return _read_plain(value, label)
    return _read_nullable(hint, value, label)


def _read_nullable(example: Any, value: Any, label: str) -> Any:
    # Not `none`, which is a common choice among names.
    if isinstance(value, str) and value in ("null", "~"):
        return None
    is_name = example is None and isinstance(value, str) and value == "none"
    return value if is_name else read_like(example, value, label)


def _read_key(key: Any) -> Any:
    return int(key) if isinstance(key, str) and re.fullmatch(r"0|-?[1-9][0-9]*", key) else key


def _read_plain(text: str, label: str) -> Any:
    """With no example to go by, only what is plainly a number or a truth value becomes one."""
    with suppress(ValueError):
        if isinstance(plain := json.loads(text), int | float):
            return plain
    if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        return float(text)
    if re.fullmatch(r"[-+]?[0-9]+(_[0-9]{3})+", text):
        return int(text)
    if is_punctuated_number(text):
        raise UsageError(
            f"{label} is {shown(text)}. {HOW_TO_WRITE} If it is text, annotate it as str in the "
            "environment, or give it a default that is text."
        )
    return None if means_unset(text) else _TRUTH.get(text.lower(), text)
