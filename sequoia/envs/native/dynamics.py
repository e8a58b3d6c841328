"""What a native environment defines."""

import copy
import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.core.errors import UsageError

#: Each attribute's value, of shape [rows], or [rows, size] for a list. Where all rows share a
#: task, there is one row.
Task = Mapping[str, Tensor]
#: A task on the host: a number, or a list of numbers, for each attribute.
TaskValues = dict[str, Any]


@dataclass(frozen=True)
class Attribute:
    """A number, or a list of numbers, that a task sets.

    Args:
        default: Its value in the unchanged environment. A tuple makes it a list of that length.
        sampled: The range from which sampled tasks draw it, log-uniformly. With None they keep
            the default.
        at_least: The lowest value that a task may give.
        above: A bound that a task's value must exceed.
        at_most: The highest value that a task may give.
        whole: Whether it takes whole numbers only. It still arrives as float32.
    """

    default: float | tuple[float, ...]
    sampled: tuple[float, float] | None = None
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    whole: bool = False


@dataclass(frozen=True)
class Dynamics(ABC):
    """An environment as pure, branchless functions of a batch of states, actions and tasks.

    A state is a tensor of shape [rows, state_size]. A `task` maps each attribute's name to a
    float32 tensor of shape [rows], or [rows, size] for a list. Where all rows share their task,
    it has one row. No attribute changes a space, since a Method could read the task off it.

    The fields of a subclass are its options, which `dataset_kwargs` sets.

    Args:
        max_episode_steps: The steps after which an episode is truncated.
    """

    max_episode_steps: int
    attributes: ClassVar[Mapping[str, Attribute]] = {}
    state_size: ClassVar[int]
    state_dtype: ClassVar[torch.dtype] = torch.float32
    #: The random numbers that one step takes. With any, `step` has a fourth argument.
    nb_step_draws: ClassVar[int] = 0
    #: Whether a point between two tasks is a task too, as smooth drift needs.
    interpolates: ClassVar[bool] = True
    #: The steps that a GIF shows in a second. With None, an attribute `dt` or `tau` tells, or 30.
    render_fps: ClassVar[float | None] = None

    @property
    def nb_draws(self) -> int:
        """The random numbers that one first state takes."""
        return self.state_size

    @abstractmethod
    def observation_space(self) -> spaces.Space:
        """Return the space of one row's observation: a Box, an image among them, or a Discrete."""

    @abstractmethod
    def action_space(self) -> spaces.Space:
        """Return the space of one row's action: a Box, Discrete or MultiDiscrete."""

    @abstractmethod
    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        """Return first states in `task`, from `uniform`: draws from [0, 1), [rows, nb_draws]."""

    @abstractmethod
    def step(
        self, state: Tensor, action: Tensor, task: Task, *uniform: Any, **_: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state, the reward, and whether the episode terminated, each by row.

        `state`, `action` and `task` must stay as they are. With `nb_step_draws`, a fourth
        argument, `uniform`, holds draws from [0, 1) of shape [rows, nb_step_draws].
        """

    def observe(self, state: Tensor, task: Task) -> Tensor:
        """Return the observation of each `state` in its `task`, in the dtype of the space."""
        return state.clone()

    def action_mask(self, state: Tensor, task: Task) -> Tensor | None:
        """Return flags, [rows, choices], for the actions that `state` and `task` allow, or None."""
        return None

    def render(self, state: np.ndarray, task: TaskValues) -> np.ndarray | None:
        """Return a frame for a GIF, as uint8 [height, width, 3], of one row's `state` and `task`.

        With None, the observation is drawn: an image in a colour for each channel, or else as bars.
        """
        return None

    def default_task(self) -> TaskValues:
        """Return the unchanged environment."""
        return {
            name: list(each.default) if isinstance(each.default, tuple) else each.default
            for name, each in self.attributes.items()
        }

    def sample_tasks(self, count: int, seed: int) -> list[TaskValues]:
        """Return `count` tasks: the unchanged environment, then draws from the sampled ranges.

        The draws are log-uniform. With one `seed`, a longer sequence begins with the shorter one.
        """
        random = np.random.default_rng(seed)

        def draw(attribute: Attribute, default: Any) -> Any:
            if isinstance(default, tuple):
                return [draw(attribute, each) for each in default]
            assert attribute.sampled
            low, high = attribute.sampled
            value = low * math.pow(high / low, random.random())
            # Four digits keep a task readable, and the same under every maths library.
            return float(round(value) if attribute.whole else f"{value:.4g}")

        sampled = {name: each for name, each in self.attributes.items() if each.sampled}
        drawn = [
            {name: draw(each, each.default) for name, each in sampled.items()}
            for _ in range(count - 1)
        ]
        return [self.default_task() | changes for changes in [{}, *drawn]]

    def check_task(self, task: TaskValues, index: int) -> None:  # noqa: B027
        """Raise a `UsageError` if `task`, number `index`, has attributes that do not fit together.

        Each is in its own range by then.
        """


def advance(
    dynamics: Dynamics, state: Tensor, action: Tensor, task: Task, uniform: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Call `step`, with the draws if it takes any."""
    return dynamics.step(state, action, task, *([uniform] if dynamics.nb_step_draws else []))


def instance_of(kind: type[Dynamics], limit: int | None = None, **options: Any) -> Dynamics:
    """Make an instance of a class, whose episode limit is `limit` or else the class's own."""
    if lacking := sorted(kind.__abstractmethods__):
        raise UsageError(f"{kind.__name__} must define {' and '.join(lacking)}.")
    if limit := limit or getattr(kind, "max_episode_steps", None):
        options["max_episode_steps"] = limit
    try:
        inspect.signature(kind).bind(**options)
    except TypeError as error:
        raise UsageError(
            f"{kind.__name__} cannot be made: {error}. Give an instance of it, or set "
            "max_episode_steps and dataset_kwargs."
        ) from None
    return kind(**options)


def changed(dynamics: Dynamics, **values: Any) -> Dynamics:
    """Return a copy with other values. `replace` would lose what a constructor of its own set."""
    other = copy.copy(dynamics)
    vars(other).update(values)
    return other


def on_device(dynamics: Dynamics, device: torch.device) -> Dynamics:
    """Return it with the tensors that it or its class holds, such as a map, on `device`."""
    held = {name: each for name, each in inspect.getmembers(dynamics) if isinstance(each, Tensor)}
    return changed(dynamics, **{name: each.to(device) for name, each in held.items()})


def checked_frame(dynamics: Dynamics, frame: Any) -> np.ndarray:
    """Return what `render` gave, or refuse it."""
    frame = np.asarray(frame)
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise UsageError(
            f"{type(dynamics).__name__}.render must return uint8 of shape [height, width, 3], not "
            f"{frame.dtype} of shape {list(frame.shape)}."
        )
    return frame


def symmetric_box(high: Sequence[float]) -> spaces.Box:
    """Return the float32 box from -`high` to `high`."""
    bound = np.array(high, dtype=np.float32)
    return spaces.Box(-bound, bound)


def wrap_angle(angle: Tensor) -> Tensor:
    """Bring an angle into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
