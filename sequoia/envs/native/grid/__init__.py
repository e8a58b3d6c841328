"""A procedural grid world, in which layouts, goals and rules change from task to task."""

from sequoia.envs.native.grid.drawing import picture
from sequoia.envs.native.grid.world import EPISODE_LIMIT, SOLVED_RETURN, Grid, random_return

__all__ = ["EPISODE_LIMIT", "SOLVED_RETURN", "Grid", "picture", "random_return"]
