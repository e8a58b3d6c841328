"""Pictures of a test environment's rows. They are for people, and no Method sees them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageColor, ImageDraw, ImageOps

from sequoia.core.errors import UsageError
from sequoia.envs.common_spaces import branches_of
from sequoia.envs.native import grid
from sequoia.envs.native.classic_control import (
    LEFT_WALL,
    RIGHT_WALL,
    TRACK_LIMIT,
    Acrobot,
    CartPole,
    Pendulum,
)
from sequoia.envs.native.classic_control import MountainCar as Car
from sequoia.envs.native.classic_control import MountainCarContinuous as ContinuousCar
from sequoia.envs.native.dynamics import Dynamics, checked_frame
from sequoia.envs.native.env import NativeEnv

#: Draws a row as it was. Most pictures of a long episode are never needed.
Shot = Callable[[], Image.Image]
_USUAL_STEP_SECONDS = 1 / 30
_NO_BOUND = 1e6
Point = tuple[float, float]
_PAPER, _GREY, _INK, _BLUE, _ORANGE = "#f5f3ec", "#b9b5a8", "#1e1e24", "#2369dc", "#e8731a"
_CHANNEL_COLOURS = (
    *("#56b4e9", "#e69f00", "#6f6f7a", "#009e73", "#f0e442"),
    *("#cc79a7", "#d55e00", "#f5f3ec", "#0072b2", "#9467bd"),
)
# Pillow draws jagged edges, which shrinking a larger picture smooths.
_OVERSIZE = 2


def take_shots(env: Any, tasks: list[Any], size: tuple[int, int]) -> list[Shot]:
    """Return a picture of each row, within `size`. `tasks` has each row's attributes."""
    if not isinstance(env, NativeEnv):
        frames = env.frames()
        if problem := next((each for each in frames if isinstance(each, str)), None):
            raise UsageError(f"No GIF can be made: {problem}")
        return [_fitted(frame, size).copy for frame in frames]
    rows = zip(env.row_states(), env.observe().x.cpu().numpy(), tasks, strict=True)
    space = env.single_observation_space.x
    return [
        partial(_native_picture, dynamics, state.numpy(), task, x, space, size)
        for (dynamics, state), x, task in rows
    ]


def step_seconds(env: Any, task: Any) -> float:
    """Return how long a step of the first row lasts, in the simulation or for a viewer."""
    is_native = isinstance(env, NativeEnv)
    if fps := (env.row_states()[0][0] if is_native else env).render_fps:
        return 1 / fps
    return (is_native and (task.get("tau") or task.get("dt"))) or _USUAL_STEP_SECONDS


def _native_picture(
    dynamics: Dynamics,
    state: np.ndarray,
    task: dict[str, Any],
    x: np.ndarray,
    space: Any,
    size: tuple[int, int],
) -> Image.Image:
    if (frame := dynamics.render(state, task)) is not None:
        return _fitted(checked_frame(dynamics, frame), size)
    if isinstance(dynamics, grid.Grid):
        return _fitted(grid.picture(x), size)
    if any(isinstance(dynamics, kind) and len(state) == kind.state_size for kind in _PAINTERS):
        # A simulation that blew up is reported when its episodes end.
        finite = np.nan_to_num(state, posinf=0, neginf=0).clip(-100, 100)
        return picture_of_state(dynamics, finite.tolist(), task, size)
    shares = _shares_of_range(x, space)
    return _fitted(_coloured(shares), size) if x.ndim in (2, 3) else _bars(shares.ravel(), size)


def _shares_of_range(x: np.ndarray, space: Any) -> np.ndarray:
    """Bring an observation into [0, 1]: by its bounds, or where it has none by a sigmoid."""
    x = np.nan_to_num(x.astype(np.float64))
    if not isinstance(space, spaces.Box):
        starts, sizes = branches_of(space)
        return ((x.ravel() - starts) / np.maximum(sizes - 1, 1)).reshape(x.shape)
    low, high = (
        each.astype(np.float64).clip(-_NO_BOUND, _NO_BOUND) for each in (space.low, space.high)
    )
    shares = ((x - low) / np.maximum(high - low, 1e-12)).clip(0, 1)
    return np.where(high - low < _NO_BOUND, shares, (1 + np.tanh(x / 2)) / 2)


