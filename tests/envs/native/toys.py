"""Small environments of a user's own, whose every step can be worked out by hand."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces

from sequoia.envs import Attribute, Dynamics


@dataclass(frozen=True)
class Counter(Dynamics):
    """It shows its mark and its count of steps, and pays `pay` times the action."""

    max_episode_steps: int = 5
    mark: int = 1
    choices: int = 3
    state_size = 1
    state_dtype = torch.int32
    attributes: ClassVar = {"pay": Attribute(1.0, (1, 9), whole=True)}

    def observation_space(self):
        return spaces.Box(0, 100, (2,), np.int32)

    def action_space(self):
        return spaces.Discrete(self.choices)

    def initial_state(self, uniform, task):
        return torch.zeros_like(uniform, dtype=torch.int32)

    def step(self, state, action, task):
        return state + 1, task["pay"] * action, state[:, 0] < 0

    def observe(self, state, task):
        return torch.cat([torch.full_like(state, self.mark), state], 1)


class Maze(Dynamics):
    """A slippery corridor, seen as an image. Its ends are masked, and a masked move costs 100."""

    max_episode_steps = 6
    state_size, state_dtype, nb_step_draws = 1, torch.int64, 1
    cells = torch.arange(25).view(5, 5, 1)

    def observation_space(self):
        return spaces.Box(0, 1, (5, 5, 1), np.uint8)

    def action_space(self):
        return spaces.Discrete(2)

    def initial_state(self, uniform, task):
        return (3 * uniform).long()

    def step(self, state, action, task, uniform):
        is_allowed = self.action_mask(state, task).gather(1, action[:, None])[:, 0]
        moved = (state + (2 * action[:, None] - 1) * (uniform > 0.25)).clamp(0, 2)
        return moved, torch.where(is_allowed, 1.0, -100.0), moved[:, 0] < 0

    def observe(self, state, task):
        return (self.cells == state[:, :, None, None]).to(torch.uint8)

    def action_mask(self, state, task):
        return torch.cat([state > 0, state < 2], 1)


class WideMaze(Maze):
    """The same in three channels, with no mask and a third action."""

    def observation_space(self):
        return spaces.Box(0, 1, (5, 5, 3), np.uint8)

    def action_space(self):
        return spaces.Discrete(3)

    def step(self, state, action, task, uniform):
        return (state + action[:, None]) % 3, uniform[:, 0], state[:, 0] < 0

    def observe(self, state, task):
        return super().observe(state, task).expand(-1, 5, 5, 3)

    def action_mask(self, state, task):
        return None


COUNTER = Counter(mark=7)
