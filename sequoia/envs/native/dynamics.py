"""What a native environment defines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from torch import Tensor

#: Each attribute's value, of shape [rows], or [rows, size] for a list. Where all rows share a
#: task, there is one row.
Task = Mapping[str, Tensor]
#: A task on the host: a number, or a list of numbers, for each attribute.
TaskValues = dict[str, Any]


@dataclass(frozen=True)
class Attribute:
    """A task parameter, under the name that Gymnasium's environment has for it, if any."""

    default: float | tuple[float, ...]
    #: The range that sampled tasks draw from. With None they keep the default.
    sampled: tuple[float, float] | None = None
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Dynamics(ABC):
    """Pure, branchless functions of batched state, action and task.

    No attribute changes a space, since a Method could read the task off it.
    """

    max_episode_steps: int
    attributes: ClassVar[Mapping[str, Attribute]]
    state_size: ClassVar[int]
    #: Whether a point between two tasks is a task too, as smooth drift needs.
    interpolates: ClassVar[bool] = True

    @property
    def nb_draws(self) -> int:
        """The random numbers that one first state takes."""
        return self.state_size

    @abstractmethod
    def observation_space(self) -> spaces.Box:
        """Return the space of one row's observation."""

    @abstractmethod
    def action_space(self) -> spaces.Space:
        """Return the space of one row's action."""

    @abstractmethod
    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        """Turn draws from [0, 1), of shape [rows, nb_draws], into first states."""

    @abstractmethod
    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state, the reward, and whether the episode terminated."""

    def observe(self, state: Tensor, task: Task) -> Tensor:
        """Return the observation of a state, in memory of its own."""
        return state.clone()

    def default_task(self) -> TaskValues:
        """Return the unchanged environment."""
        return {
            name: list(each.default) if isinstance(each.default, tuple) else each.default
            for name, each in self.attributes.items()
        }

    def sample_tasks(self, count: int, seed: int) -> list[TaskValues]:
        """Return the unchanged environment, then tasks drawn log-uniformly from the sampled ranges.

        A longer sequence begins with the shorter one.
        """
        random = np.random.default_rng(seed)

        def draw(low: float, high: float) -> float:
            # Four digits keep a task readable, and the same under every maths library.
            return float(f"{low * math.pow(high / low, random.random()):.4g}")

        ranges = {name: each.sampled for name, each in self.attributes.items() if each.sampled}
        drawn = [{name: draw(*each) for name, each in ranges.items()} for _ in range(count - 1)]
        return [self.default_task() | changes for changes in [{}, *drawn]]

    def check_task(self, task: TaskValues, index: int) -> None:  # noqa: B027
        """Raise a `UsageError` for a task whose attributes, each in range, do not fit together."""


def symmetric_box(high: Sequence[float]) -> spaces.Box:
    """Return the float32 box from -`high` to `high`."""
    bound = np.array(high, dtype=np.float32)
    return spaces.Box(-bound, bound)


def wrap_angle(angle: Tensor) -> Tensor:
    """Bring an angle into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
