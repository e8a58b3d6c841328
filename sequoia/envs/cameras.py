"""Pictures of a test environment's rows. They are for people, and no Method sees them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from sequoia.core.errors import UsageError
from sequoia.envs.batched import BatchedEnv
from sequoia.envs.native import grid
from sequoia.envs.native.pictures import picture_of_state

#: Draws a row as it was. Most pictures of a long episode are never needed.
Shot = Callable[[], Image.Image]
_USUAL_STEP_SECONDS, _GRID_STEP_SECONDS = 1 / 30, 0.3


def take_shots(env: Any, tasks: list[Any], size: tuple[int, int]) -> list[Shot]:
    """Return a picture of each row, within `size`. `tasks` has each row's attributes."""
    if not isinstance(env, BatchedEnv):
        frames = env.frames()
        if problem := next((each for each in frames if isinstance(each, str)), None):
            raise UsageError(f"No GIF can be made: {problem}")
        return [_fitted(frame, size).copy for frame in frames]
    if isinstance(env.dynamics, grid.Grid):
        return [partial(_grid_picture, x, size) for x in env.observe().x.cpu().numpy()]
    # A simulation that blew up is reported when its episodes end.
    states = env.state.nan_to_num(0, 0, 0).clamp(-100, 100).tolist()
    rows = zip(states, tasks, strict=True)
    return [partial(picture_of_state, env.dynamics, state, task, size) for state, task in rows]


def step_seconds(env: Any, task: Any) -> float:
    """Return how long a step lasts, in the simulation or for a viewer."""
    if not isinstance(env, BatchedEnv):
        return 1 / env.render_fps if env.render_fps else _USUAL_STEP_SECONDS
    if isinstance(env.dynamics, grid.Grid):
        return _GRID_STEP_SECONDS
    return task.get("tau") or task.get("dt") or _USUAL_STEP_SECONDS


def _grid_picture(x: np.ndarray, size: tuple[int, int]) -> Image.Image:
    return _fitted(grid.picture(x), size)


def _fitted(frame: np.ndarray, size: tuple[int, int]) -> Image.Image:
    image = Image.fromarray(frame)
    # Pixel art that is enlarged a lot should keep its edges.
    is_tiny = image.width * 2 <= size[0] and image.height * 2 <= size[1]
    resampling = Image.Resampling.NEAREST if is_tiny else Image.Resampling.BILINEAR
    return ImageOps.contain(image, size, resampling)
