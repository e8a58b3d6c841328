"""MinAtar's Freeway."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute
from sequoia.envs.native.minatar.game import (
    DOWN,
    EPISODE_LIMIT,
    UP,
    Game,
    Parts,
    heading,
    interval,
    tick,
    whole,
)
from sequoia.envs.native.minatar.screens import LAST, cells, screen_of_things

_LANES, _SPEEDS = 8, 5
_STEPS = 2501


class Freeway(Game):
    """Lead a chicken across eight lanes of cars, for 1 each time, until the time is up."""

    channels = ("chicken", "car", *(f"speed{each + 1}" for each in range(_SPEEDS)))
    #: `cars` are their columns. A car's slowness, from 0 to 4, picks the channel of its trail.
    layout: ClassVar = {
        **dict.fromkeys(("y", "chicken_wait", "steps"), 1),
        **dict.fromkeys(("cars", "dx", "slowness", "car_waits"), _LANES),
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
        return {**chicken, **_traffic(rules, uniform)}

    def play(self, now: Parts, rules: Parts, uniform: Tensor) -> tuple[Tensor, Tensor]:
        dy = heading(now.action, UP, DOWN) * (now.chicken_wait == 0)
        now.chicken_wait = tick(now.chicken_wait, dy != 0, rules.chicken_interval)
        y = (now.y + dy).clamp(max=LAST)
        crosses = y == 0
        for name, drawn in _traffic(rules, uniform).items():
            setattr(now, name, torch.where(crosses, drawn, getattr(now, name)))

        moves = now.car_waits == 0
        now.car_waits = tick(now.car_waits, moves, rules.car_interval + now.slowness)
        moved = torch.where(moves, _wrapped(now.cars + now.dx), now.cars)
        # The chicken is hit by a car that it walks into, and by one that drives into it.
        in_its_column = (now.cars == rules.chicken_column) | (moved == rules.chicken_column)
        is_hit = (in_its_column & (cells(y, 1, _LANES) == y)).any(1, keepdim=True)
        now.y = torch.where(crosses | is_hit, LAST, y)
        now.cars, now.steps = moved, now.steps + 1
        return crosses, now.steps >= _STEPS

    def draw(self, now: Parts, rules: Parts) -> Tensor:
        chicken, lanes = (0, now.y, rules.chicken_column), cells(now.y, 1, _LANES)
        trails = 2 + now.slowness, lanes, _wrapped(now.cars - now.dx)
        return screen_of_things([chicken, (1, lanes, now.cars), trails], rules)


def _traffic(rules: Parts, uniform: Tensor) -> dict[str, Tensor]:
    slowness = (uniform[:, :_LANES] * _SPEEDS).int()
    return {
        "slowness": slowness,
        "dx": 2 * (uniform[:, _LANES:] >= 1 - rules.rightward_share).int() - 1,
        "car_waits": rules.car_interval + slowness - 1,
    }


def _wrapped(columns: Tensor) -> Tensor:
    return torch.where(columns < 0, LAST, torch.where(columns > LAST, 0, columns))
