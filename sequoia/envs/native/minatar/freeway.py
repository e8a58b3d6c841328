"""MinAtar's Freeway."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute
from sequoia.envs.native.minatar.game import (
    DOWN,
    EPISODE_LIMIT,
    FULL_LINE,
    LAST,
    UP,
    Game,
    Parts,
    cells,
    heading,
    in_lanes,
    interval,
    on_line,
    tick,
    whole,
)

_LANES, _SPEEDS = 8, 5
_STEPS = 2501


class Freeway(Game):
    """Lead a chicken across eight lanes of cars, for 1 each time, until the time is up."""

    channels = ("chicken", "car", *(f"speed{each + 1}" for each in range(_SPEEDS)))
    #: A car is a mask of one bit. Its slowness, from 0 to 4, picks the channel of its trail.
    layout: ClassVar = {
        **dict.fromkeys(("y", "chicken_wait", "steps"), 1),
        **dict.fromkeys(("cars", "goes_right", "slowness", "car_waits"), _LANES),
    }
    attributes: ClassVar = {
        "chicken_interval": interval(3, sampled=(2, 4)),
        "chicken_column": whole(4, 0, LAST, sampled=(2, 8)),
        "car_interval": whole(2, 1, EPISODE_LIMIT, sampled=(1, 4)),
        "rightward_share": Attribute(0.5, sampled=(0.25, 1.0), at_least=0, at_most=1),
    }
    #: Each car's speed, then each car's direction.
    nb_start_draws = nb_play_draws = 2 * _LANES

    def start(self, rules: Parts, uniform: Tensor) -> Mapping[str, Tensor | int]:
        chicken = {"y": LAST, "chicken_wait": rules.chicken_interval}
        return {**chicken, "cars": 1, **_traffic(rules, uniform)}

    def play(self, now: Parts, rules: Parts, uniform: Tensor) -> tuple[Tensor, Tensor]:
        dy = heading(now.action, UP, DOWN) * (now.chicken_wait == 0)
        now.chicken_wait = tick(now.chicken_wait, dy != 0, rules.chicken_interval)
        y = (now.y + dy).clamp(max=LAST)
        crosses = y == 0
        for name, drawn in _traffic(rules, uniform).items():
            setattr(now, name, torch.where(crosses, drawn, getattr(now, name)))

        moves = now.car_waits == 0
        now.car_waits = tick(now.car_waits, moves, rules.car_interval + now.slowness)
        moved = torch.where(moves, _rotated(now.cars, now.goes_right == 1), now.cars)
        # The chicken is hit by a car that it walks into, and by one that drives into it.
        in_its_column = (now.cars | moved) >> rules.chicken_column & 1 == 1
        is_hit = (in_its_column & (cells(y, 1, _LANES) == y)).any(1, keepdim=True)
        now.y = torch.where(crosses | is_hit, LAST, y)
        now.cars, now.steps = moved, now.steps + 1
        return crosses, now.steps >= _STEPS

    def draw(self, now: Parts, rules: Parts) -> list[Tensor]:
        trails = in_lanes(_rotated(now.cars, now.goes_right == 0))
        slowness = in_lanes(now.slowness)
        return [
            on_line(now.y, 1 << rules.chicken_column),
            in_lanes(now.cars),
            *(torch.where(slowness == each, trails, 0) for each in range(_SPEEDS)),
        ]


def _traffic(rules: Parts, uniform: Tensor) -> dict[str, Tensor]:
    slowness = (uniform[:, :_LANES] * _SPEEDS).int()
    return {
        "slowness": slowness,
        "goes_right": (uniform[:, _LANES:] >= 1 - rules.rightward_share).int(),
        "car_waits": rules.car_interval + slowness - 1,
    }


def _rotated(masks: Tensor, to_the_right: Tensor) -> Tensor:
    rotated = torch.where(to_the_right, masks << 1 | masks >> LAST, masks >> 1 | masks << LAST)
    return rotated & FULL_LINE
