"""A car too weak to drive straight out of its valley (Moore, 1990)."""

from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, symmetric_box

LEFT_WALL = -1.2
RIGHT_WALL = 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025

_GOAL_VELOCITY = Attribute(0.0, at_least=-MAX_SPEED, at_most=MAX_SPEED)


class _Valley(Dynamics):
    """State: position and speed."""

    state_size = 2

    def observation_space(self) -> spaces.Box:
        low, high = np.array([[LEFT_WALL, -MAX_SPEED], [RIGHT_WALL, MAX_SPEED]], dtype=np.float32)
        return spaces.Box(low, high)

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        position = 0.2 * uniform[:, 0] - 0.6
        return torch.stack([position, torch.zeros_like(position)], dim=1)


class MountainCar(_Valley):
    """Pushes left, not at all, or right, and pays 1 for each step."""

    attributes: ClassVar = {
        "force": Attribute(0.001, (0.001, 0.0015)),
        "gravity": Attribute(GRAVITY, (0.002, 0.0027)),
        "goal_position": Attribute(0.5, (0.4, 0.55), above=LEFT_WALL, at_most=RIGHT_WALL),
        "goal_velocity": _GOAL_VELOCITY,
    }

    def action_space(self) -> spaces.Space:
        return spaces.Discrete(3)

    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        state, arrived = _drive(state, (action - 1) * task["force"], task["gravity"], task)
        return state, torch.full_like(state[:, 0], -1.0), arrived


class MountainCarContinuous(_Valley):
    """Pays for its throttle, and earns 100 at the goal."""

    attributes: ClassVar = {
        "power": Attribute(0.0015, (0.001, 0.002)),
        "goal_position": Attribute(0.45, (0.35, 0.55), above=LEFT_WALL, at_most=RIGHT_WALL),
        "goal_velocity": _GOAL_VELOCITY,
    }

    def action_space(self) -> spaces.Space:
        return symmetric_box([1.0])

    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        throttle = action[:, 0]
        state, arrived = _drive(state, throttle * task["power"], GRAVITY, task)
        return state, 100 * arrived - 0.1 * throttle.square(), arrived


def _drive(
    state: Tensor, thrust: Tensor, gravity: Tensor | float, task: Task
) -> tuple[Tensor, Tensor]:
    position, speed = state.unbind(1)
    speed = (speed + thrust - gravity * (3 * position).cos()).clamp(-MAX_SPEED, MAX_SPEED)
    position = (position + speed).clamp(LEFT_WALL, RIGHT_WALL)
    speed = torch.where(position <= LEFT_WALL, speed.clamp(min=0), speed)
    arrived = (position >= task["goal_position"]) & (speed >= task["goal_velocity"])
    return torch.stack([position, speed], dim=1), arrived
