"""Dicts and tuples of arrays or tensors, nested to any depth. None stands for an absent part."""

from collections.abc import Callable, Mapping
from typing import Any


def map_leaves(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply `function` to each leaf of `first` and the matching leaves of `others`."""
    if first is None:
        return None
    if isinstance(first, tuple):
        return tuple([map_leaves(function, *parts) for parts in zip(first, *others, strict=True)])
    if isinstance(first, Mapping):
        return {key: map_leaves(function, first[key], *[o[key] for o in others]) for key in first}
    return function(first, *others)


def leaves(nested: Any) -> list[Any]:
    """List the leaves, in order."""
    found: list[Any] = []
    map_leaves(found.append, nested)
    return found


def row_of(batch: Any, row: Any) -> Any:
    """Return one environment's part of a batch."""
    return map_leaves(lambda values: values[row], batch)


def merged(under: Mapping[Any, Any], over: Mapping[Any, Any]) -> dict[Any, Any]:
    """Lay one mapping over another, and likewise the dicts that both have under one key."""
    both = [key for key in over if type(under.get(key)) is type(over[key]) is dict]
    return {**under, **over} | {key: merged(under[key], over[key]) for key in both}
