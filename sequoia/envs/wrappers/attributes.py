"""Reading and setting the attributes of an environment, or of every copy in a vector."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

from sequoia.core.errors import UsageError, shown
from sequoia.core.names import fold, resolve_name
from sequoia.envs.wrappers.base import EnvWrapper
from sequoia.envs.wrappers.same_step import layers_of


class Attributes:
    """An environment's attributes. Each is read and written as a list, a value for each row."""

    rows: int

    def has(self, name: str) -> bool:
        raise NotImplementedError

    def read(self, name: str) -> list[Any]:
        raise NotImplementedError

    def write(self, name: str, values: list[Any]) -> None:
        raise NotImplementedError

    def listed(self) -> dict[str, Any]:
        """Return one row's public attributes, as far as they can be listed."""
        raise NotImplementedError

    def is_cartpole(self) -> bool:
        raise NotImplementedError

    def resolve(self, name: object) -> str:
        """Return the attribute that `name` spells. Its exact spelling wins over any other."""
        if isinstance(name, str) and self.has(name):
            return name
        known = self.listed()
        matches = [each for each in known if fold(each) == fold(str(name))]
        if len(matches) > 1:
            raise UsageError(
                f"The task attribute {shown(name)} could be {' or '.join(matches)}. "
                "Spell it exactly."
            )
        return resolve_name(name, known, "task attribute")

    def read_scalars(self) -> dict[str, list[Any]]:
        """Return the attributes that are numbers or text."""
        names = [name for name, value in self.listed().items() if isinstance(value, Real | str)]
        return {name: self.read(name) for name in names}


class OwnAttributes(Attributes):
    """The attributes of a single environment and of its wrappers."""

    rows = 1

    def __init__(self, env: gymnasium.Env) -> None:
        self._layers = [layer for layer in layers_of(env) if not isinstance(layer, EnvWrapper)]
        self._owners: dict[str, Any] = {}

    def has(self, name: str) -> bool:
        return any(_is_data(layer, name) for layer in self._layers)

    def read(self, name: str) -> list[Any]:
        return [getattr(self._owner(name), name)]

    def write(self, name: str, values: list[Any]) -> None:
        try:
            setattr(self._owner(name), name, values[0])
        except AttributeError as error:
            raise UsageError(f"The task attribute {name!r} cannot be set: {error}") from None

    def listed(self) -> dict[str, Any]:
        names = {name for layer in self._layers for name in dir(layer) if not name.startswith("_")}
        names -= {*dir(gymnasium.Wrapper), "env"}
        return {name: self.read(name)[0] for name in sorted(names) if self.has(name)}

    def is_cartpole(self) -> bool:
        return isinstance(self._layers[-1], CartPoleEnv)

    def _owner(self, name: str) -> Any:
        if name not in self._owners:
            # The innermost, since a wrapper that forwards a read does not forward a write.
            self._owners[name] = next(each for each in self._layers[::-1] if hasattr(each, name))
        return self._owners[name]


class CopiesAttributes(Attributes):
    """The attributes of the copies in a vector environment, which may be in other processes."""

    def __init__(self, env: EnvWrapper) -> None:
        self._env, self.rows = env, env.num_envs

    def has(self, name: str) -> bool:
        # Asked first, because a worker of Gymnasium's dies of reading an unknown name.
        return all(self._env.call("has_wrapper_attr", name))

    def read(self, name: str) -> list[Any]:
        # `get_attr` would call a value that is a function.
        return list(self._env.call("get_wrapper_attr", name))

    def write(self, name: str, values: list[Any]) -> None:
        self._env.set_attr(name, values)

    def listed(self) -> dict[str, Any]:
        return self._of_spare_copy

    def is_cartpole(self) -> bool:
        return all(f"<{CartPoleEnv.__name__}" in each for each in self._env.call("__str__"))

    @cached_property
    def _of_spare_copy(self) -> dict[str, Any]:
        """A worker cannot list its copy's attributes, so one more copy is made here to do it."""
        makers = getattr(self._env.unwrapped, "env_fns", None)
        spec = None if makers else self.read("spec")[0]
        if not makers and spec is None:
            return {}
        with makers[0]() if makers else gymnasium.make(spec.id) as spare:  # type: ignore[union-attr]
            return {
                name: each for name, each in OwnAttributes(spare).listed().items() if self.has(name)
            }


def _is_data(layer: Any, name: str) -> bool:
    try:
        return not hasattr(getattr(layer, name), "__self__")
    except Exception:
        # A property may fail in any way before the first reset.
        return False


class CartPoleCache:
    """Keeps up to date the two quantities that Gymnasium's CartPole works out only once."""

    _FORMULAS = (
        ("total_mass", ("masspole", "masscart"), lambda pole, cart: pole + cart),
        ("polemass_length", ("masspole", "length"), lambda pole, length: pole * length),
    )

    def __init__(self, attributes: Attributes) -> None:
        self._attributes = attributes
        # Another environment may use these names for something else.
        self._formulas = [
            (name, sources, formula)
            for name, sources, formula in self._FORMULAS
            if all(map(attributes.has, (name, *sources)))
            and (attributes.is_cartpole() or self._holds(name, sources, formula))
        ]

    def refresh(self, set_by_hand: Iterable[Iterable[str]]) -> None:
        """Work the quantities out again, except in a row whose task gives them a value."""
        for name, sources, formula in self._formulas:
            cached, fresh = self._attributes.read(name), self._work_out(sources, formula)
            wanted = [
                old if name in given else new
                for old, new, given in zip(cached, fresh, set_by_hand, strict=True)
            ]
            if wanted != cached:
                self._attributes.write(name, wanted)

    def _holds(self, name: str, sources: tuple[str, ...], formula: Any) -> bool:
        values = [value for each in (name, *sources) for value in self._attributes.read(each)]
        are_numbers = all(isinstance(value, Real) for value in values)
        return are_numbers and self._attributes.read(name) == self._work_out(sources, formula)

    def _work_out(self, sources: tuple[str, ...], formula: Any) -> list[Any]:
        return list(map(formula, *map(self._attributes.read, sources)))
