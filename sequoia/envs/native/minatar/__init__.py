"""Four games of MinAtar (Young and Tian, 2019), written from their rules as tensor functions."""

from sequoia.envs.native.minatar.asterix import Asterix
from sequoia.envs.native.minatar.breakout import Breakout
from sequoia.envs.native.minatar.freeway import Freeway
from sequoia.envs.native.minatar.game import EPISODE_LIMIT, Game
from sequoia.envs.native.minatar.space_invaders import SpaceInvaders

GAMES: dict[str, Game] = {
    f"MinAtar{game.__name__}-v1": game(max_episode_steps=EPISODE_LIMIT)
    for game in (Breakout, Asterix, Freeway, SpaceInvaders)
}
