"""Classes whose instances are single or vector environments, according to what they are given."""

from functools import cache
from typing import Any


class TwoForms:
    """Gymnasium checks for `Env` or `VectorEnv`, so each instance gets the fitting base class."""

    @staticmethod
    def _base_for(given: Any) -> type:
        """Return the Gymnasium class of an instance whose first argument is `given`."""
        raise NotImplementedError

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if args else kwargs.get("env", kwargs.get("dataset"))
        return _blank(vars(cls).get("_public_class", cls), cls._base_for(given))

    def __reduce__(self) -> tuple[Any, ...]:
        # The joined class cannot be imported, but its two bases can.
        return _blank, type(self).__bases__, vars(self)


def _blank(public: type, base: type) -> Any:
    return object.__new__(_joined(public, base))


@cache
def _joined(public: type, base: type) -> type:
    members = {"__module__": public.__module__, "__doc__": public.__doc__, "_public_class": public}
    return type(public.__name__, (public, base), members)