def _coloured(shares: np.ndarray) -> np.ndarray:
    """Lay each channel over the earlier ones, in its own colour. Three with shades are RGB."""
    if shares.ndim == 3 and shares.shape[0] < min(shares.shape[1:]):
        shares = shares.transpose(1, 2, 0)
    shares = np.atleast_3d(shares)
    if shares.shape[2] == 3 and (shares % 1).any():
        return np.rint(255 * shares).astype(np.uint8)
    frame = np.full((*shares.shape[:2], 3), ImageColor.getrgb(_INK), np.float64)
    for channel, colour in zip(shares.transpose(2, 0, 1), cycle(_CHANNEL_COLOURS)):
        frame += channel[..., None] * (ImageColor.getrgb(colour) - frame)
    return np.rint(frame).astype(np.uint8)


def _bars(shares: np.ndarray, size: tuple[int, int]) -> Image.Image:
    canvas, count = _Canvas(size), len(shares)
    width = size[0] / size[1]
    canvas.show((width / 2, 0.5), 1.1 * width, 1.1)
    for index, share in enumerate(shares):
        place, thickness = (index + 0.5) * width / count, min(0.7 * width / count, 0.2)
        canvas.line([(place, 0), (place, 1)], thickness, _GREY)
        canvas.line([(place, 0), (place, share)], thickness, _BLUE)
    return canvas.finished()


def _fitted(frame: np.ndarray, size: tuple[int, int]) -> Image.Image:
    image = Image.fromarray(frame)
    # Pixel art that is enlarged a lot should keep its edges.
    is_tiny = image.width * 2 <= size[0] and image.height * 2 <= size[1]
    resampling = Image.Resampling.NEAREST if is_tiny else Image.Resampling.BILINEAR
    return ImageOps.contain(image, size, resampling)


