"""Episodes on which our games and the package's must agree at every step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sequoia.envs.native.minatar import Asterix, Breakout, Freeway, Game, SpaceInvaders

#: For each game, how many players search together, and how often they try each action.
_SEARCHES = {
    Breakout: (96, (1, 4, 1, 4, 1, 1)),
    Asterix: (24, (1, 1, 1, 1, 1, 1)),
    Freeway: (1, (1, 1, 12, 1, 1, 1)),
    SpaceInvaders: (64, (1, 6, 1, 6, 1, 8)),
}


@dataclass(frozen=True)
class Script:
    """All that decides some episodes: [episodes, draws], [steps, episodes, draws] and actions."""

    start_draws: Tensor
    step_draws: Tensor
    actions: Tensor


class Disagreement(Exception):
    """Says where the two games parted."""


class Draws:
    """Stands in for the package's NumPy generator, and turns given numbers into its outcomes."""

    def give(self, uniform: NDArray[np.float32]) -> None:
        self._left = uniform

    def rand(self, size: int | None = None) -> NDArray[np.float32]:
        taken, self._left = self._left[: size or 1], self._left[size or 1 :]
        return taken if size else taken[0]

    def randint(self, low: int, high: int | None = None, size: int | None = None) -> NDArray:
        low, high = (0, low) if high is None else (low, high)
        return low + (self.rand(size) * np.float32(high - low)).astype(int)


def package_game(game: Game) -> Any:
    # Here, since the tests use the rest of this module where the package is not installed.
    import minatar

    name = re.sub(r"(?<=.)(?=[A-Z])", "_", type(game).__name__).lower()
    return minatar.Environment(name, game.sticky_action_prob, game.difficulty_ramping)


def published_task(game: Game) -> dict[str, Tensor]:
    return {name: torch.tensor([value]) for name, value in game.default_task().items()}


def search(game: Game, episodes: int, steps: int, seed: int) -> Script:
    """Return episodes that get far into the game, with no knowledge of how to play it.

    Each episode has a team of random players, who all meet the same draws. One that loses, and
    now and then one that lags, takes over the game of a team's best. Teams stop helping at times
    spread over the `steps`, so that episodes end at every stage of the game.
    """
    size, weights = _SEARCHES[type(game)]
    random, task = torch.Generator().manual_seed(seed), published_task(game)
    start_draws = torch.rand(episodes, game.nb_draws, generator=random)
    step_draws = torch.rand(steps, episodes, game.nb_step_draws, generator=random)
    choices = torch.arange(len(weights)).repeat_interleave(torch.tensor(weights))
    help_ends = torch.linspace(steps, 0, episodes + 1)[:-1].long()

    state = game.initial_state(start_draws.repeat_interleave(size, 0), task)
    returns, history = torch.zeros(episodes, size), []
    for step, draws in enumerate(step_draws):
        teams = int((help_ends > step).sum())
        actions = choices[torch.randint(len(choices), (episodes, size), generator=random)]
        parents = torch.arange(size).repeat(episodes, 1)
        history.append((actions.to(torch.uint8), parents))
        if size == 1:
            continue
        draws = draws[:teams].repeat_interleave(size, 0)
        state, reward, over = game.step(state[: len(draws)], actions[:teams].flatten(), task, draws)
        over = over.view(teams, size)
        returns = (returns[:teams] + reward.view(teams, size)).masked_fill(over, -1)
        rivals = torch.multinomial(~over + 1e-9, size, replacement=True, generator=random)
        looks = torch.rand(teams, size, generator=random) < 0.1
        yields = over | looks & (returns.gather(1, rivals) > returns)
        parents[:teams] = torch.where(yields, rivals, parents[:teams])
        returns = returns.gather(1, parents[:teams])
        state = state[(parents[:teams] + size * torch.arange(teams)[:, None]).flatten()]

    player, taken = torch.zeros(episodes, 1, dtype=torch.int64), []
    for actions, parents in reversed(history):
        player = parents.gather(1, player)
        taken.append(actions.gather(1, player)[:, 0])
    return Script(start_draws, step_draws, torch.stack(taken[::-1]).long())


def compare(game: Game, script: Script) -> tuple[NDArray, NDArray]:
    """Play `script` on both, and return each episode's return and length.

    Raises:
        Disagreement: If an observation, a reward or an end differs.
    """
    episodes = len(script.start_draws)
    theirs = {each: package_steps(game, script, each) for each in range(episodes)}
    returns, lengths = np.zeros(episodes), np.zeros(episodes, int)
    for step, (screens, rewards, ends) in enumerate(our_steps(game, script)):
        for episode, steps in list(theirs.items()):
            screen, reward, is_over = next(steps)
            outcomes = (rewards[episode], ends[episode]), (reward, is_over)
            if outcomes[0] != outcomes[1] or (screens[episode] != screen).any():
                raise Disagreement(
                    f"{type(game).__name__} differs in episode {episode} after {step} steps. "
                    f"Our reward and end are {outcomes[0]}, and the package's {outcomes[1]}. The "
                    f"screens differ at {np.argwhere(screens[episode] != screen).tolist()}."
                )
            returns[episode] += reward
            lengths[episode] = step
            if is_over:
                del theirs[episode]
        if not theirs:
            break
    return returns, lengths


def our_steps(game: Game, script: Script) -> Iterator[tuple[NDArray, list, list]]:
    """Yield all episodes' screens, rewards and ends, from the first screen on and past the ends."""
    task = published_task(game)
    state = game.initial_state(script.start_draws, task)
    yield game.observe(state, task).numpy(), [0] * len(state), [False] * len(state)
    for actions, draws in zip(script.actions, script.step_draws, strict=True):
        state, reward, is_over = game.step(state, actions, task, draws)
        yield game.observe(state, task).numpy(), reward.tolist(), is_over.tolist()


def package_steps(game: Game, script: Script, episode: int) -> Iterator[tuple[NDArray, int, bool]]:
    """Yield the same of one episode on the package."""
    env, draws = package_game(game), Draws()
    env.random = env.env.random = draws
    draws.give(script.start_draws[episode].numpy())
    env.reset()
    yield env.state(), 0, False
    actions, step_draws = script.actions[:, episode].tolist(), script.step_draws[:, episode].numpy()
    for action, uniform in zip(actions, step_draws, strict=True):
        draws.give(uniform)
        reward, is_over = env.act(action)
        yield env.state(), int(reward), bool(is_over)
