"""MinAtar's Asterix."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from sequoia.envs.native.dynamics import Attribute
from sequoia.envs.native.minatar.game import (
    DOWN,
    LEFT,
    RIGHT,
    UP,
    Game,
    Parts,
    heading,
    interval,
    tick,
)
from sequoia.envs.native.minatar.screens import LAST, cells, is_on_screen, screen_of_things

_LANES = 8
#: The column of a free lane's thing, so far off the screen that its trail is too.
_NOWHERE = -9


class Asterix(Game):
    """Collect the gold that crosses the screen, for 1 each, and avoid the enemies that cross it."""

    channels = ("player", "enemy", "trail", "gold")
    #: `things` are their columns, one for each lane.
    layout: ClassVar = {
        **dict.fromkeys(("x", "y", "spawn_wait", "move_wait", "steps"), 1),
        **dict.fromkeys(("things", "dx", "is_gold"), _LANES),
    }
    attributes: ClassVar = {
        "spawn_interval": interval(10, sampled=(6, 14)),
        "move_interval": interval(5, sampled=(3, 7)),
        "ramp_interval": interval(102, sampled=(60, 200)),
        "gold_share": Attribute(1 / 3, sampled=(0.25, 0.5), at_least=0, at_most=1),
    }
    #: A new thing's direction, its kind and its lane.
    nb_play_draws = 3

    def start(self, rules: Parts, uniform: Tensor) -> Mapping[str, Tensor | int]:
        return {
            "x": 5,
            "y": 5,
            "things": _NOWHERE,
            "spawn_wait": rules.spawn_interval,
            "move_wait": rules.move_interval,
        }

    def play(self, now: Parts, rules: Parts, uniform: Tensor) -> tuple[Tensor, Tensor]:
        spawns, moves = now.spawn_wait == 0, now.move_wait == 0
        level = now.steps // rules.ramp_interval
        now.spawn_wait = tick(now.spawn_wait, spawns, rules.spawn_interval - level)
        now.move_wait = tick(now.move_wait, moves, rules.move_interval - (level >> 1))
        now.steps = now.steps + int(self.difficulty_ramping)

        is_free = now.things == _NOWHERE
        free_so_far = is_free.cumsum(1)
        enters = (
            spawns & is_free & (free_so_far == (uniform[:, 2:] * free_so_far[:, -1:]).int() + 1)
        )
        from_left, is_gold = uniform[:, :1] < 0.5, uniform[:, 1:2] < rules.gold_share
        now.dx = torch.where(enters, 2 * from_left.int() - 1, now.dx)
        now.is_gold = torch.where(enters, is_gold, now.is_gold)
        things = torch.where(enters, LAST * (~from_left).int(), now.things)

        now.x = (now.x + heading(now.action, LEFT, RIGHT)).clamp(0, LAST)
        now.y = (now.y + heading(now.action, UP, DOWN)).clamp(1, _LANES)
        # The player meets what it walks into, and then what moves into it.
        moved = torch.where(moves, things + now.dx, things)
        meets = (cells(things, 1, _LANES) == now.y) & ((things == now.x) | (moved == now.x))
        collects = meets & (now.is_gold == 1)
        now.things = torch.where(is_on_screen(moved) & ~collects, moved, _NOWHERE)
        return collects.any(1, keepdim=True), (meets & ~collects).any(1, keepdim=True)

    def draw(self, now: Parts, rules: Parts) -> Tensor:
        lanes = cells(now.y, 1, _LANES)
        things, trails = (1 + 2 * now.is_gold, lanes, now.things), (2, lanes, now.things - now.dx)
        return screen_of_things([(0, now.y, now.x), things, trails], rules)
