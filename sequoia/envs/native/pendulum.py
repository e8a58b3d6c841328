"""A pendulum that has to be swung up and held."""

import math
from typing import ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, symmetric_box, wrap_angle

MAX_SPIN = 8.0
MAX_TORQUE = 2.0


class Pendulum(Dynamics):
    """State: the angle from upright, and the spin."""

    state_size = 2
    attributes: ClassVar = {
        "g": Attribute(10.0, (7.0, 13.0)),
        "m": Attribute(1.0, (0.7, 1.3), above=0),
        "l": Attribute(1.0, (0.7, 1.3), above=0),
        "dt": Attribute(0.05, above=0),
    }

    def observation_space(self) -> spaces.Box:
        return symmetric_box([1.0, 1.0, MAX_SPIN])

    def action_space(self) -> spaces.Space:
        return symmetric_box([MAX_TORQUE])

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        angle, spin = (2 * uniform - 1).unbind(1)
        return torch.stack([math.pi * angle, spin], dim=1)

    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        angle, spin = state.unbind(1)
        torque = action[:, 0]
        cost = wrap_angle(angle).square() + 0.1 * spin.square() + 0.001 * torque.square()

        inertia = task["m"] * task["l"].square() / 3
        spin_rate = 1.5 * task["g"] / task["l"] * angle.sin() + torque / inertia
        spin = (spin + task["dt"] * spin_rate).clamp(-MAX_SPIN, MAX_SPIN)
        # Unwrapped, the angle of a spinning pendulum would outgrow float32's precision.
        angle = wrap_angle(angle + task["dt"] * spin)
        return torch.stack([angle, spin], dim=1), -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor, task: Task) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], dim=1)
