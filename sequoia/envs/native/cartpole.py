"""A pole balanced on a cart (Barto, Sutton and Anderson, 1983)."""

import math
from typing import ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, symmetric_box

TRACK_LIMIT = 2.4
ANGLE_LIMIT = math.radians(12)


class CartPole(Dynamics):
    """State: position, speed, angle, spin. `length` is half the pole's."""

    state_size = 4
    attributes: ClassVar = {
        "gravity": Attribute(9.8, (4.9, 19.6)),
        "masscart": Attribute(1.0, (0.5, 2.0), above=0),
        "masspole": Attribute(0.1, (0.05, 0.2), above=0),
        "length": Attribute(0.5, (0.25, 1.0), above=0),
        "force_mag": Attribute(10.0, (5.0, 20.0)),
        "tau": Attribute(0.02, above=0),
    }

    def observation_space(self) -> spaces.Box:
        return symmetric_box([2 * TRACK_LIMIT, math.inf, 2 * ANGLE_LIMIT, math.inf])

    def action_space(self) -> spaces.Space:
        return spaces.Discrete(2)

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        return 0.1 * uniform - 0.05

    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, spin = state.unbind(1)
        sin, cos = angle.sin(), angle.cos()
        mass = task["masscart"] + task["masspole"]
        pole_share = task["masspole"] / mass
        lever = pole_share * task["length"]

        push = (2 * action - 1) * (task["force_mag"] / mass) + lever * spin.square() * sin
        inertia = task["length"] * (4 / 3 - pole_share * cos.square())
        spin_rate = (task["gravity"] * sin - push * cos) / inertia
        speed_rate = push - lever * spin_rate * cos

        rates = torch.stack([speed, speed_rate, spin, spin_rate], dim=1)
        state = state + task["tau"][:, None] * rates
        fell = (state[:, 0].abs() > TRACK_LIMIT) | (state[:, 2].abs() > ANGLE_LIMIT)
        return state, torch.ones_like(speed), fell
