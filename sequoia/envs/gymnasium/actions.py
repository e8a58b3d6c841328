"""One flat action space for all tasks, and the action mask of each task's environment."""

import inspect
import re
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from sequoia.core.errors import UsageError, shown
from sequoia.envs.common_spaces import branches_of, keys_of
from sequoia.envs.gymnasium.seeding import users_layers
from sequoia.envs.spaces import ARRAY_SPACES, side_by_side

_PLAIN = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete)
#: As sb3-contrib's MaskablePPO calls it.
METHOD = "action_masks"
#: In an info, or in an observation as PettingZoo and RLlib have it.
_KEYS = ("action_mask", "action_masks")
_LIKE_A_MASK = re.compile(r"action_?mask", re.IGNORECASE)


def unsupported_part(space: Space) -> Space | None:
    """Return the first space within `space` that is no array of numbers."""
    return next((part for part in array_parts(space) if not isinstance(part, ARRAY_SPACES)), None)


def array_parts(space: Any, like: Any = None) -> list[Any]:
    """List the array spaces within `space`, in the order of those within `like`."""
    like = space if like is None else like
    if not (keys := keys_of(like)):
        return [space]
    return [part for key in keys for part in array_parts(space[key], like[key])]


def flat_space(space: Space) -> Space:
    """Return the Box, Discrete or MultiDiscrete that stands for an action space.

    Beside a Box, a choice among n becomes n scores from -1 to 1, of which the highest wins.
    """
    if isinstance(space, _PLAIN):
        return space
    parts = array_parts(space)
    boxes = [part for part in parts if isinstance(part, spaces.Box)]
    if not boxes:
        starts, sizes = map(np.concatenate, zip(*map(branches_of, parts), strict=True))
        return spaces.MultiDiscrete(sizes, start=starts)
    dtype = np.float64 if any(box.dtype == np.float64 for box in boxes) else np.float32
    low, high = np.concatenate([_bounds_in_box(part) for part in parts], axis=1).astype(dtype)
    return spaces.Box(low, high, dtype=dtype)


def _bounds_in_box(part: Any) -> np.ndarray:
    if not isinstance(part, spaces.Box):
        return np.outer([-1, 1], np.ones(branches_of(part)[1].sum()))
    # Half a step further, so that rounding gives each whole number as wide a share.
    margin = 0 if part.dtype.kind == "f" else 0.5
    # A Box of whole numbers keeps an infinite bound as the largest of its dtype.
    low = np.where(part.bounded_below, part.low - margin, -np.inf)
    high = np.where(part.bounded_above, part.high + margin, np.inf)
    return np.stack([low.ravel(), high.ravel()])


class ActionMap:
    """Between the flat form of the tasks' `common` space, and one task's `own`.

    A number outside the task's bounds is clipped, and an entry that the task lacks is dropped. A
    choice that it lacks is masked, and for a Method that ignores masks is taken as its first.
    """

    def __init__(self, own: Space, common: Space) -> None:
        self._own, self._common = own, common
        self._has_scores = isinstance(flat_space(common), spaces.Box)
        pairs = zip(array_parts(own, common), array_parts(common), strict=True)
        self._parts = [_Box(*p) if isinstance(p[0], spaces.Box) else _Choices(*p) for p in pairs]
        self._choices = [part for part in self._parts if isinstance(part, _Choices)]

    def mask(self, flags: np.ndarray | None) -> np.ndarray | None:
        """Take in the task's own flags, if it gives any, and return the Method's."""
        at = 0
        for part in self._choices:
            part.legal[part.places] = True if flags is None else flags[at : at + len(part.places)]
            at += len(part.places)
        # Scores need no mask: the highest legal one wins.
        return None if self._has_scores else np.concatenate([each.legal for each in self._choices])

    def to_env(self, action: Any) -> Any:
        flat, actions = np.ravel(action), []
        for part in self._parts:
            if isinstance(part, _Choices) and self._has_scores:
                values, flat = part.best(flat[: len(part.legal)]), flat[len(part.legal) :]
            else:
                values, flat = flat[: part.size], flat[part.size :]
            actions.append(part.to_env(values))
        return _nested(self._common, iter(actions))


class _Box:
    def __init__(self, own: spaces.Box, common: spaces.Box) -> None:
        self._own, self.size = own, common.low.size

    def to_env(self, values: np.ndarray) -> np.ndarray:
        own = self._own
        values = values[: own.low.size].reshape(own.shape)
        values = values if own.dtype.kind == "f" else np.rint(values)
        return np.asarray(values.clip(own.low, own.high), dtype=own.dtype)


class _Choices:
    def __init__(self, own: Any, common: Any) -> None:
        self._own = own
        self._own_starts, self._own_sizes = branches_of(own)
        self._starts, sizes = branches_of(common)
        self.size, self._firsts = len(sizes), np.cumsum(sizes) - sizes
        count = len(self._own_sizes)
        firsts = (self._firsts - self._starts)[:count] + self._own_starts
        #: Where each of its own choices lies among the common ones.
        self.places = np.concatenate(list(map(np.arange, firsts, firsts + self._own_sizes)))
        self.legal = np.zeros(sizes.sum(), dtype=bool)
        self.legal[self._firsts[count:]] = self.legal[self.places] = True

    def best(self, scores: np.ndarray) -> np.ndarray:
        branches = np.split(np.where(self.legal, scores, -np.inf), self._firsts[1:])
        return self._starts + [branch.argmax() for branch in branches]

    def to_env(self, values: np.ndarray) -> Any:
        own, starts = self._own, self._own_starts
        values = values[: len(starts)]
        values = np.where((values >= starts) & (values < starts + self._own_sizes), values, starts)
        return values.astype(own.dtype).reshape(own.shape)[()]


