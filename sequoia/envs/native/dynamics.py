"""What a native environment defines."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from torch import Tensor

#: Each attribute's value, of shape [rows], or [1] where all rows share a task.
Task = Mapping[str, Tensor]


@dataclass(frozen=True)
class Attribute:
    """A task parameter, under the name that Gymnasium's environment has for it."""

    default: float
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

    @abstractmethod
    def observation_space(self) -> spaces.Box:
        """Return the space of one row's observation."""

    @abstractmethod
    def action_space(self) -> spaces.Space:
        """Return the space of one row's action."""

    @abstractmethod
    def initial_state(self, uniform: Tensor) -> Tensor:
        """Turn draws from [0, 1), of shape [rows, state_size], into first states."""

    @abstractmethod
    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next state, the reward, and whether the episode terminated."""

    def observe(self, state: Tensor) -> Tensor:
        """Return the observation of a state, in memory of its own."""
        return state.clone()


def symmetric_box(high: Sequence[float]) -> spaces.Box:
    """Return the float32 box from -`high` to `high`."""
    bound = np.array(high, dtype=np.float32)
    return spaces.Box(-bound, bound)


def wrap_angle(angle: Tensor) -> Tensor:
    """Bring an angle into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
