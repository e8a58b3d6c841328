"""A policy's mean return and episode length on ours and the package's, each on its own draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from perf.minatar.steps import package_game, published_task
from sequoia.core.batches import Observations
from sequoia.envs.native.minatar import GAMES, Game
from sequoia.experiments.loading import load_trained

#: Takes a number of rows and a way to get their screens, which a random policy does not pay for.
Policy = Callable[[int, Callable[[], Tensor]], Tensor]
STATISTICS = ("return", "length")
#: Means disagree if so many standard errors lie between them, as chance has it 3 times in 1,000.
STANDARD_ERRORS = 3
WANTED_RESOLUTION = 0.05
_FEWEST_EPISODES, _MOST_AT_ONCE = 200, 2048


@dataclass(frozen=True)
class Means:
    """Of one statistic: its value in each of our episodes, and in each of the package's."""

    ours: NDArray
    theirs: NDArray

    @property
    def margin(self) -> float:
        """The largest difference that sampling error explains."""
        return STANDARD_ERRORS * math.hypot(_error(self.ours), _error(self.theirs))

    @property
    def resolution(self) -> float:
        """The margin as a share of the package's mean."""
        return self.margin / self.theirs.mean() if self.theirs.any() else math.inf

    @property
    def agree(self) -> bool:
        return abs(self.ours.mean() - self.theirs.mean()) <= self.margin

    def __str__(self) -> str:
        ours, theirs = (f"{x.mean():9.3f} ± {1.96 * _error(x):<7.3f}" for x in vars(self).values())
        return f"ours {ours} package {theirs} would see {self.resolution:.1%}"


def random_policy(weights: Sequence[int]) -> Policy:
    random, odds = torch.Generator().manual_seed(0), torch.tensor(weights).float()
    return lambda rows, _: torch.multinomial(odds, rows, replacement=True, generator=random)


def trained_policy(folder: Path) -> tuple[Game, Policy]:
    """Return the game of a run, with its options, and the policy as that run's tests played it."""
    trained = load_trained(folder, None, None, "cpu")
    setting, method = trained.plan.setting, trained.method
    game = GAMES.get(str(setting.resolved_dataset))
    if game is None or list(setting.schedule.tasks) != [game.default_task()]:
        raise SystemExit(f"{folder} is not a run on one native MinAtar game, with one plain task.")
    if getattr(getattr(method, "hparams", None), "memory", 0):
        raise SystemExit(f"The policy of {folder} has a memory. Only others can be compared.")
    game = replace(game, **setting.resolved_dataset_kwargs or {})

    def act(rows: int, screens: Callable[[], Tensor]) -> Tensor:
        labels = torch.zeros(rows, dtype=torch.int64)
        seen = Observations(screens(), labels, labels.bool())
        return torch.as_tensor(method.get_actions(seen, game.action_space()))

    return game, act


def compare(game: Game, policy: Policy, most_steps: int) -> dict[str, Means]:
    """Play until both statistics have the wanted resolution, or the package has taken the steps."""
    random, envs = torch.Generator().manual_seed(1), []
    played, count = np.zeros((2, len(STATISTICS), 0)), _FEWEST_EPISODES
    while count > 0:
        for seed in range(len(envs), count):
            envs.append(package_game(game))
            envs[-1].seed(seed)
        more = _play_ours(game, policy, count, random), _play_theirs(game, policy, envs[:count])
        played = np.concatenate([played, more], axis=2)
        means = {name: Means(*played[:, at]) for at, name in enumerate(STATISTICS)}
        shortfall = max(each.resolution for each in means.values()) / WANTED_RESOLUTION
        if shortfall <= 1:
            break
        lengths = means["length"].theirs
        needed = max(len(lengths) * (shortfall**2 - 1), _FEWEST_EPISODES / 4)
        count = int(min(needed, _MOST_AT_ONCE, (most_steps - lengths.sum()) / lengths.mean()))
    return means


def _play_ours(game: Game, policy: Policy, count: int, random: torch.Generator) -> NDArray:
    task = published_task(game)
    state = game.initial_state(torch.rand(count, game.nb_draws, generator=random), task)

    def step(_: NDArray) -> tuple[NDArray, NDArray]:
        nonlocal state
        actions = policy(len(state), lambda: game.observe(state, task))
        uniform = torch.rand(len(state), game.nb_step_draws, generator=random)
        state, rewards, ends = game.step(state, actions, task, uniform)
        state = state[~ends]
        return rewards.numpy(), ends.numpy()

    return _play(step, count, game.max_episode_steps)


def _play_theirs(game: Game, policy: Policy, envs: list) -> NDArray:
    def step(rows: NDArray) -> tuple[NDArray, NDArray]:
        live = [envs[row] for row in rows.tolist()]
        actions = policy(
            len(live), lambda: torch.from_numpy(np.array([e.state() for e in live], np.uint8))
        )
        outcomes = [env.act(action) for env, action in zip(live, actions.tolist(), strict=True)]
        rewards, ends = np.array(outcomes).T
        return rewards, ends.astype(bool)

    for env in envs:
        env.reset()
    return _play(step, len(envs), game.max_episode_steps)


def _play(step: Callable[[NDArray], tuple[NDArray, NDArray]], count: int, limit: int) -> NDArray:
    """Return the returns and the lengths of whole episodes. `step` steps those that go on."""
    totals, rows = np.zeros((len(STATISTICS), count)), np.arange(count)
    for _ in range(limit):
        rewards, ends = step(rows)
        totals[:, rows] += [rewards, np.ones(len(rows))]
        if not len(rows := rows[~ends]):
            break
    return totals


def _error(values: NDArray) -> float:
    return values.std(ddof=1) / math.sqrt(len(values))
