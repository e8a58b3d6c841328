"""Two ways to a game's screen, [rows, 10, 10, channels], mirrored and ordered as its task says."""

from collections.abc import Sequence
from types import SimpleNamespace as Parts

import torch
from torch import Tensor

SIDE = 10
LAST = SIDE - 1
#: A line of the screen is a bit mask, whose lowest bit is its leftmost cell.
FULL_LINE = (1 << SIDE) - 1
_HALF = SIDE // 2


def cells(like: Tensor, first: int = 0, last: int = LAST) -> Tensor:
    """Return the numbers of the screen's lines, or of its columns, on the device of `like`."""
    return torch.arange(first, last + 1, dtype=torch.int32, device=like.device)


def on_line(line: Tensor | int, mask: Tensor) -> Tensor:
    """Return a channel that is empty but for `mask` on one line."""
    return torch.where(cells(mask) == line, mask, 0)


def screen_of_lines(channels: Sequence[Tensor], rules: Parts) -> Tensor:
    """Draw each channel from its lines, top to bottom, which are masks of shape [rows, 10]."""
    # A cell's channels are the bytes of one word, since loops over so few do not vectorise.
    count = len(channels)
    word = torch.int32 if count <= torch.int32.itemsize else torch.int64
    lines = torch.stack(list(channels), dim=1).to(word)
    places = 8 * rules.channel_order[:, :, None].to(word)
    # Half a line fits in a byte, so one shift of a word reads a cell in all channels.
    left, right = (
        (half << places).sum(1, dtype=word) for half in (lines & FULL_LINE >> _HALF, lines >> _HALF)
    )
    mirrored = rules.mirrored == 1
    halves = torch.stack([right.where(mirrored, left), left.where(mirrored, right)], dim=2)
    halves, columns = halves.view(len(lines), -1, 1), cells(lines, 0, _HALF - 1)
    words = torch.where(mirrored[..., None], halves >> _HALF - 1 - columns, halves >> columns)
    words = words & int("01" * count, 16)
    return words.view(-1, SIDE, SIDE, 1).view(torch.uint8)[..., :count].contiguous()


def screen_of_things(things: Sequence[tuple[Tensor | int, Tensor, Tensor]], rules: Parts) -> Tensor:
    """Draw things of one cell, from their channels, lines and columns. It is faster for a few.

    A thing whose column is off the screen is left out. The first is the player, who never is.
    """
    order = rules.channel_order
    indices: list[Tensor] = []
    for channel, line, column in things:
        line, column = torch.broadcast_tensors(line, column)
        place = order.expand(len(line), -1).gather(1, (torch.zeros_like(line) + channel).long())
        shown = torch.where(rules.mirrored == 1, LAST - column, column)
        index = (SIDE * line + shown) * order.shape[1] + place
        indices.append(index.where(is_on_screen(column), indices[0]) if indices else index)
    screen = order.new_zeros(len(index), SIDE * SIDE * order.shape[1], dtype=torch.uint8)
    return screen.scatter(1, torch.cat(indices, dim=1).long(), 1).view(len(index), SIDE, SIDE, -1)


def is_on_screen(column: Tensor) -> Tensor:
    return (column >= 0) & (column <= LAST)
