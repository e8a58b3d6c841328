"""Two links, driven at the joint between them (Sutton and Barto, 1998, section 11.3)."""

import math
from typing import ClassVar

import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, symmetric_box, wrap_angle

GRAVITY = 9.8
MAX_UPPER_SPIN = 4 * math.pi
MAX_LOWER_SPIN = 9 * math.pi


class Acrobot(Dynamics):
    """State: the upper link's angle, the lower link's angle to it, and the two spins.

    Gymnasium's LINK_LENGTH_2 is no attribute here, because it changes only the picture.
    """

    state_size = 4
    attributes: ClassVar = {
        "LINK_LENGTH_1": Attribute(1.0, (0.8, 1.2), above=0),
        "LINK_MASS_1": Attribute(1.0, (0.7, 1.3), above=0),
        "LINK_MASS_2": Attribute(1.0, (0.7, 1.3), above=0),
        "LINK_COM_POS_1": Attribute(0.5, (0.4, 0.6), above=0),
        "LINK_COM_POS_2": Attribute(0.5, (0.4, 0.6), above=0),
        "LINK_MOI": Attribute(1.0, (0.7, 1.3), above=0),
        "dt": Attribute(0.2, above=0),
    }

    def observation_space(self) -> spaces.Box:
        return symmetric_box([1.0, 1.0, 1.0, 1.0, MAX_UPPER_SPIN, MAX_LOWER_SPIN])

    def action_space(self) -> spaces.Space:
        return spaces.Discrete(3)

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        return 0.2 * uniform - 0.1

    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        torque, dt = action - 1, task["dt"][:, None]
        # One step of the classic Runge-Kutta method.
        k1 = _rates(state, torque, task)
        k2 = _rates(state + dt / 2 * k1, torque, task)
        k3 = _rates(state + dt / 2 * k2, torque, task)
        k4 = _rates(state + dt * k3, torque, task)
        moved = state + dt / 6 * (k1 + 2 * (k2 + k3) + k4)

        upper, lower = wrap_angle(moved[:, :2]).unbind(1)
        upper_spin = moved[:, 2].clamp(-MAX_UPPER_SPIN, MAX_UPPER_SPIN)
        lower_spin = moved[:, 3].clamp(-MAX_LOWER_SPIN, MAX_LOWER_SPIN)
        raised = upper.cos() + (upper + lower).cos() < -1
        state = torch.stack([upper, lower, upper_spin, lower_spin], dim=1)
        return state, raised.to(state.dtype) - 1, raised

    def observe(self, state: Tensor, task: Task) -> Tensor:
        upper, lower, upper_spin, lower_spin = state.unbind(1)
        angles = [upper.cos(), upper.sin(), lower.cos(), lower.sin()]
        return torch.stack([*angles, upper_spin, lower_spin], dim=1)


def _rates(state: Tensor, torque: Tensor, task: Task) -> Tensor:
    """Solve the equations of motion, mass matrix x spin rates = forces, by Cramer's rule."""
    upper, lower, upper_spin, lower_spin = state.unbind(1)
    length, moment = task["LINK_LENGTH_1"], task["LINK_MOI"]
    upper_lever = task["LINK_MASS_1"] * task["LINK_COM_POS_1"]
    lower_lever = task["LINK_MASS_2"] * task["LINK_COM_POS_2"]
    carried_lever = task["LINK_MASS_2"] * length
    coupling_cos, coupling_sin = (
        lower_lever * length * each for each in (lower.cos(), lower.sin())
    )

    m22 = lower_lever * task["LINK_COM_POS_2"] + moment
    m12 = m22 + coupling_cos
    m11 = upper_lever * task["LINK_COM_POS_1"] + carried_lever * length + moment
    m11 = m11 + m12 + coupling_cos

    lower_weight = GRAVITY * lower_lever * (upper + lower).sin()
    upper_weight = GRAVITY * (upper_lever + carried_lever) * upper.sin() + lower_weight
    upper_force = coupling_sin * lower_spin * (lower_spin + 2 * upper_spin) - upper_weight
    lower_force = torque - coupling_sin * upper_spin.square() - lower_weight

    determinant = m11 * m22 - m12.square()
    upper_rate = (m22 * upper_force - m12 * lower_force) / determinant
    lower_rate = (m11 * lower_force - m12 * upper_force) / determinant
    return torch.stack([upper_spin, lower_spin, upper_rate, lower_rate], dim=1)
