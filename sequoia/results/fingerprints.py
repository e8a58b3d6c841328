"""What a run keeps of the code and data that its configuration cannot hold."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Part = Literal["environment", "method"]
PARTS: tuple[Part, ...] = ("environment", "method")
#: The options that take a callable, or its path as `package.module:name`.
CALLABLE_OPTIONS = ("network", "optimizer")
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_MOST_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Fingerprints:
    """Digests that tell one problem from another, and code from its edited self."""

    #: The version of Python. Digests of code compare only within one.
    python: str
    #: By the Setting's option: what its functions are given, and how its ids are registered.
    inputs: dict[str, str] = field(default_factory=dict)
    #: By name: the code of the factories and tasks, and of the functions that they use.
    factories: dict[str, str] = field(default_factory=dict)
    #: By name: the environment's classes, with the functions and globals that they use.
    environment: dict[str, str] = field(default_factory=dict)
    #: By name: the same for the Method and its strategies, and their options that are no data.
    method: dict[str, str] = field(default_factory=dict)
    #: By part: the `version` that the run had before it was resumed with another.
    resumed_from: dict[str, str] = field(default_factory=dict)

    def other_inputs(self, earlier: Fingerprints | None) -> list[str]:
        """List the options that make `earlier` another problem, and not this one before an edit."""
        if earlier is None:
            return []
        shared = self.factories.keys() & earlier.factories.keys()
        is_edited = any(self.factories[name] != earlier.factories[name] for name in shared)
        # An edited factory may well read other values.
        if is_edited and self.python == earlier.python:
            return []
        return _differing(self.inputs, earlier.inputs)

    def edited(self, earlier: Fingerprints | None, part: Part) -> list[str]:
        """Name the definitions of one part that differ in `earlier`, as far as that is known."""
        if earlier is None or earlier.python != self.python:
            return []
        if part == "method":
            return _differing(self.method, earlier.method)
        functions = _differing(self.factories, earlier.factories)
        return sorted({*functions, *_differing(self.environment, earlier.environment)})

    def edits_since(self, earlier: Fingerprints | None) -> str | None:
        """Say which code differs in `earlier`, as in "the Method's code (Mine)"."""
        words = {"environment": "the environment's code", "method": "the Method's code"}
        found = [
            f"{words[part]} ({names_text(names)})"
            for part in PARTS
            if (names := self.edited(earlier, part))
        ]
        return " and ".join(found) or None

    def has_code(self, part: Part) -> bool:
        """Tell whether any of a part is the user's own."""
        return bool(self.method if part == "method" else self.factories or self.environment)

    def python_options(self, component: str) -> list[str]:
        """List which of `network` and `optimizer` a component was given as Python objects.

        A configuration holds only their names, which may read as those of built-in ones.
        """
        return [name for name in CALLABLE_OPTIONS if f"{component}.{name}" in self.method]

    def version(self, part: Part) -> str:
        """Return a short name for one part's code, or for the codes that a run has mixed."""
        code = [self.method] if part == "method" else [self.factories, self.environment]
        own = hashlib.sha256(json.dumps(code, sort_keys=True).encode()).hexdigest()[:8]
        return f"{self.resumed_from[part]}+{own}" if part in self.resumed_from else own

    def resuming(self, earlier: Fingerprints | None) -> Fingerprints:
        """Return those of a run that has begun with `earlier`, and goes on with these."""
        if earlier is None:
            return self
        mixed = {part: earlier.version(part) for part in PARTS if self.edited(earlier, part)}
        return replace(self, resumed_from=earlier.resumed_from | mixed)


def names_text(names: list[str]) -> str:
    """List the first few of some names."""
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _differing(ours: Mapping[str, str], theirs: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name))
