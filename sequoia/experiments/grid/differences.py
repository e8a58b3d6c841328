"""Saying how two configurations differ."""

from typing import Any

from sequoia.core.errors import shown


def first_difference(stored: Any, wanted: Any, name: str = "") -> str | None:
    """Describe the first value in which two JSON documents differ; None if they are equal."""
    if not (isinstance(stored, dict) and isinstance(wanted, dict)):
        same = stored == wanted
        return None if same else f"{name} is {shown(stored)} there and {shown(wanted)} here"
    differences = (
        first_difference(stored.get(key), wanted.get(key), f"{name}.{key}" if name else key)
        for key in {**wanted, **stored}
    )
    return next(filter(None, differences), None)
