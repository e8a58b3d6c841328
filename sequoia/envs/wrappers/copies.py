"""Keeping an object beside each copy of an environment, in whatever process the copy lives."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import gymnasium
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import CloudpickleWrapper

from sequoia.core.errors import UsageError

# A vector can only call its copies' methods by name, so `gymnasium.Env` is given these two names.
_ROW, _VISIT = "_sequoia_row", "_sequoia_visit"


class BesideCopies:
    """Holds `make(copy, row)` for each copy in a vector. A single environment is its own row 0."""

    def __init__(self, env: Any, make: Callable[[gymnasium.Env, int], Any]) -> None:
        self._vector: Any = None
        if not isinstance(env, VectorEnv):
            self._only = make(env, 0)
            return
        self._vector, self._key = copies_of(env), uuid4().hex
        _open_copies()
        self._vector.call("has_wrapper_attr", _OpensCopiesOnArrival(_VISIT))
        self._vector.set_attr(_ROW, list(range(env.num_envs)))
        self._visit(None, CloudpickleWrapper(make))  # type: ignore[arg-type]

    def call(self, method: str, *args: Any) -> list[Any]:
        """Call a method of each object, and return the results by row."""
        if self._vector is None:
            return [getattr(self._only, method)(*args)]
        return self._visit(method, *args)

    def bound(self, method: str) -> Callable[..., Any]:
        """Return a function that calls a method of each object, for use at every step."""
        return getattr(self._only, method) if self._vector is None else partial(self._visit, method)

    def _visit(self, method: str | None, *args: Any) -> list[Any]:
        results = list(self._vector.call(_VISIT, self._key, method, *args))
        for result in results:
            if isinstance(result, UsageError):
                raise result
        return results


def copies_of(env: VectorEnv) -> Any:
    """Return the vector within `env` that has `call`, `get_attr` and `set_attr`."""
    if not hasattr(env.unwrapped, "call"):
        raise UsageError(
            f"{type(env.unwrapped).__name__} has no `call`, so its copies are out of reach. "
            'Make it with `gymnasium.make_vec(..., vectorization_mode="sync")`.'
        )
    return env.unwrapped


def _visit(copy: gymnasium.Env, key: str, method: str | None, *args: Any) -> Any:
    kept = vars(copy).setdefault("_sequoia_kept", {})
    try:
        if method is not None:
            return getattr(kept[key], method)(*args)
        kept[key] = args[0].fn(copy, getattr(copy, _ROW))
    except UsageError as error:
        # Returned, because a worker of Gymnasium's dies of any error.
        return error
    return None


def _open_copies() -> str:
    setattr(gymnasium.Env, _ROW, None)
    setattr(gymnasium.Env, _VISIT, _visit)
    return _VISIT


class _OpensCopiesOnArrival(str):
    """A name that prepares the worker process which unpickles it."""

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _open_copies, ()
