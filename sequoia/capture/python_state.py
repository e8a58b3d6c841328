"""The Python variables that a function can reach, which no replay reads or changes."""

import functools
import inspect
import operator
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, repeat
from types import CellType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch

_DEEPEST = 4
_MOST_ITEMS = 100
_ABSENT = object()
_CLOSED = (torch.Tensor, type, ModuleType, NoneType)


@dataclass(eq=False, slots=True)
class Variable:
    """A place that holds a Python value, and the value that it held."""

    name: str
    #: Stays the same from one look at the variables to the next.
    key: tuple[int, object]
    read: Callable[[], object]
    value: object
    #: The dict that holds it, if one does.
    table: dict[Any, Any] | None = None

    def has_changed(self) -> bool:
        return not _are_same(self.read(), self.value)


class Watch:
    """Tells whether any of some variables has changed, cheaply enough to ask before each call."""

    def __init__(self, variables: list[Variable]) -> None:
        entries = [each for each in variables if each.table is not None]
        others = [each for each in variables if each.table is None]
        self.variables = entries + others
        self._tables: list[Any] = [each.table for each in entries]
        self._keys = [each.key[1] for each in entries]
        self._reads = [each.read for each in others]
        self._values = [each.value for each in self.variables]

    def sees_change(self) -> bool:
        # All of the usual case runs in C.
        entries = map(dict.get, self._tables, self._keys, repeat(_ABSENT))
        present = chain(entries, map(operator.call, self._reads))
        replaced = map(operator.is_not, present, self._values)
        return any(map(Variable.has_changed, compress(self.variables, replaced)))


def _are_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_are_same, first, second))
    return isinstance(first, int | float | str | np.generic | torch.device) and first == second


def variables_of(function: Callable[..., Any], opaque: tuple[type, ...] = ()) -> list[Variable]:
    """List what `function` reaches by `self`, closure and globals, short of `opaque` objects."""
    variables = list(_roots(function))
    seen: set[int] = set()
    level = list(variables)
    for _ in range(_DEEPEST):
        owners = {id(each.value): each for each in level[::-1] if id(each.value) not in seen}
        seen |= owners.keys()
        opened = [each for each in owners.values() if not isinstance(each.value, opaque)]
        level = [inner for owner in opened for inner in _inside(owner.name, owner.value)]
        variables += level
    return variables


def global_generators() -> object:
    """Return a value that changes with any draw from `random` or `numpy.random`."""
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]


def _roots(function: Any) -> Iterator[Variable]:
    if isinstance(function, functools.partial):
        yield from _inside("its arguments", function.args)
        yield from _inside("its arguments", function.keywords)
        function = function.func
    owner = function.__self__ if inspect.ismethod(function) else function
    yield from _inside("self", owner)
    function = inspect.unwrap(getattr(function, "__func__", function))
    if inspect.isfunction(function):
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            yield _variable(name, cell, name, functools.partial(_contents, cell))
        for name in function.__globals__.keys() & function.__code__.co_names:
            yield _item(name, function.__globals__, name)


def _inside(name: str, value: Any) -> Iterator[Variable]:
    if isinstance(value, _CLOSED) or inspect.isroutine(value):
        return
    if isinstance(value, list | tuple | dict):
        yield _variable(f"the length of {name}", value, len, value.__len__)
        keys = value if isinstance(value, dict) else range(len(value))
        if len(value) <= _MOST_ITEMS:
            yield from (_item(f"{name}[{key!r}]", value, key) for key in keys)
    elif isinstance(attributes := getattr(value, "__dict__", None), dict):
        for key in attributes:
            # The hook tables of torch's modules would outnumber everything else.
            if "_hooks" not in key:
                yield _item(f"{name}.{key}", attributes, key)


def _item(name: str, container: Any, key: Any) -> Variable:
    if isinstance(container, dict):
        read = functools.partial(dict.get, container, key, _ABSENT)
        return Variable(name, (id(container), key), read, read(), container)
    return _variable(
        name, container, key, lambda: container[key] if key < len(container) else _ABSENT
    )


def _variable(name: str, container: object, key: object, read: Callable[[], object]) -> Variable:
    return Variable(name, (id(container), key), read, read())


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT
