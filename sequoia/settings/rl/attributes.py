"""Finding what a user's Method or strategy keeps in attributes that its state leaves out.

A checkpoint holds a digest of each attribute that training has changed. One that has another
digest once the state is loaded was lost.
"""

import hashlib
import numbers
import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from sequoia.core.method import Method

_DEEPEST = 12
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_BUILT_IN = ("sequoia", "torch")
_SAVING_HOOKS = ("state_dict", "get_extra_state")
_NO_DATA = hashlib.sha256().hexdigest()


def attribute_digests(method: Method) -> dict[str, str]:
    """Digest the data in each attribute of the components that are not built in."""
    components, digests = method.components(), {}
    for component in components:
        if _package_of(type(component)) == "sequoia":
            continue
        # Whoever wrote its saving has chosen among its tensors, of which some are only workspace.
        only_numbers = _saves_itself(component)
        walk = _Walk(_package_of(type(component)), {id(each) for each in components})
        for name, value in walk.attributes_of(component).items():
            if not only_numbers or isinstance(value, numbers.Real):
                # The run is worth more than a note about an attribute that cannot be read.
                with suppress(Exception):
                    digests[f"{component.get_name()}.{name}"] = walk.digest(value)
    return digests


def changed_attributes(method: Method, before: Mapping[str, str]) -> dict[str, str]:
    """Return the present digests of the attributes that differ from `before`."""
    now = dict.fromkeys(before, _NO_DATA) | attribute_digests(method)
    return {name: each for name, each in now.items() if each != before.get(name, _NO_DATA)}


def lost_attributes(method: Method, saved: Mapping[str, str]) -> list[str]:
    """Name the attributes of a loaded Method that are not what they were in the saved one."""
    return [name for name in changed_attributes(method, saved) if name in saved] if saved else []


class _Walk:
    """Reads data alone. Functions and libraries' objects are made anew, so they count as None."""

    def __init__(self, package: str, passed_over: set[int]) -> None:
        self._package, self._passed_over = package, passed_over

    def digest(self, value: Any) -> str:
        digest = hashlib.sha256()
        for path, data in self._leaves(value, ()):
            digest.update(repr(path).encode())
            digest.update(data)
        return digest.hexdigest()

    def attributes_of(self, value: Any) -> dict[str, Any]:
        kind = type(value)
        is_users = _package_of(kind) == self._package or _is_local(kind) or kind is SimpleNamespace
        found = dict(getattr(value, "__dict__", {})) if is_users else {}
        if isinstance(value, torch.nn.Module):
            found |= value._parameters | value._buffers | value._modules
            left_out = _OF_EVERY_MODULE | value._non_persistent_buffers_set
            return {name: each for name, each in found.items() if name not in left_out}
        return found

    def _leaves(self, value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        if (data := _bytes_of(value)) is not None:
            yield path, data
        elif len(path) < _DEEPEST and id(value) not in self._passed_over:
            self._passed_over.add(id(value))
            try:
                for key, each in self._parts_of(value):
                    yield from self._leaves(each, (*path, str(key)))
            finally:
                self._passed_over.remove(id(value))

    def _parts_of(self, value: Any) -> list[tuple[Any, Any]]:
        if isinstance(value, torch.optim.Optimizer):
            value = value.state_dict()
        elif isinstance(value, np.random.Generator):
            value = value.bit_generator.state
        elif isinstance(value, torch.Generator):
            value = [value.get_state()]
        elif isinstance(value, random.Random):
            value = value.getstate()
        elif isinstance(value, set | frozenset):
            value = sorted(filter(None, map(_bytes_of, value)), key=bytes)
        if isinstance(value, list | tuple | deque):
            return list(enumerate(value))
        items = (value if isinstance(value, Mapping) else self.attributes_of(value)).items()
        # The text of any other key may hold an address.
        named = [(k if isinstance(k, str | numbers.Real) else "", each) for k, each in items]
        return sorted(named, key=lambda item: str(item[0]))


def _bytes_of(value: Any) -> Any:
    """Return the bytes of a number, a text or an array, and None for anything else."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.tobytes()
    if isinstance(value, numbers.Real | np.bool_):
        # A state may bring 1 back as 1.0, or NumPy's number as Python's.
        return repr(float(value)).encode()
    if isinstance(value, str):
        return value.encode(errors="backslashreplace")
    return value if isinstance(value, bytes) else None


def _saves_itself(component: Any) -> bool:
    owners = [each for each in type(component).__mro__ if _package_of(each) not in _BUILT_IN]
    return any(hook in vars(each) for each in (component, *owners) for hook in _SAVING_HOOKS)


def _package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _is_local(kind: type) -> bool:
    """Tell whether a class comes from a script or a file that is not installed."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_installed = not file or "-packages" in file or _package_of(kind) in sys.stdlib_module_names
    return kind.__module__ == "__main__" or not (is_installed or _package_of(kind) in _BUILT_IN)
