"""Maps on the host: what they hold, how far their goal is, and how they are generated."""

import math
import random
from collections.abc import Sequence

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
