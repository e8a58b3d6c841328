"""A procedural grid world, in which layouts, goals and rules change from task to task."""

import math
import random
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from sequoia.core.errors import UsageError
from sequoia.envs.native import grid as maps
from sequoia.envs.native.dynamics import Attribute, Dynamics, Task, TaskValues

SIDE = 7
CELLS = SIDE * SIDE
FLOOR, WALL, LAVA, KEY, RED, BLUE = range(6)
#: For each cell, those that lie up, right, down and left of it. The edges wrap around.
NEIGHBOURS = [
    [
        (row + down) % SIDE * SIDE + (column + right) % SIDE
        for down, right in ((-1, 0), (0, 1), (1, 0), (0, -1))
    ]
    for row in range(SIDE)
    for column in range(SIDE)
]
FIRST_MAP = (
    *(0, 0, 0, 0, 0, 0, 0),
    *(0, 1, 1, 1, 0, 1, 0),
    *(0, 1, 0, 0, 0, 1, 0),
    *(0, 1, 0, 4, 0, 0, 0),
    *(0, 0, 0, 0, 0, 1, 0),
    *(0, 0, 1, 1, 1, 1, 0),
    *(0, 0, 0, 0, 0, 0, 0),
)
#: No start of a generated map is more steps than this from success.
LONGEST_SOLUTION = 16
_WALLS, _LAVA_CELLS = 10, 3
# Each rule comes alone before it comes with others, so that later tasks can reuse earlier skills.
_RULES = (
    (),
    ("lava",),
    ("decoy",),
    ("key",),
    ("lava", "decoy"),
    ("lava", "key"),
    ("decoy", "key"),
    ("lava", "decoy", "key"),
)
EPISODE_LIMIT = 24
#: Success earns the only reward, so a mean return is a success rate.
SOLVED_RETURN = 1.0
_PIXELS = 28
_PAPER, _LINE, _INK, _GOLD = (245, 243, 236), (220, 217, 207), (30, 30, 36), (190, 140, 0)
_GEM_COLOURS = {RED: (205, 35, 65), BLUE: (35, 105, 220)}
# Each pixel's place in a cell, from -1 to 1.
_Y, _X = np.meshgrid(*[np.linspace(-1, 1, _PIXELS)] * 2, indexing="ij")


def steps_to_succeed(cells: Sequence[int], goal: int) -> dict[int, float]:
    """Return the fewest steps from each start, or infinity where there is no way."""
    gems = [cell for cell in range(CELLS) if cells[cell] == goal]
    steps = _distances(cells, dict.fromkeys(gems, 0))
    if KEY in cells:
        key = cells.index(KEY)
        steps = _distances(cells, {key: steps[key]}) if key in steps else {}
    return {cell: steps.get(cell, math.inf) for cell in range(CELLS) if cells[cell] == FLOOR}


def generate(index: int, stream: random.Random) -> tuple[list[int], int]:
    """Return the cells and the goal of the task at `index` in a sequence.

    An empty map is solvable, and an obstacle stays only if the map still is.
    """
    rules = _RULES[index % len(_RULES)]
    # Python promises to keep the stream of `random()`, and not that of `shuffle` or `choice`.
    goal, decoy = (RED, BLUE) if stream.random() < 0.5 else (BLUE, RED)
    free = sorted(range(CELLS), key=lambda _: stream.random())

    cells = [FLOOR] * CELLS
    cells[free.pop()] = goal
    if "key" in rules:
        cells[free.pop()] = KEY
    obstacles = [WALL] * _WALLS + [LAVA] * _LAVA_CELLS * ("lava" in rules)
    obstacles += [decoy] * ("decoy" in rules)
    while obstacles and free:
        cell = free.pop()
        cells[cell] = obstacles[-1]
        if max(steps_to_succeed(cells, goal).values()) <= LONGEST_SOLUTION:
            obstacles.pop()
        else:
            cells[cell] = FLOOR
    return cells, goal


def _distances(cells: Sequence[int], ends: dict[int, int]) -> dict[int, int]:
    """Search breadth first from `ends`, which all have one distance, over the safe cells."""
    distances, queue = dict(ends), list(ends)
    for cell in queue:
        for neighbour in NEIGHBOURS[cell]:
            if neighbour not in distances and cells[neighbour] in (FLOOR, KEY):
                distances[neighbour] = distances[cell] + 1
                queue.append(neighbour)
    return distances


class Grid(Dynamics):
    """Reach the gem of your own colour, past walls and lava, and after the key if there is one.

    State: row, column, and whether the key has been taken. An observation holds the whole map and
    the goal, so no two tasks ask for different actions on the same one.
    """

    state_size = 3
    interpolates = False
    render_fps = 1 / 0.3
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


def picture(x: ArrayLike) -> NDArray[np.uint8]:
    """Draw one observation, which must be on the CPU, as RGB of shape [196, 196, 3]."""
    planes = np.asarray(x)
    kinds = np.where(planes.any(0), planes.argmax(0) + WALL, FLOOR)
    tiles = [[_tile(kind, locked=KEY in kinds) for kind in row] for row in kinds]
    tiles[SIDE // 2][SIDE // 2] = _agent(kinds[SIDE // 2, SIDE // 2])
    return np.vstack([np.hstack(row) for row in tiles])


def _tile(kind: int, *, locked: bool = False) -> NDArray[np.uint8]:
    tile = np.full((_PIXELS, _PIXELS, 3), _PAPER, np.uint8)
    if kind == WALL:
        tile[:] = (85, 88, 98)
    elif kind == LAVA:
        tile[:] = (250, 130, 30)
        tile[(_Y + 0.1 * np.sin(6 * _X)) % 0.66 < 0.16] = (255, 210, 90)
    elif kind == KEY:
        ring = abs(np.hypot(_X + 0.45, _Y) - 0.28) < 0.11
        shaft = (abs(_X - 0.3) < 0.5) & (abs(_Y) < 0.12)
        teeth = (abs(abs(_X - 0.55) - 0.16) < 0.09) & (abs(_Y - 0.2) < 0.2)
        tile[ring | shaft | teeth] = _GOLD
    elif kind in _GEM_COLOURS:
        tile[abs(_X) + abs(_Y) < 0.8] = _GEM_COLOURS[kind]
        if locked:
            tile[np.maximum(abs(_X), abs(_Y)) > 0.78] = _GOLD
    tile[0] = tile[:, 0] = _LINE
    return tile


def _agent(goal: int) -> NDArray[np.uint8]:
    tile = _tile(FLOOR)
    tile[np.hypot(_X, _Y) < 0.85] = _INK
    tile[np.hypot(_X, _Y) < 0.72] = _GEM_COLOURS[goal]
    tile[np.hypot(abs(_X) - 0.28, _Y + 0.15) < 0.16] = _PAPER
    return tile
