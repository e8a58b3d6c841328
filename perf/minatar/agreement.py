"""Whether our games are the package's: step for step, and in the means of policies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from perf.minatar import means, steps
from sequoia.envs.native.minatar import GAMES, Asterix, Breakout, Freeway, Game, SpaceInvaders

EPISODES = 100
#: For each game, the steps of its longest episodes, and the return and the length that one must
#: reach: a second refill of the bricks, the end of both ramps, many crossings, the eighth wave.
DEPTHS = {
    Breakout: (1400, 61, 0),
    Asterix: (1400, 0, 1100),
    Freeway: (2501, 20, 2501),
    SpaceInvaders: (2500, 8 * 24, 0),
}
_UNIFORM, _UPWARDS = (1, 1, 1, 1, 1, 1), (1, 1, 5, 1, 1, 1)
# A uniformly random chicken seldom crosses: 5% of its mean would take some 100 million steps.
_STEPS_OF_UNIFORM_FREEWAY = 2_500_000


def check_steps(game: Game, episodes: int) -> list[str]:
    """Print how far the two went alike, and return what was missed."""
    limit, wanted_return, wanted_length = DEPTHS[type(game)]
    name = f"{type(game).__name__}, sticky {game.sticky_action_prob}"
    name += ", ramping" if game.difficulty_ramping else ", no ramping"
    try:
        returns, lengths = steps.compare(game, steps.search(game, episodes, limit, seed=0))
    except steps.Disagreement as disagreement:
        return [f"agreement of {name}: {disagreement}"]
    print(
        f"{name}: {episodes} episodes alike in all {lengths.sum():,} steps, with returns up to "
        f"{returns.max():.0f} and lengths up to {lengths.max():,}",
        flush=True,
    )
    is_deep = returns.max() >= wanted_return and lengths.max() >= wanted_length
    return [] if is_deep else [f"the late events of {name}"]


def check_means(
    game: Game, name: str, policy: means.Policy, most_steps: int, *, must_resolve: bool = True
) -> list[str]:
    """Print the means with their 95% intervals, and return what was missed."""
    name, compared = f"{type(game).__name__}, {name}", means.compare(game, policy, most_steps)
    print(f"{name}: {len(compared['return'].ours):,} episodes of each")
    misses = []
    for statistic, each in compared.items():
        print(f"  {statistic} {each}", flush=True)
        if not each.agree:
            misses.append(f"the same mean {statistic} on {name}")
        elif must_resolve and each.resolution > means.WANTED_RESOLUTION:
            misses.append(f"enough episodes for the {statistic} on {name}; raise --most_steps")
    return misses


def check(folders: Sequence[Path], most_steps: int) -> list[str]:
    """Compare the policies of run folders, or without any, all that needs no training."""
    misses = []
    for folder in folders:
        game, policy = means.trained_policy(folder)
        misses += check_means(game, str(folder), policy, most_steps)
    if folders:
        return misses
    for game in GAMES.values():
        plain = replace(game, sticky_action_prob=0.0, difficulty_ramping=False)
        misses += check_steps(game, EPISODES) + check_steps(plain, EPISODES // 5)
        uniform = means.random_policy(_UNIFORM)
        if isinstance(game, Freeway):
            few = min(most_steps, _STEPS_OF_UNIFORM_FREEWAY)
            misses += check_means(game, "random", uniform, few, must_resolve=False)
            upwards = means.random_policy(_UPWARDS)
            misses += check_means(game, "random, half of it up", upwards, most_steps)
        else:
            misses += check_means(game, "random", uniform, most_steps)
    return misses
