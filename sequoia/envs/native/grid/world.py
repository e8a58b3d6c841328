"""The grid world's rules, as tensor functions."""

import math
import random
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sequoia.core.errors import UsageError
from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, TaskValues
from sequoia.envs.native.grid import maps
from sequoia.envs.native.grid.maps import BLUE, CELLS, FLOOR, KEY, LAVA, RED, SIDE, WALL

EPISODE_LIMIT = 24
#: Success earns the only reward, so a mean return is a success rate.
SOLVED_RETURN = 1.0


class Grid(Dynamics):
    """Reach the gem of your own colour, past walls and lava, and after the key if there is one.

    State: row, column, and whether the key has been taken. An observation holds the whole map and
    the goal, so no two tasks ask for different actions on the same one.
    """

    state_size = 3
    interpolates = False
    attributes: ClassVar = {
        "cells": Attribute(tuple(map(float, maps.FIRST_MAP)), at_least=FLOOR, at_most=BLUE),
        "goal": Attribute(float(RED), at_least=RED, at_most=BLUE),
    }

    @property
    def nb_draws(self) -> int:
        return 1

    def observation_space(self) -> spaces.Box:
        return spaces.Box(0, 1, (BLUE - FLOOR, SIDE, SIDE), np.float32)

    def action_space(self) -> spaces.Space:
        return spaces.Discrete(4)

    def initial_state(self, uniform: Tensor, task: Task) -> Tensor:
        floors_so_far = (task["cells"] == FLOOR).cumsum(1)
        cell = (floors_so_far <= uniform * floors_so_far[:, -1:]).sum(1)
        return torch.stack([cell // SIDE, cell % SIDE, torch.zeros_like(cell)], dim=1).float()

    def step(self, state: Tensor, action: Tensor, task: Task) -> tuple[Tensor, Tensor, Tensor]:
        row, column, has_key = state.long().unbind(1)
        row = (row + (action == 2).long() - (action == 0).long()) % SIDE
        column = (column + (action == 1).long() - (action == 3).long()) % SIDE
        ahead = _cells_at((row * SIDE + column)[:, None], task)[:, 0]

        locked = (task["cells"] == KEY).any(1) & (has_key == 0)
        blocked = (ahead == WALL) | (locked & (ahead >= RED))
        moved = torch.stack([row, column, has_key | (ahead == KEY)], dim=1).float()
        succeeded = ~blocked & (ahead == task["goal"])
        ended = ~blocked & ((ahead == LAVA) | (ahead >= RED))
        return torch.where(blocked[:, None], state, moved), succeeded.float(), ended

    def observe(self, state: Tensor, task: Task) -> Tensor:
        # Centred on the agent, so that a skill looks the same wherever it is needed.
        row, column, has_key = state.long()[:, :, None].unbind(1)
        offsets = torch.arange(SIDE, device=state.device) - SIDE // 2
        rows, columns = (row + offsets) % SIDE, (column + offsets) % SIDE
        seen = _cells_at((rows[:, :, None] * SIDE + columns[:, None]).flatten(1), task)
        seen = torch.where((seen == KEY) & (has_key == 1), FLOOR, seen)
        is_agent = torch.arange(CELLS, device=state.device) == CELLS // 2
        seen = torch.where(is_agent, task["goal"][:, None], seen)
        kinds = torch.arange(WALL, BLUE + 1, device=state.device)
        return (seen[:, None] == kinds[:, None]).float().unflatten(2, (SIDE, SIDE))

    def sample_tasks(self, count: int, seed: int) -> list[TaskValues]:
        stream = random.Random(seed)
        drawn = [maps.generate(index, stream) for index in range(1, count)]
        return [
            {"cells": [float(each) for each in cells], "goal": float(goal)}
            for cells, goal in [(maps.FIRST_MAP, RED), *drawn]
        ]

    def check_task(self, task: TaskValues, index: int) -> None:
        for name, values in (("cells", task["cells"]), ("goal", [task["goal"]])):
            if fractions := [each for each in values if each != int(each)]:
                raise UsageError(f"{name} of task {index} takes whole numbers, not {fractions[0]}.")
        cells, goal = [int(each) for each in task["cells"]], int(task["goal"])
        if goal not in cells:
            raise UsageError(f"Task {index} has the goal {goal}, but no such gem in its cells.")
        if FLOOR not in cells:
            raise UsageError(f"Task {index} has no floor ({FLOOR}) to start on.")
        if cells.count(KEY) > 1:
            raise UsageError(f"Task {index} has {cells.count(KEY)} keys ({KEY}); one is the most.")

        start, steps = max(maps.steps_to_succeed(cells, goal).items(), key=lambda each: each[1])
        cannot = f"Task {index} cannot be solved from row {start // SIDE}, column {start % SIDE}"
        if steps == math.inf:
            way = "to the key and on to the goal" if KEY in cells else "to the goal"
            raise UsageError(f"{cannot} (counted from 0): no safe path leads {way}.")
        if steps > self.max_episode_steps:
            raise UsageError(
                f"{cannot} (counted from 0) in time: that takes {steps} steps, "
                f"and max_episode_steps is {self.max_episode_steps}."
            )


def random_return(task: TaskValues, max_episode_steps: int = EPISODE_LIMIT) -> float:
    """Return the mean return of uniformly random actions, exact to four decimals."""
    # Every state, in the order of its number, with every action.
    every = torch.cartesian_prod(*(torch.arange(size) for size in (SIDE, SIDE, 2, 4)))
    as_tensors = {name: torch.tensor([value]) for name, value in task.items()}
    state, reward, ended = Grid(max_episode_steps).step(
        every[:, :3].float(), every[:, 3], as_tensors
    )
    row, column, has_key = state.long().unbind(1)
    following = (row * SIDE + column) * 2 + has_key

    values = torch.zeros(CELLS * 2, dtype=torch.float64)
    for _ in range(max_episode_steps):
        values = (reward + ~ended * values[following]).view(-1, 4).mean(1)
    return round(values[::2][as_tensors["cells"][0] == FLOOR].mean().item(), 4)


def _cells_at(cells: Tensor, task: Task) -> Tensor:
    return task["cells"].expand(len(cells), -1).gather(1, cells)
