"""MinAtar's Breakout."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from sequoia.envs.native.minatar.game import (
    LEFT,
    RIGHT,
    Game,
    Parts,
    heading,
    interval,
    tick,
    whole,
)
from sequoia.envs.native.minatar.screens import (
    FULL_LINE,
    LAST,
    SIDE,
    cells,
    on_line,
    screen_of_lines,
)

# Their 30 cells are the bits of one number.
_MOST_ROWS = 3


class Breakout(Game):
    """Bounce a ball off a paddle and into rows of bricks, each of which pays 1."""

    channels = ("paddle", "ball", "trail", "brick")
    layout: ClassVar = dict.fromkeys(
        ("paddle", "x", "y", "dx", "dy", "trail_x", "trail_y", "ball_wait", "on_brick", "bricks"), 1
    )
    attributes: ClassVar = {
        "brick_rows": whole(3, 1, _MOST_ROWS, sampled=(2, 3)),
        "top_brick_row": whole(1, 1, 4, sampled=(1, 3)),
        "paddle_width": whole(1, 1, 5, sampled=(1, 2)),
        "ball_interval": interval(1, sampled=(1, 2)),
    }
    nb_start_draws = 1

    def start(self, rules: Parts, uniform: Tensor) -> Mapping[str, Tensor | int]:
        from_right = (uniform >= 0.5).int()
        x, y = LAST * from_right, rules.top_brick_row + rules.brick_rows - 1
        ball = {"x": x, "y": y, "trail_x": x, "trail_y": y, "dx": 1 - 2 * from_right, "dy": 1}
        return {**ball, "paddle": 4, "bricks": _full_wall(rules)}

    def play(self, now: Parts, rules: Parts, uniform: Tensor) -> tuple[Tensor, Tensor]:
        paddle = (now.paddle + heading(now.action, LEFT, RIGHT)).clamp(min=0)
        now.paddle = torch.minimum(paddle, SIDE - rules.paddle_width)
        moves = now.ball_wait == 0
        now.ball_wait = tick(now.ball_wait, moves, rules.ball_interval)

        x, y = (now.x + now.dx).clamp(0, LAST), (now.y + now.dy).clamp(0, LAST)
        on_brick = _bricks_in_line(now.bricks, y, rules) >> x & 1
        # A ball that came from a brick passes through the next ones.
        breaks = moves & (on_brick > now.on_brick)
        lands = moves & (y == LAST)
        paddle = _paddle(now, rules)
        from_above = paddle >> now.x & 1 == 1
        on_corner = lands & ~from_above & (paddle >> x & 1 == 1)
        rebounds = breaks | lands & from_above | on_corner

        bricks = now.bricks ^ breaks.int() << (SIDE * (y - rules.top_brick_row) + x).clamp(0, 30)
        now.bricks = torch.where(lands & (bricks == 0), _full_wall(rules), bricks)
        ball = {
            "x": x,
            "y": torch.where(rebounds, now.y, y),
            "dx": torch.where((x == now.x) ^ on_corner, -now.dx, now.dx),
            "dy": torch.where(rebounds | (y == now.y), -now.dy, now.dy),
            "trail_x": now.x,
            "trail_y": now.y,
            "on_brick": on_brick,
        }
        for name, moved in ball.items():
            setattr(now, name, torch.where(moves, moved, getattr(now, name)))
        return breaks, lands & ~rebounds

    def draw(self, now: Parts, rules: Parts) -> Tensor:
        channels = [
            on_line(LAST, _paddle(now, rules)),
            on_line(now.y, 1 << now.x),
            on_line(now.trail_y, 1 << now.trail_x),
            _bricks_in_line(now.bricks, cells(now.bricks), rules),
        ]
        return screen_of_lines(channels, rules)


def _paddle(now: Parts, rules: Parts) -> Tensor:
    return (1 << rules.paddle_width) - 1 << now.paddle


def _full_wall(rules: Parts) -> Tensor:
    return (1 << SIDE * rules.brick_rows) - 1


def _bricks_in_line(bricks: Tensor, line: Tensor, rules: Parts) -> Tensor:
    # Each line that cannot hold bricks reads the two spare bits, which are 0.
    row = line - rules.top_brick_row
    return bricks >> SIDE * torch.where(row < 0, _MOST_ROWS, row.clamp(max=_MOST_ROWS)) & FULL_LINE
