"""Finding a Method's or a strategy's class by its name."""

import importlib
import inspect
import re
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any, Generic, TypeVar, overload

from sequoia.config.component import Component
from sequoia.config.names import LATER_NAMES, fold, resolve_name
from sequoia.core.errors import UsageError, shown
from sequoia.core.method import Method

Kind = TypeVar("Kind", bound=Component)
Class = TypeVar("Class", bound=type[Component])
_PACKAGE = "sequoia.methods."


class Registry(Generic[Kind]):
    """The named subclasses of `base`, and those that installed packages offer in a `group`.

    `built_in` gives the export of `sequoia.methods` for each name whose class loads on first use.
    """

    def __init__(
        self, base: Any, kind: str, group: str, built_in: Mapping[str, str] | None = None
    ) -> None:
        self._base, self._kind, self._group = base, kind, group
        self._built_in = built_in or {}
        self._registered: dict[str, type[Kind]] = {}

    @overload
    def register(self, component: Class, /, *, name: str | None = None) -> Class: ...
    @overload
    def register(self, /, *, name: str | None = None) -> Callable[[Class], Class]: ...
    def register(self, component: Any = None, /, *, name: str | None = None) -> Any:
        """Decorate a class to give it a name; by default its class name in lower case.

        It decorates the class `component`, bare or with a `name`.
        """

        def register(component: Any) -> Any:
            self._check(component, shown(component))
            chosen = name or component.__name__.lower()
            holders = dict(self._registered)
            if fold(chosen) in self._built_in and not _is_ours(component):
                holders[chosen] = self.find(chosen)
            if fold(chosen) in LATER_NAMES:
                holders = {name: each for name, each in holders.items() if not _is_ours(each)}
                if _is_ours(component) and fold(chosen) in map(fold, holders):
                    component._registered_name = chosen
                    return component
            for taken, holder in holders.items():
                # A notebook cell that runs twice defines its class twice, under one import path.
                if fold(taken) == fold(chosen) and _path_of(holder) != _path_of(component):
                    raise UsageError(
                        f"The {self._kind} name {chosen!r} is taken by {_path_of(holder)}."
                    )
            self._registered[chosen] = component
            component._registered_name = chosen
            return component

        return register if component is None else register(component)

    def names(self) -> list[str]:
        """List the names, in alphabetical order."""
        offered = metadata.entry_points(group=self._group).names
        return sorted({*self._built_in, *self._registered, *offered})

    def find(self, name: str) -> type[Kind]:
        """Return the class for a name, or for `package.module:Class`."""
        if ":" in name:
            return self._import(name.strip())
        if fold(name) in LATER_NAMES and (own := self._users_namesake(fold(name))):
            return own
        if fold(name) in self._built_in:
            return self._import(f"sequoia.methods:{self._built_in[fold(name)]}")
        name = resolve_name(name, self.names(), self._kind)
        if name in self._registered:
            return self._registered[name]
        offered = self._import(metadata.entry_points(group=self._group)[name].value)
        return self.register(offered, name=name)

    def _users_namesake(self, name: str) -> type[Kind] | None:
        for taken, holder in self._registered.items():
            if fold(taken) == name and not _is_ours(holder):
                return holder
        offered = [x for x in metadata.entry_points(group=self._group) if fold(x.name) == name]
        return self.register(self._import(offered[0].value), name=name) if offered else None

    def _import(self, path: str) -> type[Kind]:
        if not re.fullmatch(r"\w+(\.\w+)*:\w+", path) or ".py:" in path:
            raise UsageError(
                f"A {self._kind}'s path reads package.module:Class, not {shown(path)}."
            )
        module_name, _, class_name = path.partition(":")
        try:
            module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            raise UsageError(f"The {self._kind} {path} cannot be imported: {error}.") from None
        if not hasattr(module, class_name):
            classes = [key for key, _ in inspect.getmembers(module, inspect.isclass)]
            class_name = resolve_name(class_name, classes, f"class in {module_name}")
        component = getattr(module, class_name)
        self._check(component, path)
        return component

    def _check(self, candidate: Any, label: str) -> None:
        if not (isinstance(candidate, type) and issubclass(candidate, self._base)):
            raise UsageError(f"{label} is not a subclass of sequoia.methods.{self._base.__name__}.")
        if missing := sorted(getattr(candidate, "__abstractmethods__", ())):
            raise UsageError(f"The {self._kind} {label} must define {' and '.join(missing)}.")


def _is_ours(component: type) -> bool:
    return _path_of(component).startswith(_PACKAGE)


def _path_of(component: type) -> str:
    return f"{component.__module__}:{component.__qualname__}"


_BUILT_IN_METHODS = {
    "appo": "APPO",
    "base": "BaseMethod",
    "classifier": "Classifier",
    "dqn": "DQN",
    "mapo": "MAPO",
    "mbpo": "MBPO",
    "ppo": "PPO",
    "pqn": "PQN",
    "random": "RandomMethod",
    "sac": "SAC",
    "sb3_a2c": "SB3A2C",
    "sb3_dqn": "SB3DQN",
    "sb3_ppo": "SB3PPO",
    "sb3_sac": "SB3SAC",
    "sb3_td3": "SB3TD3",
}
METHODS: Registry[Method] = Registry(Method, "Method", "sequoia.methods", _BUILT_IN_METHODS)
register_method = METHODS.register
