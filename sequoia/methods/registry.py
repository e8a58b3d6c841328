"""Finding a Method class by its name."""

import importlib
import inspect
import re
from collections.abc import Callable
from importlib import metadata
from typing import TypeVar, overload

from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method
from sequoia.core.names import fold, resolve_name

ENTRY_POINT_GROUP = "sequoia.methods"
MethodClass = TypeVar("MethodClass", bound=type[Method])

_registered: dict[str, type[Method]] = {}


@overload
def register_method(method: MethodClass, *, name: str | None = None) -> MethodClass: ...
@overload
def register_method(*, name: str | None = None) -> Callable[[MethodClass], MethodClass]: ...
def register_method(
    method: MethodClass | None = None, *, name: str | None = None
) -> MethodClass | Callable[[MethodClass], MethodClass]:
    """Decorate a Method class to give it a name; by default its class name in lower case."""

    def register(method: MethodClass) -> MethodClass:
        _check_is_method(method, shown(method))
        chosen = name or method.__name__.lower()
        holder = next(
            (each for key, each in _registered.items() if fold(key) == fold(chosen)), None
        )
        # A notebook cell that runs twice defines its class twice, under one import path.
        if holder is not None and _path_of(holder) != _path_of(method):
            raise UsageError(f"The Method name {chosen!r} is taken by {_path_of(holder)}.")
        _registered[chosen] = method
        setattr(method, "_registered_name", chosen)  # noqa: B010
        return method

    return register if method is None else register(method)


def method_names() -> list[str]:
    """List the registered Methods, and those that installed packages offer."""
    return sorted({*_registered, *metadata.entry_points(group=ENTRY_POINT_GROUP).names})


def find_method(name: str) -> type[Method]:
    """Return the Method class for a name, or for `package.module:Class`."""
    if ":" in name:
        return _import_method(name)
    name = resolve_name(name, method_names(), "Method")
    if name in _registered:
        return _registered[name]
    offered = _import_method(metadata.entry_points(group=ENTRY_POINT_GROUP)[name].value)
    return register_method(offered, name=name)


def _import_method(path: str) -> type[Method]:
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", path) or ".py:" in path:
        raise UsageError(f"A Method's path reads package.module:Class, not {shown(path)}.")
    module_name, _, class_name = path.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise UsageError(f"The Method {path} cannot be imported: {error}.") from None
    if not hasattr(module, class_name):
        classes = [key for key, _ in inspect.getmembers(module, inspect.isclass)]
        class_name = resolve_name(class_name, classes, f"class in {module_name}")
    method = getattr(module, class_name)
    _check_is_method(method, path)
    return method


def _check_is_method(candidate: object, label: str) -> None:
    if not (isinstance(candidate, type) and issubclass(candidate, Method)):
        raise UsageError(f"{label} is not a subclass of sequoia.Method.")
    if missing := sorted(candidate.__abstractmethods__):
        raise UsageError(f"The Method {label} must define {' and '.join(missing)}.")


def _path_of(method: type) -> str:
    return f"{method.__module__}:{method.__qualname__}"
