"""Matching the names that users type to the names that exist."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

from sequoia.core.errors import UsageError, shown

Value = TypeVar("Value")
_MOST_NAMES_LISTED = 12


def fold(name: str) -> str:
    """Return the spelling that names are compared by: case and hyphens make no difference."""
    return name.strip().lower().replace("-", "_")


def resolve_name(name: object, known: Iterable[str], kind: str) -> str:
    """Return the known name that `name` spells, or raise an error that offers the nearest."""
    by_spelling = {fold(candidate): candidate for candidate in known}
    spelling = fold(str(name))
    if spelling in by_spelling:
        return by_spelling[spelling]

    message = f"Unknown {kind} {shown(name)}."
    # A name that lacks only its prefix (`lr` for `ppo.lr`) is too short for difflib to find.
    bare = spelling.lstrip("_")
    nearest = [candidate for candidate in by_spelling if candidate.endswith(f".{bare}")]
    nearest += difflib.get_close_matches(spelling[:200], by_spelling, n=1)
    if nearest:
        message += f" Did you mean {by_spelling[nearest[0]]!r}?"
    if 0 < len(by_spelling) <= _MOST_NAMES_LISTED:
        message += f" Choose from: {', '.join(by_spelling.values())}."
    raise UsageError(message)


def resolve_keys(given: Mapping[str, Value], known: Iterable[str], kind: str) -> dict[str, Value]:
    """Return `given` under its keys' known names. Two spellings of one name are an error."""
    known = list(known)
    resolved: dict[str, Value] = {}
    for key, value in given.items():
        name = resolve_name(key, known, kind)
        if name in resolved:
            raise UsageError(f"The {kind} {name!r} is given twice.")
        resolved[name] = value
    return resolved
