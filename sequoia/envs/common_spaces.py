"""The smallest spaces that hold those of every task. It loads no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from sequoia.core.errors import UsageError
from sequoia.envs.spaces import ARRAY_SPACES


def space_of_all(kind: str, own: Sequence[Space]) -> Space:
    """Return the space for the `observations` or the `actions` of all tasks, or refuse them."""
    shared = own[0]
    for task, space in enumerate(own):
        if (wider := common_space(shared, space, pads=kind == "actions")) is None:
            raise UsageError(
                f"All tasks must share their spaces, but for bounds and numbers of actions. "
                f"The {kind} of task {task} are in {space}, and those of task 0 in {own[0]}."
            )
        shared = wider
    return shared


def padding_note(space: Space, shows_labels: bool) -> str:
    """Say what follows from acting in a `space` that is wider than some task's."""
    note = f"The tasks differ in their actions, so Methods act in {space}."
    if isinstance(space, spaces.Box):
        return f"{note} Each task clips an action to its own space."
    note += " One that a task lacks is masked, and if it is chosen, is taken as the first."
    if not shows_labels:
        note += " The mask shows the task, which this Setting's tests otherwise hide."
    return note


def common_space(first: Any, second: Any, *, pads: bool) -> Space | None:
    """Return the smallest space that holds both, or None. With `pads`, vectors may grow longer."""
    if first == second:
        return first
    kinds: tuple[Any, ...] = (spaces.Dict, spaces.Tuple, *ARRAY_SPACES)
    if not any(isinstance(first, kind) and isinstance(second, kind) for kind in kinds):
        return None
    if keys := keys_of(first):
        if set(keys) != set(keys_of(second)):
            return None
        parts: list[Any] = [common_space(first[key], second[key], pads=pads) for key in keys]
        if any(part is None for part in parts):
            return None
        named = list(zip(keys, parts, strict=True))
        return spaces.Dict(named) if isinstance(first, spaces.Dict) else spaces.Tuple(parts)
    are_vectors = len(first.shape) == len(second.shape) == 1
    if first.shape != second.shape and not (pads and are_vectors):
        return None
    return _common_array_space(*sorted((first, second), key=lambda each: each.shape))


def keys_of(space: Space) -> list[Any]:
    """List the keys of a Dict or a Tuple. Any other space has none."""
    if isinstance(space, spaces.Dict):
        return list(space)
    return list(range(len(space))) if isinstance(space, spaces.Tuple) else []


def _common_array_space(short: Any, long: Any) -> Space | None:
    if isinstance(long, spaces.MultiBinary):
        return long
    dtype = np.result_type(short.dtype, long.dtype)
    if short.dtype != long.dtype and {short.dtype.kind, long.dtype.kind} not in ({"f"}, {"i"}):
        return None
    (low, high), (other_low, other_high) = _bounds(long, dtype), _bounds(short, dtype)
    shared = slice(len(other_low))
    low[shared] = np.minimum(low[shared], other_low)
    high[shared] = np.maximum(high[shared], other_high)
    low, high = low.reshape(long.shape), high.reshape(long.shape)
    if isinstance(long, spaces.Box):
        box = spaces.Box(low, high, dtype=dtype.type)
        for side in ("bounded_below", "bounded_above"):
            is_bounded = getattr(long, side).flatten()
            is_bounded[shared] &= getattr(short, side).ravel()
            setattr(box, side, is_bounded.reshape(long.shape))
        return box
    if isinstance(long, spaces.Discrete):
        return spaces.Discrete(int(high - low) + 1, start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _bounds(space: Any, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low.astype(dtype).ravel(), space.high.astype(dtype).ravel()
    starts, sizes = branches_of(space)
    return starts, starts + sizes - 1


def branches_of(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the first value of each choice in an array space, and how many values it has."""
    if isinstance(space, spaces.Box):
        starts = sizes = np.zeros(0)
    elif isinstance(space, spaces.MultiBinary):
        starts, sizes = np.zeros(space.shape), np.full(space.shape, 2)
    else:
        starts, sizes = space.start, space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.array(starts, np.int64).ravel(), np.array(sizes, np.int64).ravel()
