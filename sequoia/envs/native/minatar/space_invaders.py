"""MinAtar's Space Invaders."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from sequoia.envs.native.minatar.game import (
    FIRE,
    LEFT,
    RIGHT,
    Game,
    Parts,
    heading,
    interval,
    tick,
    whole,
)
from sequoia.envs.native.minatar.screens import LAST, SIDE, cells, on_line, screen_of_lines

_ALIENS_IN_A_ROW, _ROW_OF_ALIENS = 6, 0b0011111100
#: Ramping shortens the aliens' interval down to this.
_RAMP_END = 6


class SpaceInvaders(Game):
    """Shoot waves of aliens, for 1 each, before they land or shoot the cannon."""

    channels = ("cannon", "alien", "alien_left", "alien_right", "friendly_bullet", "enemy_bullet")
    #: No line holds two bullets of one side, since each side fires once in a step at most.
    layout: ClassVar = {
        **dict.fromkeys(("x", "cannon_wait", "march_wait", "shot_wait"), 1),
        **dict.fromkeys(("goes_right", "survivors", "level"), 1),
        **dict.fromkeys(("aliens", "bullets", "shots"), SIDE),
    }
    attributes: ClassVar = {
        "alien_rows": whole(4, 1, 6, sampled=(3, 5)),
        "march_interval": interval(12, sampled=(8, 16)),
        "shot_interval": interval(10, sampled=(6, 15)),
        "cannon_interval": interval(5, sampled=(3, 6)),
    }

    def start(self, rules: Parts, uniform: Tensor) -> Mapping[str, Tensor | int]:
        waits = {"march_wait": rules.march_interval, "shot_wait": rules.shot_interval}
        return {"x": 5, **waits, **_wave(rules)}

    def play(self, now: Parts, rules: Parts, uniform: Tensor) -> tuple[Tensor, Tensor]:
        lines = cells(now.x)
        fires = (now.action == FIRE) & (now.cannon_wait == 0)
        now.cannon_wait = tick(now.cannon_wait, fires, rules.cannon_interval)
        now.x = (now.x + heading(now.action, LEFT, RIGHT)).clamp(0, LAST)
        cannon = 1 << now.x
        bullets = torch.where(lines == LAST, 0, now.bullets.roll(-1, 1))
        bullets = torch.where(fires & (lines == LAST - 1), cannon, bullets)
        shots = torch.where(lines == 0, 0, now.shots.roll(1, 1))

        before = now.aliens[:, LAST:]
        lands = _march(now, rules)
        is_hit = (shots[:, LAST:] | before | now.aliens[:, LAST:]) & cannon != 0

        shoots = now.shot_wait == 0
        now.shot_wait = tick(now.shot_wait, shoots, rules.shot_interval)
        now.shots = shots | torch.where(shoots, _shooter(now.aliens, now.x), 0)

        struck = now.aliens & bullets
        kills = (struck != 0).sum(1, keepdim=True, dtype=torch.int32)
        now.aliens, now.bullets = now.aliens ^ struck, bullets ^ struck
        now.survivors = now.survivors - kills
        is_cleared = now.survivors == 0
        for name, fresh in _wave(rules).items():
            setattr(now, name, torch.where(is_cleared, fresh, getattr(now, name)))
        if self.difficulty_ramping:
            now.level = now.level + (is_cleared & (rules.march_interval - now.level > _RAMP_END))
        return kills, is_hit | lands

    def draw(self, now: Parts, rules: Parts) -> Tensor:
        rightward = now.aliens * now.goes_right
        cannon = on_line(LAST, 1 << now.x)
        aliens = now.aliens, now.aliens - rightward, rightward
        return screen_of_lines([cannon, *aliens, now.bullets, now.shots], rules)


def _wave(rules: Parts) -> dict[str, Tensor]:
    is_filled = cells(rules.alien_rows) < rules.alien_rows
    return {
        "aliens": is_filled.int() * _ROW_OF_ALIENS,
        "survivors": rules.alien_rows * _ALIENS_IN_A_ROW,
    }


def _march(now: Parts, rules: Parts) -> Tensor:
    """Move the aliens along, or down at an edge, and return whether they left the last line."""
    marches = now.march_wait == 0
    steps = torch.minimum(now.survivors, rules.march_interval - now.level)
    now.march_wait = tick(now.march_wait, marches, steps)
    at_edge = _columns(now.aliens) >> LAST * now.goes_right & 1 == 1
    descends = marches & at_edge
    lands = descends & (now.aliens[:, LAST:] != 0)
    along = torch.where(now.goes_right == 1, now.aliens << 1, now.aliens >> 1)
    moved = torch.where(at_edge, now.aliens.roll(1, 1), along)
    now.aliens = torch.where(marches, moved, now.aliens)
    now.goes_right = now.goes_right ^ descends
    return lands


def _columns(aliens: Tensor) -> Tensor:
    """Return the mask of the columns that hold an alien."""
    return functools.reduce(torch.bitwise_or, aliens.split(1, dim=1))


def _shooter(aliens: Tensor, x: Tensor) -> Tensor:
    """Return a channel of the lowest alien in the column nearest to `x`, the left one of two."""
    places = cells(x)
    ranks = (places - x).abs() << 4 | places
    is_empty = _columns(aliens) >> places & 1 == 0
    column = 1 << (torch.where(is_empty, 255, ranks).amin(1, keepdim=True) & 15)
    line = torch.where(aliens & column != 0, places, -1).amax(1, keepdim=True)
    return on_line(line, column)