class _Canvas:
    """Takes the world's coordinates, with y up."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._image = Image.new("RGB", (size[0] * _OVERSIZE, size[1] * _OVERSIZE), _PAPER)
        self._pen = ImageDraw.Draw(self._image)

    def show(self, centre: Point, width: float, height: float) -> None:
        """Fit at least so much of the world around `centre`."""
        self._centre = centre
        self._scale = min(self._image.width / width, self._image.height / height)

    def line(self, points: Sequence[Point], width: float, colour: str) -> None:
        pixels = min(max(_OVERSIZE, round(width * self._scale)), self._image.height)
        self._pen.line([self._pixel(each) for each in points], colour, pixels, joint="curve")

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        (x, y), pixels = self._pixel(centre), min(radius * self._scale, self._image.height)
        self._pen.ellipse((x - pixels, y - pixels, x + pixels, y + pixels), colour)

    def finished(self) -> Image.Image:
        return self._image.reduce(_OVERSIZE)

    def _pixel(self, point: Point) -> Point:
        return (
            self._image.width / 2 + (point[0] - self._centre[0]) * self._scale,
            self._image.height / 2 - (point[1] - self._centre[1]) * self._scale,
        )


def _cartpole(canvas: _Canvas, state: Sequence[float], task: dict[str, Any]) -> None:
    position, _, angle, _ = state
    pole, cart = 2 * task["length"], 0.3 * task["masscart"] ** (1 / 3)
    height = max(pole, 2.0)
    canvas.show((0, 0.4 * height), 2 * TRACK_LIMIT + 0.8, 1.4 * height)
    canvas.line([(-TRACK_LIMIT, 0), (TRACK_LIMIT, 0)], 0.04, _GREY)
    for end in (-TRACK_LIMIT, TRACK_LIMIT):
        canvas.line([(end, -0.2), (end, 0.2)], 0.04, _GREY)
    canvas.line([(position - cart, 0), (position + cart, 0)], cart, _BLUE)
    tip = (position + pole * math.sin(angle), pole * math.cos(angle))
    canvas.line([(position, 0), tip], 0.3 * math.sqrt(task["masspole"]), _ORANGE)
    canvas.disc((position, 0), 0.06, _INK)


def _pendulum(canvas: _Canvas, state: Sequence[float], task: dict[str, Any]) -> None:
    length, width = task["l"], 0.16 * math.sqrt(task["m"])
    side = 2.3 * max(length, 1.3)
    canvas.show((0, 0), side, side)
    canvas.line([(0, 0), (0, side)], 0.02, _GREY)
    tip = (-length * math.sin(state[0]), length * math.cos(state[0]))
    canvas.line([(0, 0), tip], width, _ORANGE)
    for end in ((0, 0), tip):
        canvas.disc(end, width / 2, _ORANGE)
    canvas.disc((0, 0), 0.05, _INK)


def _acrobot(canvas: _Canvas, state: Sequence[float], task: dict[str, Any]) -> None:
    upper, lower, length = state[0], state[0] + state[1], task["LINK_LENGTH_1"]
    side = 2.1 * (1 + max(length, 1.2))
    canvas.show((0, 0), side, side)
    canvas.line([(-side, 1), (side, 1)], 0.03, _GREY)
    joint = (length * math.sin(upper), -length * math.cos(upper))
    tip = (joint[0] + math.sin(lower), joint[1] - math.cos(lower))
    canvas.line([(0, 0), joint], 0.18 * math.sqrt(task["LINK_MASS_1"]), _BLUE)
    canvas.line([joint, tip], 0.18 * math.sqrt(task["LINK_MASS_2"]), _ORANGE)
    for hinge in ((0, 0), joint):
        canvas.disc(hinge, 0.11, _INK)


def _mountain_car(canvas: _Canvas, state: Sequence[float], task: dict[str, Any]) -> None:
    def above_road(x: float, height: float) -> Point:
        slope = math.atan(1.35 * math.cos(3 * x))
        return x - height * math.sin(slope), 0.45 * math.sin(3 * x) + height * math.cos(slope)

    width, position = RIGHT_WALL - LEFT_WALL, state[0]
    canvas.show((LEFT_WALL + width / 2, 0.1), width + 0.1, 1.25)
    canvas.line([above_road(LEFT_WALL + width * i / 48, 0) for i in range(49)], 0.015, _GREY)
    x, y = above_road(task["goal_position"], 0)
    canvas.line([(x, y), (x, y + 0.2)], 0.01, _INK)
    canvas.line([(x, y + 0.17), (x + 0.09, y + 0.17)], 0.06, _ORANGE)
    reach = 0.05 * math.cos(math.atan(1.35 * math.cos(3 * position)))
    canvas.line([above_road(position + side * reach, 0.07) for side in (-1.5, 1.5)], 0.06, _BLUE)
    for side in (-1, 1):
        canvas.disc(above_road(position + side * reach, 0.03), 0.025, _INK)


_Painter = Callable[[_Canvas, Sequence[float], dict[str, Any]], None]


_PAINTERS: dict[type[Dynamics], _Painter] = {
    CartPole: _cartpole,
    Pendulum: _pendulum,
    Acrobot: _acrobot,
    Car: _mountain_car,
    ContinuousCar: _mountain_car,
}


def picture_of_state(
    dynamics: Dynamics, state: Sequence[float], task: dict[str, Any], size: tuple[int, int]
) -> Image.Image:
    """Draw one row of a classic-control environment, whatever its sensors show."""
    canvas = _Canvas(size)
    paint = next(each for kind, each in _PAINTERS.items() if isinstance(dynamics, kind))
    paint(canvas, state, task)
    return canvas.finished()
