"""The space of typed observations."""

from typing import Any

from gymnasium import spaces

from sequoia.core.objects import Batch


class ObservationSpace(spaces.Dict):
    """A space for each field that the observations carry, read as `space.x` or `space["x"]`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["spaces"][name]
        except KeyError:
            raise AttributeError(f"These observations have no {name!r}.") from None

    def contains(self, x: Any) -> bool:
        if isinstance(x, Batch):
            x = {name: values for name, values in vars(x.numpy()).items() if values is not None}
        return super().contains(x)


def observation_space_of(x: spaces.Space, nb_labels: int | None) -> ObservationSpace:
    """Return one row's space. It has `task_labels` only where labels are shown."""
    labels = [] if nb_labels is None else [("task_labels", spaces.Discrete(nb_labels))]
    done = spaces.Box(0, 1, shape=(), dtype=bool)  # type: ignore[arg-type]
    return ObservationSpace([("x", x), *labels, ("done", done)])