def _nested(space: Any, actions: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, actions) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, actions) for part in space)
    return next(actions)


class OwnMasks:
    """Reads the info, or else `action_masks()`, or else a part of the observation."""

    def __init__(self, env: gymnasium.Env, order: Space) -> None:
        self._space, self._order, self._choices = env.action_space, order, _count(env.action_space)
        self._layers = users_layers(env)
        owner = next((each for each in self._layers if _has(each, METHOD)), None)
        # Under a wrapper that changes the actions, the mask would be of others.
        self._owner: Any = owner if getattr(owner, "action_space", None) == self._space else None
        parts = getattr(env.observation_space, "spaces", {})
        flags = [
            key for key in _KEYS if isinstance(parts, Mapping) and _holds_flags(parts.get(key))
        ]
        #: The part of the observation that is the mask, if any.
        self._part = next(
            (key for key in flags if np.prod(parts[key].shape) == self._choices), None
        )

    def read(self, observation: Any, info: Mapping[str, Any]) -> np.ndarray | None:
        """Return a flag for each choice, side by side, or None if the environment gives none."""
        if not self._choices:
            return None
        for key in _KEYS:
            if info.get(key) is not None:
                return self._checked(info[key], f'info["{key}"]')
        if self._owner is not None:
            found = getattr(self._owner, METHOD)
            given = found() if callable(found) else found
            return None if given is None else self._checked(given, f"{METHOD}()")
        if self._part is not None:
            return self._checked(observation[self._part], f'The "{self._part}" part')
        return None

    def unused(self, observation: Any, info: Mapping[str, Any]) -> str | None:
        """Name what looks like a mask, in an environment from which none is read."""
        if self.read(observation, info) is not None or (self._choices and self._owner is not None):
            return None
        offered = [f'info["{key}"]' for key in _mask_keys(info)]
        offered += [f'"{key}" in its observation' for key in _mask_keys(observation)]
        for layer in self._layers:
            names = [name for name in dir(layer) if _LIKE_A_MASK.search(name) and name[0] != "_"]
            members = {name: _static(layer, name) for name in names}
            offered += [name + "()" * callable(members[name]) for name in _mask_keys(members)]
        return offered[0] if offered else None

    def _checked(self, given: Any, source: str) -> np.ndarray:
        # This runs at each step of each copy, and most masks are one plain array.
        flags = given.ravel() if type(given) is np.ndarray else None
        if flags is None or flags.dtype.hasobject:
            flags = _flags(self._space, self._order, given)
        kind = flags.dtype.kind
        if len(flags) != self._choices or kind not in "biuf":
            raise UsageError(
                f"{source} must have a flag for each of the {self._choices} choices of "
                f"{self._space}, and is {shown(given)}."
            )
        # A mask of 0 and -inf, to add to logits, would mean the opposite.
        if kind in "if" and not flags[flags.argmin()] >= 0:
            raise UsageError(
                f"{source} must be 1 for a legal action and 0 for any other, not {shown(given)}."
            )
        return flags.astype(bool)


def _flags(space: Any, order: Any, given: Any) -> np.ndarray:
    if given is None or isinstance(space, spaces.Box):
        return np.ones(_count(space), dtype=bool)
    if isinstance(space, spaces.Dict) and isinstance(given, Mapping):
        return np.concatenate([_flags(space[key], order[key], given.get(key)) for key in order])
    is_by_part = isinstance(given, list | tuple) and not all(map(np.isscalar, given))
    if isinstance(space, spaces.Tuple) and is_by_part and len(given) == len(space):
        return np.concatenate(list(map(_flags, space, order, given)))
    return side_by_side(given)


def _count(space: Space) -> int:
    return sum(int(branches_of(part)[1].sum()) for part in array_parts(space))


def _holds_flags(space: Any) -> bool:
    if isinstance(space, spaces.Box):
        return bool((space.low == 0).all() and (space.high == 1).all())
    if isinstance(space, spaces.MultiDiscrete):
        return bool((space.start == 0).all() and (space.nvec == 2).all())
    return isinstance(space, spaces.MultiBinary)


def _mask_keys(value: Any) -> list[str]:
    """List the keys, at any depth, that are named like a mask and hold more than a switch."""
    if isinstance(value, tuple):
        return [key for part in value for key in _mask_keys(part)]
    found: list[str] = []
    for key, part in value.items() if isinstance(value, Mapping) else ():
        is_mask = _LIKE_A_MASK.search(str(key)) and not isinstance(part, bool | str | None)
        found += [key] if is_mask else _mask_keys(part)
    return found


def _has(layer: Any, name: str) -> bool:
    return inspect.getattr_static(layer, name, _has) is not _has


def _static(layer: Any, name: str) -> Any:
    # Neither runs a property, nor follows a wrapper that forwards names.
    return inspect.getattr_static(layer, name, None)
