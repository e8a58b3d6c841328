"""Observations of the grid world, drawn for people."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sequoia.envs.native.grid.maps import BLUE, FLOOR, KEY, LAVA, RED, SIDE, WALL

_PIXELS = 28
_PAPER, _LINE, _INK, _GOLD = (245, 243, 236), (220, 217, 207), (30, 30, 36), (190, 140, 0)
_GEM_COLOURS = {RED: (205, 35, 65), BLUE: (35, 105, 220)}
# Each pixel's place in a cell, from -1 to 1.
_Y, _X = np.meshgrid(*[np.linspace(-1, 1, _PIXELS)] * 2, indexing="ij")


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
