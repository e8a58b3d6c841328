"""Observations with named parts, and their spaces. Worker processes load this without torch."""

from dataclasses import is_dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from sequoia.core.nested import map_leaves


class NamedParts(dict[str, Any]):
    """An observation whose parts are read as `obs["done"]`, `obs.done` or `obs[1]`."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, int):
            return list(self.values())[key]
        raise KeyError(key)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"This observation has no {name!r}.") from None


class ObservationSpace(spaces.Dict):
    """A space for each field that the observations carry, read as `space.x` or `space["x"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["spaces"][name]
        except KeyError:
            raise AttributeError(f"These observations have no {name!r}.") from None

    def sample(self, *args: Any, **kwargs: Any) -> NamedParts:
        return NamedParts(super().sample(*args, **kwargs))

    def contains(self, x: Any) -> bool:
        if is_dataclass(x):
            x = {name: values for name, values in vars(x).items() if values is not None}
            if "action_mask" not in self.spaces:
                # It comes from `info`, so no space could announce it.
                x.pop("action_mask", None)
        return super().contains(as_arrays(x))


@batch_space.register(ObservationSpace)
def _batch_observation_space(space: ObservationSpace, n: int = 1) -> ObservationSpace:
    return ObservationSpace([(name, batch_space(each, n)) for name, each in space.items()])


def as_arrays(nested: Any) -> Any:
    """Return `nested` with NumPy arrays for its tensors."""
    return map_leaves(lambda x: x.numpy(force=True) if hasattr(x, "numpy") else x, nested)


def done_space() -> spaces.Box:
    """Return the space of one row's `done`."""
    return spaces.Box(0, 1, shape=(), dtype=bool)  # type: ignore[arg-type]


def reward_space_of(dtype: type[np.floating[Any]]) -> spaces.Box:
    """Return the space of one row's reward."""
    return spaces.Box(-np.inf, np.inf, shape=(), dtype=dtype)


def observation_space_of(x: spaces.Space, nb_labels: int | None) -> ObservationSpace:
    """Return one row's space. It has `task_labels` only where labels are shown."""
    labels = [] if nb_labels is None else [("task_labels", spaces.Discrete(nb_labels))]
    return ObservationSpace([("x", x), *labels, ("done", done_space())])
